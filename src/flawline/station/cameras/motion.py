"""How far a belt has moved between two frames, from the cells that its parts cover."""

import cv2
import numpy as np

from flawline.core.types import Array

_BLOCK_CELLS = 4
"""Shifts are searched in steps of this many cells."""
_SLIVER_BLOCKS = 3.0
"""Any two slivers of this area look alike, so they neither prove a shift nor disprove one."""
_JITTER_CELLS = 12
"""A steady belt's shift differs from the last by up to this many cells, plus `_JITTER_SHARE` of it."""
_JITTER_SHARE = 0.2
_MIN_IOU = 0.3
"""Under this intersection over union, two frames have nothing in common."""
_STILL_IOU = 0.8
"""From this intersection over union without any shift, nothing has moved."""
_GOOD_IOU_SHARE = 0.7
"""A shift explains two frames if its intersection over union is this share of the best."""


def shifted(cells: Array, shift: Array) -> Array:
    """Return the cells moved by (x, y). Those that leave the view are dropped."""
    matrix = np.column_stack([np.eye(2), shift])
    return cv2.warpAffine(cells.astype(np.uint8), matrix, cells.shape[::-1], flags=cv2.INTER_NEAREST) > 0


def belt_shift(before: Array, after: Array, expected: Array | None, leaving: bool) -> Array:
    """Return the shift (x, y) in cells that takes the covered cells `before` to those `after`.

    Several shifts explain a row of like parts, so the one nearest the `expected` is taken. That one is also returned
    when the frames have nothing in common. While a part is `leaving`, the shift is not backwards: that
    would take the next part for the last.
    """
    earlier, later = (
        cv2.resize(
            cells.astype(np.float32), None, fx=1 / _BLOCK_CELLS, fy=1 / _BLOCK_CELLS, interpolation=cv2.INTER_AREA
        )
        for cells in (before, after)
    )
    view = np.ones_like(earlier)
    origin = np.array(earlier.shape[::-1])
    # Only what both frames can show is compared: parts enter and leave.
    intersection = _correlation(earlier, later)
    union = _correlation(earlier, view) + _correlation(view, later) - intersection
    shifts = (np.indices(union.shape)[::-1].transpose(1, 2, 0) - origin) * _BLOCK_CELLS
    deviation = np.linalg.norm(shifts - (0 if expected is None else expected), axis=-1)
    iou = intersection / (union + _SLIVER_BLOCKS)
    peaks = iou >= cv2.dilate(iou, np.ones((3, 3), np.uint8))
    stands_still = (before & after).sum() >= _STILL_IOU * (before | after).sum()
    if expected is not None and expected.any():
        speed = np.linalg.norm(expected)
        steady = deviation <= _JITTER_CELLS + _JITTER_SHARE * speed
        explains = union - intersection <= _SLIVER_BLOCKS + (1 - _GOOD_IOU_SHARE) * union
        # A belt keeps its speed: a far better fit elsewhere only pairs a part with the next one.
        if (steady & explains).any() and not stands_still:
            peaks &= steady
        elif leaving:
            peaks &= shifts @ expected >= -_JITTER_CELLS * speed
        peaks &= iou >= _MIN_IOU
        if not peaks.any():
            return expected
    peaks &= iou >= _GOOD_IOU_SHARE * iou[peaks].max()
    return shifts[peaks][deviation[peaks].argmin()]


def _correlation(earlier: Array, later: Array) -> Array:
    """Return the overlap at every shift, with no shift at (height, width)."""
    height, width = earlier.shape
    return cv2.matchTemplate(np.pad(later, ((height, height), (width, width))), earlier, cv2.TM_CCORR)
