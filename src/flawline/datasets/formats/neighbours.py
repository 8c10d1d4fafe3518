"""Labels and images in the folders next to a data set, which may be its other half or another product's."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from flawline.core.errors import FlawlineError
from flawline.core.folders import files_under
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import folded, status_of_folders, stem, suffix
from flawline.datasets.formats.yolo import is_label_text
from flawline.imaging.decode import IMAGE_SUFFIXES

_LABEL_FOLDERS = {"labels", "label", "annotations", "annotation", "ann"}
_IMAGE_FOLDERS = {"images", "image", "img", "imgs", "jpegimages"}


def may_hold_labels(file: str) -> bool:
    """Say whether a file is of a kind that labels one image."""
    return suffix(file) in (".json", ".xml") or is_label_text(file)


def _is_image(file: str) -> bool:
    return suffix(file) in IMAGE_SUFFIXES


def _name(file: str) -> str:
    return stem(folded(os.path.basename(file)))


def _neighbours(root: str) -> dict[str, list[str]]:
    """Return the files in each folder next to `root`, by its name, and under "" those that lie next to it."""
    parent = os.path.dirname(root)
    files: dict[str, list[str]] = {}
    with suppress(OSError, FlawlineError):  # Neighbours need not be readable.
        files[""] = list(files_under(parent, 0))
        for entry in sorted(os.listdir(parent)):
            if (folder := os.path.join(parent, entry)) != root and os.path.isdir(folder) and entry[0] != ".":
                with suppress(FlawlineError):
                    files[entry] = list(files_under(folder, 1))
    return files


def images_beside(root: str, files_within: Iterable[str]) -> list[str]:
    """Return the images next to `root` that its labels may mean.

    A set that has images of its own takes none that a neighbour has labelled for itself.
    """
    has_images = any(map(_is_image, files_within))
    images = []
    for files in _neighbours(root).values():
        labelled = {_name(file) for file in files if may_hold_labels(file)} if has_images else set()
        images += [file for file in files if _is_image(file) and not (labelled and _name(file) in labelled)]
    return images


def _kinship(label_folder: str, image_folder: str) -> int:
    """Rank how plainly two folders are named as a pair: `lot1` and `lot1_labels` most, then `images` and any."""
    if label_folder and image_folder and folded(label_folder).startswith(folded(image_folder)):
        return 1 + len(image_folder)
    return folded(image_folder) in _IMAGE_FOLDERS


def labels_beside(images: Sequence[str], collector: Collector) -> list[str]:
    """Return the label files next to a folder of `images` that are theirs, and not those of namesakes next door.

    Images that are sorted into good and bad need no labels, so they take only those of a folder that is named so.
    """
    neighbours = _neighbours(collector.root)
    root_name = os.path.basename(collector.root)
    names = set(map(_name, images))
    is_sorted = any(status_of_folders([root_name, *collector.folders_of(image)]) for image in images)
    namesakes = defaultdict(set)
    for folder, files in neighbours.items():
        for file in filter(_is_image, files):
            namesakes[_name(file)].add(folder)
    labels = []
    for folder, files in neighbours.items():
        kinship = _kinship(folder, root_name)
        if is_sorted and not kinship and folded(folder) not in _LABEL_FOLDERS:
            continue
        for file in [file for file in files if may_hold_labels(file) and _name(file) in names]:
            rivals = {rival: _kinship(folder, rival) for rival in sorted(namesakes[_name(file)])}
            if folder in rivals or any(rank > kinship for rank in rivals.values()):
                continue
            if equals := [rival for rival, rank in rivals.items() if rank == kinship]:
                if is_sorted:
                    continue
                message = (
                    f"is taken to label {root_name}, but {equals[0] or 'its parent'} has images of the same names. "
                )
                remedy = "If the labels are theirs, move the folders apart"
                collector.report_once("ambiguous image", os.path.dirname(file), message + remedy)
            labels.append(file)
    return labels
