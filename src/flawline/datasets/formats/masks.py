"""Masks in image files, as in MVTec AD and in segmentation exports."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Array
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.folders import by_folder
from flawline.datasets.formats.mask_classes import may_name_classes, read_class_names
from flawline.datasets.formats.mask_pixels import MOST_CLASSES, PAINTED, read_mask, value_name
from flawline.datasets.formats.names import (
    IGNORE,
    folded,
    is_background,
    is_plain_folder,
    nearness,
    status_named,
    status_of_folders,
    stem,
)
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.decode import read_image

_INSTANCES = "segmentationobject"
"""Pascal VOC's folder of masks whose values count objects; its twin, SegmentationClass, has their classes."""
_MASK_FOLDERS = {"ground_truth", "groundtruth", "gt", "mask", "masks", "segmentationclass", _INSTANCES}
_MASK_ENDING = re.compile(r"[_-](mask|label|gt)$", re.IGNORECASE)
_MAX_DRAWN_VALUES = 8
"""An image with no more different values than this is a drawing; a photograph's noise alone gives more."""
_PROBED_FILES = 3
"""This many files of a folder are read to tell whether it holds drawings."""


class _Paint(NamedTuple):
    """The regions that have one value in a mask. `value` is None once their class is settled."""

    label: str
    value: int | None
    regions: list[Shape]


def _looks_drawn(files: Sequence[str]) -> bool:
    try:
        return all(len(np.unique(read_image(file))) <= _MAX_DRAWN_VALUES for file in files[:_PROBED_FILES])
    except FlawlineError:
        return False


def find_masks(images: Sequence[str], collector: Collector, by_content: bool) -> set[str]:
    """Return the files that are masks: by name, or `by_content` as flat drawings that share photographs' names."""
    names = [folded(stem(file.rpartition(os.sep)[2])) for file in images]
    stems = set(names)
    masks = {
        file
        for file, name in zip(images, names, strict=True)
        if (bare := _MASK_ENDING.sub("", name)) != name and bare in stems
    }
    for files in by_folder(images):
        if _MASK_FOLDERS & set(map(folded, collector.folders_of(files[0]))):
            masks.update(files)
    if masks or not by_content or len(stems) == len(images):
        return masks
    kinds = defaultdict(list)
    for file in images:
        kinds[os.path.dirname(file), os.path.splitext(file)[1]].append(file)
    drawn = {file for files in kinds.values() if _looks_drawn(files) for file in files}
    photographed = {stem(os.path.basename(file)) for file in images if file not in drawn}
    return {file for file in drawn if stem(os.path.basename(file)) in photographed}


def read_masks(masks: set[str], files: Sequence[str], collector: Collector) -> None:
    """Take each connected region of one value as a defect, for the images that have no shapes yet.

    Its class is the one that the nearest list among `files` gives the value, or else is named for the image's folder.
    """
    class_lists = _class_lists(files, collector) if masks else {}
    paints: dict[str, list[_Paint]] = defaultdict(list)
    sizes = {}
    for image, image_masks in _masks_by_image(masks, collector).items():
        if image in collector.samples and len(collector.samples[image].defects):
            continue
        for file in image_masks:
            with collector.reading(file, image):
                nearest_list = max(
                    class_lists, key=lambda listing: nearness(os.path.dirname(file), listing), default=""
                )
                sizes[image], found = _read_paints(file, image, class_lists.get(nearest_list, {}), collector)
                paints[image] += found
    values = defaultdict(set)
    for paint in (paint for found in paints.values() for paint in found):
        values[paint.label].add(paint.value)
    for image, found in paints.items():
        regions: list[Shape | None] = [
            region._replace(label=_class_of_paint(paint, len(values[paint.label]) > 1))
            for paint in found
            for region in paint.regions
        ]
        status = status_of_folders(collector.folders_of(image)) or "good"
        collector.add("masks", image, regions, sizes[image], if_empty=status)


def _class_lists(files: Sequence[str], collector: Collector) -> dict[str, dict[int, str]]:
    class_lists = {}
    for file in filter(may_name_classes, files):
        with collector.reading(file):
            if names := read_class_names(file):
                class_lists[file] = names
    collector.unread = [file for file in collector.unread if file not in class_lists]
    return class_lists


def _masks_by_image(masks: set[str], collector: Collector) -> dict[str, list[str]]:
    """An image may have a mask for each class."""
    by_image = defaultdict(list)
    for file in sorted(masks):
        name = _MASK_ENDING.sub("", stem(os.path.basename(file)))
        folder = os.path.basename(os.path.dirname(file))
        image = collector.image(file, f"{folder}/{name}")
        if not (image in by_image and _INSTANCES in map(folded, collector.folders_of(file))):
            by_image[image].append(file)
    return by_image


def _read_paints(
    file: str, image: str, names: dict[int, str], collector: Collector
) -> tuple[tuple[int, int], list[_Paint]]:
    """Return a mask's width and height, and what is painted in it."""
    values, colours = read_mask(file, names)
    used = np.unique(values[values > 0]).tolist()
    # Beside class numbers, 255 is Pascal VOC's mark for pixels that nobody judged.
    has_void = PAINTED in used and len(used) > 1 and (bool(colours) or max(set(used) - {PAINTED}) <= MOST_CLASSES)
    folder_label = _class_of_folders(collector.folders_of(image)) or _class_below_masks(collector.folders_of(file))
    paints = []
    for value in used:
        label = names.get(colours.get(value) or value) or names.get(value)
        if label is None and value == PAINTED and has_void:
            label = IGNORE
        if label is None and names:
            message = f"is in {file} but not in the list of classes, and is taken for a defect. Add it to the list"
            collector.report_once("unknown class", f"the mask value {value_name(value)}", message)
        if label is not None and is_background(label):
            continue
        pixels = values == value
        if label is None and _looks_like_background(pixels):
            message = "is one defect from corner to corner. If that is its background, make it black"
            collector.report("inverted mask", file, message)
        paints.append(_Paint(label or folder_label, None if label else value, shapes.regions(folder_label, pixels)))
    return (values.shape[1], values.shape[0]), paints


def _looks_like_background(pixels: Array) -> bool:
    """Say whether pixels fill most of a mask and all four of its corners."""
    return bool(pixels.mean() > 0.5 and pixels[[0, 0, -1, -1], [0, -1, 0, -1]].all())


def _class_of_paint(paint: _Paint, is_one_of_several: bool) -> str:
    """Class numbers always tell classes apart; a grey or a colour only where the set has others."""
    if paint.value is None or paint.value in (1, PAINTED) or not (paint.value <= MOST_CLASSES or is_one_of_several):
        return paint.label
    return f"{paint.label} {value_name(paint.value)}"


def _class_of_folders(folders: Sequence[str]) -> str | None:
    return next((name for name in reversed(folders) if not is_plain_folder(name) and not status_named(name)), None)


def _class_below_masks(folders: Sequence[str]) -> str:
    """Return the class in a path such as masks/scratch."""
    below = len(folders) > 1 and folded(folders[-2]) in _MASK_FOLDERS
    return (below and _class_of_folders(folders[-1:])) or "defect"
