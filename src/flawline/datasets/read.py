"""Reading a data set from a file or a folder, in whatever formats it holds."""

import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import replace
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.folders import files_under
from flawline.core.types import PathLike
from flawline.datasets.dataset import Dataset
from flawline.datasets.formats import (
    coco,
    cvat,
    folders,
    labelme,
    labelstudio,
    masks,
    neighbours,
    tables,
    unread,
    voc,
    yolo,
)
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.documents import read_json, read_xml
from flawline.datasets.formats.finder import ImageFinder
from flawline.datasets.formats.names import stem, suffix
from flawline.imaging.decode import IMAGE_SUFFIXES, list_images

_FORMATS = "COCO, YOLO, Pascal VOC, LabelMe, CVAT XML, Label Studio JSON, masks, or folders named good and bad"


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles; looking for cycles among them takes a quarter of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_garbage_collection()
def read_dataset(
    path: PathLike,
    *,
    good: Sequence[PathLike] = (),
    images: PathLike | None = None,
    unlabelled_are_good: bool = False,
) -> Dataset:
    """Return the samples that a label file or a folder describes, and all that was wrong with them.

    `good` are further images or folders of good parts. `images` is where the images lie, if apart from the labels.
    `unlabelled_are_good` takes images with no label as good. A label that cannot be read becomes one of the data set's
    problems; FlawlineError is raised only if nothing can be read.
    """
    source = os.path.abspath(path)
    if not os.path.exists(source):
        raise FlawlineError(path, "does not exist", "Name a label file or a data set's folder")
    whole_folder = os.path.isdir(source) or yolo.is_yolo_settings(source)
    root = source if os.path.isdir(source) else os.path.dirname(source)
    files = _files_of(source, root) if whole_folder else [source]
    mask_files: set[str] = set()

    def files_of_set() -> Iterator[str]:
        listed: Iterable[str] = files
        if images:
            listed = files_under(os.path.abspath(images))
        elif not whole_folder:
            listed = files_under(root)
        return (file for file in listed if file not in mask_files)

    def images_beside() -> list[str]:
        return [] if images else neighbours.images_beside(root, files_of_set())

    collector = Collector(root, ImageFinder(files_of_set, images_beside), unlabelled_are_good)
    image_files = [file for file in files if suffix(file) in IMAGE_SUFFIXES]
    mask_files |= masks.find_masks(image_files, collector, by_content=not any(map(neighbours.may_hold_labels, files)))
    image_files = [file for file in image_files if file not in mask_files]
    _read_labels(files, collector)
    masks.read_masks(mask_files, files, collector)
    if whole_folder and not collector.samples:
        _read_labels(neighbours.labels_beside(image_files, collector), collector)
    in_unread_files = unread.name_unread_files(files, image_files, collector, f"Export its labels as {_FORMATS}")
    if whole_folder:
        folders.read_sorted_images(image_files, collector, in_unread_files)
    collector.withdraw_doubtful()
    if not collector.samples:
        raise _nothing_read(path, collector)
    _add_good(good, collector)
    return Dataset(Path(path), " and ".join(collector.formats), list(collector.samples.values()), collector.problems)


def _files_of(source: str, root: str) -> list[str]:
    """Return the files in the data set's folder, and in those outside it that a data.yaml names."""
    files = list(files_under(root))
    if suffix(source) not in (".yaml", ".yml") or source == root:
        return files
    places = [place for place in yolo.listed_folders(source) if os.path.isdir(place)]
    if not places:
        return [
            file for file in files if suffix(file) != ".json" and (file == source or suffix(file) != suffix(source))
        ]
    for outside in {os.path.dirname(place) for place in places if not place.startswith(root)}:
        outside = os.path.dirname(outside) if os.path.basename(outside) == "images" else outside
        files += files_under(outside)
    inside = tuple(place + os.sep for place in places)
    images = [file for file in files if suffix(file) in IMAGE_SUFFIXES and file.startswith(inside)]
    return list(dict.fromkeys([source, *images, *filter(yolo.is_label_text, files)]))


def _read_labels(files: Sequence[str], collector: Collector) -> None:
    yolo.read_split_lists(files, collector)
    for file in files:
        if reader := _READERS.get(suffix(file)):
            with collector.reading(file):
                reader(file, collector)
    if texts := [file for file in files if yolo.is_label_text(file)]:
        settings = [file for file in files if yolo.is_yolo_settings(file)]
        yolo.read_yolo(texts, settings or _yolo_settings_around(collector.root), collector)


def _yolo_settings_around(root: str) -> list[str]:
    """Return the files that may name YOLO's classes in a folder and the two above it, as for labels/train/."""
    parent = os.path.dirname(root)
    readable = [
        folder for folder in dict.fromkeys([root, parent, os.path.dirname(parent)]) if os.access(folder, os.R_OK)
    ]
    return [file for folder in readable for file in files_under(folder, 0) if yolo.is_yolo_settings(file)]


def _read_document(file: str, collector: Collector) -> None:
    if suffix(file) == ".xml":
        root = read_xml(file)
        if reader := {"annotation": voc.read_voc, "annotations": cvat.read_cvat}.get(root.tag.lower()):
            return reader(root, file, collector)
    else:
        document = read_json(file)
        if coco.is_coco(document):
            return coco.read_coco(document, file, collector)
        if labelme.is_labelme(document):
            return labelme.read_labelme(document, file, collector)
        if labelstudio.is_label_studio(document):
            return labelstudio.read_label_studio(document, file, collector)
    if collector.finder.candidates(stem(os.path.basename(file)), file):
        raise FlawlineError(file, "is in no known label format", f"Export it as {_FORMATS}")
    collector.unread.append(file)


_READERS = {
    ".json": _read_document,
    ".xml": _read_document,
    ".csv": tables.read_label_table,
    ".tsv": tables.read_label_table,
}


def _nothing_read(path: PathLike, collector: Collector) -> FlawlineError:
    if collector.problems:
        cause, _, remedy = collector.problems[0].message.rpartition(". ")
        return FlawlineError(collector.problems[0].subject, cause, remedy)
    return FlawlineError(path, "holds no labels or images that can be read", f"Give {_FORMATS}")


def _add_good(good: Sequence[PathLike], collector: Collector) -> None:
    for image in map(os.path.abspath, list_images(good)):
        earlier = collector.samples.get(image)
        if earlier is None:
            collector.add("folders", image, [])
        elif earlier.status == "defective":
            collector.report("labelled twice", image, "was given as good but is labelled defective, which is kept")
        else:
            collector.samples[image] = replace(earlier, status="good")
