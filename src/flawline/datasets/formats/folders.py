"""Images sorted into folders such as good/ and bad/, perhaps with masks, as in MVTec AD."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.masks import Bitmap
from flawline.core.sample import Status
from flawline.core.types import Array
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import folded, split_named, status_named, stem
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.decode import read_image

_MASK_FOLDERS = {"ground_truth", "groundtruth", "gt", "mask", "masks", "segmentationclass", "segmentationobject"}
_MASK_ENDING = re.compile(r"[_-](mask|label|gt)$", re.IGNORECASE)
_PLAIN_FOLDERS = {
    "images",
    "image",
    "img",
    "imgs",
    "jpegimages",
    "data",
    "unlabelled",
    "unlabeled",
    "unknown",
    "reference",
}
_MOST_CLASS_VALUES = 32


def _mask_values(file: str) -> Array:
    """Return 0 for background, and elsewhere 1 or the class numbers that the mask holds."""
    pixels = read_image(file)
    pixels = pixels.max(2) if pixels.ndim == 3 else pixels
    lossy = file.lower().endswith((".jpg", ".jpeg"))
    return pixels if pixels.max() <= _MOST_CLASS_VALUES and not lossy else pixels > (127 if lossy else 0)


def _looks_drawn(files: Sequence[str]) -> bool:
    try:
        return all(len(np.unique(read_image(file))) <= 8 for file in files[:3])
    except FlawlineError:
        return False


def _by_folder(files: Sequence[str]) -> list[list[str]]:
    return [list(own) for _, own in groupby(files, lambda file: file.rpartition(os.sep)[0])]


def find_masks(images: Sequence[str], collector: Collector, by_content: bool) -> set[str]:
    """Return the files that are masks: by name, or `by_content` as flat drawings that share photographs' names."""
    names = [folded(stem(file.rpartition(os.sep)[2])) for file in images]
    stems = set(names)
    masks = {
        file
        for file, name in zip(images, names, strict=True)
        if (bare := _MASK_ENDING.sub("", name)) != name and bare in stems
    }
    for files in _by_folder(images):
        masks.update(files if _MASK_FOLDERS & set(map(folded, collector.folders_of(files[0]))) else ())
    if masks or not by_content or len(stems) == len(images):
        return masks
    kinds = defaultdict(list)
    for file in images:
        kinds[os.path.dirname(file), os.path.splitext(file)[1]].append(file)
    drawn = {file for files in kinds.values() if _looks_drawn(files) for file in files}
    photographed = {stem(os.path.basename(file)) for file in images if file not in drawn}
    return {file for file in drawn if stem(os.path.basename(file)) in photographed}


def read_masks(masks: set[str], collector: Collector) -> None:
    """Each connected region of a mask is a defect, of the class that its image's folder names."""
    for file in sorted(masks):
        with collector.reading(file):
            name = _MASK_ENDING.sub("", stem(os.path.basename(file)))
            folder = os.path.basename(os.path.dirname(file))
            image = collector.image(file, f"{folder}/{name}")
            if image in collector.samples:
                continue
            values = _mask_values(file)
            label = _class_of(collector.folders_of(image))
            found: list[Shape | None] = []
            for value in np.unique(values[values > 0]).tolist():
                found += _regions(values == value, label if value == 1 else f"{label} {value}")
            status = _status_of(collector.folders_of(image)) or "good"
            collector.add("masks", image, found, (values.shape[1], values.shape[0]), if_empty=status)


def _regions(pixels: Array, label: str) -> list[Shape]:
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(pixels.astype(np.uint8))
    return [
        shapes.bitmap(label, Bitmap.from_pixels(numbers[y : y + height, x : x + width] == number, x, y))
        for number, (x, y, width, height, _) in enumerate(stats[1:].tolist(), 1)
    ]


def _is_plain(name: str) -> bool:
    return folded(name) in _PLAIN_FOLDERS or split_named([name]) is not None


def _class_of(folders: list[str]) -> str:
    return next((name for name in reversed(folders) if not _is_plain(name) and not status_named(name)), "defect")


def _status_of(folders: list[str]) -> Status | None:
    return next(filter(None, map(status_named, reversed(folders))), None)


def read_sorted_images(images: Sequence[str], collector: Collector, unlabelled_are_good: bool) -> None:
    """Take the images that no label file names: their folders may tell good from bad.

    A folder beside good/ that is named neither for a split nor for images in general holds a class of defect.
    """
    top = os.path.basename(collector.root)
    folders = [(files, [top, *collector.folders_of(files[0])]) for files in _by_folder(images)]
    sorted_parents = {tuple(path[:-1]) for _, path in folders if status_named(path[-1]) == "good"}
    doubtful = []
    for image, path in [(image, path) for files, path in folders for image in files if image not in collector.samples]:
        status = _status_of(path[1:] or path)
        if status is None and tuple(path[:-1]) in sorted_parents and not _is_plain(path[-1]):
            status = "defective" if set(collector.formats) <= {"folders", "masks"} else None
        if status is None and not unlabelled_are_good:
            doubtful.append(image)
        format = "folders" if status else next(iter(collector.formats), "folders")
        collector.add(format, image, [], if_empty=status or ("good" if unlabelled_are_good else "unlabelled"))
    if doubtful:
        message = (
            f"has no label file, nor have {len(doubtful) - 1} more. They may be good or not yet labelled, so they are "
            "left out. If they are all good, pass --unlabelled-are-good"
        )
        collector.report("unlabelled", doubtful[0], message.replace(", nor have 0 more", ""))
