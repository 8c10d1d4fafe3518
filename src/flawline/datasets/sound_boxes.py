"""Boxes that cannot be meant as they stand: in shares of the image, outside it, of no size, or drawn twice."""

from collections.abc import Iterator
from copy import replace

import numpy as np

from flawline.core.boxes import box_iou, box_sides, clip_boxes, whole_pixels
from flawline.core.defects import Defect, Defects
from flawline.core.masks import mask_pixels
from flawline.core.sample import Sample
from flawline.datasets.dataset import Problem

_OVERHANG_PX = 2.0
"""Tools round differently, so a box may overhang its image by this many pixels unremarked."""
_SAME_PLACE_IOU = 0.9
"""Two defects do not overlap this much; a box that was pasted twice, and perhaps nudged, does."""
_BOXES_AT_ONCE = 256
"""Boxes are compared in blocks of this many, so that an image with thousands needs little memory."""


def with_sound_boxes(sample: Sample, problems: list[Problem]) -> Sample:
    """Return the sample with its boxes cut to its size, less those that cannot be used; each change is a problem."""
    if not len(sample.defects) or sample.size is None:
        return sample
    image = str(sample.image)
    defects = _in_pixels(sample.defects, image, problems)
    defects = _inside(defects, sample.size, image, problems)
    return replace(sample, defects=_once_each(defects, image, problems))


def _described(defect: Defect) -> str:
    return f"the {defect.label} at {', '.join(f'{value:.0f}' for value in defect.box)}"


def _in_pixels(defects: Defects, image: str, problems: list[Problem]) -> Defects:
    sides = box_sides(defects.boxes)
    in_shares = ((defects.boxes[:, :2] >= 0) & (defects.boxes[:, :2] < 1) & (sides > 0) & (sides <= 1)).all(1)
    if not in_shares.any():
        return defects
    message = (
        f"{in_shares.sum()} boxes are no larger than a pixel and lie in its corner, as if scaled from 0 to 1. "
        "They are left out. Export the labels in pixels"
    )
    problems.append(Problem("boxes not in pixels", image, message))
    return defects[~in_shares]


def _inside(defects: Defects, size: tuple[int, int], image: str, problems: list[Problem]) -> Defects:
    inside = clip_boxes(defects.boxes, *size)
    empty = box_sides(inside).min(1) <= 0
    moved = np.abs(inside - defects.boxes).max(1)
    for index in np.flatnonzero(empty | (moved > _OVERHANG_PX)).tolist():
        box = _described(defects[index])
        if moved[index] > 0:
            outcome = "left out" if empty[index] else "cut to it"
            message = f"{box} lies outside the image and is {outcome}. Draw it again"
            problems.append(Problem("box outside", image, message))
        else:
            problems.append(Problem("box of no size", image, f"{box} has no size and is left out. Draw a box"))
    return defects.replace(boxes=inside)[~empty] if moved.any() or empty.any() else defects


def _once_each(defects: Defects, image: str, problems: list[Problem]) -> Defects:
    kept = np.ones(len(defects), bool)
    for index, earlier in _coinciding_boxes(defects):
        if not (kept[index] and kept[earlier] and _same_shape(defects[index], defects[earlier])):
            continue
        if defects.labels[index] == defects.labels[earlier]:
            kept[index] = False
            message = "is drawn twice, and the duplicate is left out. Delete it"
        else:
            message = f"is drawn twice, also as {defects.labels[earlier]}. Delete the wrong one"
        problems.append(Problem("doubled box", image, f"{_described(defects[index])} {message}"))
    return defects if kept.all() else defects[kept]


def _coinciding_boxes(defects: Defects) -> Iterator[tuple[int, int]]:
    """Yield the index of a box and that of an earlier one in the same place."""
    for start in range(1, len(defects), _BOXES_AT_ONCE):
        end = start + _BOXES_AT_ONCE
        overlaps = np.tril(box_iou(defects.boxes[start:end], defects.boxes[:end]), start - 1)
        for row, earlier in np.argwhere(overlaps >= _SAME_PLACE_IOU).tolist():
            yield start + row, earlier


def _same_shape(defect: Defect, other: Defect) -> bool:
    """Two scratches that cross have the same box, but not the same pixels."""
    if defect.mask is None or other.mask is None:
        return True
    first, second = (mask_pixels(mask, *whole_pixels(defect.box)) for mask in (defect.mask, other.mask))
    return bool((first & second).sum() >= _SAME_PLACE_IOU * (first | second).sum())
