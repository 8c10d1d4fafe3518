"""How far a belt has moved between two frames, from the cells that its parts cover."""

import cv2
import numpy as np

from flawline.core.types import Array

_BLOCK = 4
"""Shifts are searched in steps of this many cells."""
_SLIVER_BLOCKS = 3.0
"""Any two slivers of this area look alike, so they neither prove a shift nor disprove one."""
_GOOD_FIT = 0.7
"""A shift explains two frames if its intersection over union is this share of the best."""


def shifted(cells: Array, shift: Array) -> Array:
    """Return the cells moved by (x, y). Those that leave the view are dropped."""
    matrix = np.column_stack([np.eye(2), shift])
    return cv2.warpAffine(cells.astype(np.uint8), matrix, cells.shape[::-1], flags=cv2.INTER_NEAREST) > 0


def belt_shift(before: Array, after: Array, expected: Array | None) -> Array:
    """Return the shift (x, y) in cells that takes the covered cells `before` to those `after`.

    Several shifts explain a row of like parts, so the one nearest the `expected` is taken. That one is also returned
    when the frames have nothing in common.
    """
    earlier, later = (
        cv2.resize(cells.astype(np.float32), None, fx=1 / _BLOCK, fy=1 / _BLOCK, interpolation=cv2.INTER_AREA)
        for cells in (before, after)
    )
    view, origin = np.ones_like(earlier), np.array(earlier.shape[::-1])
    # Only what both frames can show is compared: parts enter and leave.
    shared = _correlation(earlier, later)
    union = _correlation(earlier, view) + _correlation(view, later) - shared
    if expected is not None:
        column, row = np.clip(origin + np.rint(expected / _BLOCK).astype(int), 0, 2 * origin)
        if union[row, column] < _SLIVER_BLOCKS:
            return expected
    fit = shared / (union + _SLIVER_BLOCKS)
    peaks = (fit >= cv2.dilate(fit, np.ones((3, 3), np.uint8))) & (fit >= _GOOD_FIT * fit.max())
    shifts = (np.argwhere(peaks)[:, ::-1] - origin) * _BLOCK
    return shifts[np.linalg.norm(shifts - (0 if expected is None else expected), axis=1).argmin()]


def _correlation(earlier: Array, later: Array) -> Array:
    """Return the overlap at every shift, with no shift at (height, width)."""
    height, width = earlier.shape
    return cv2.matchTemplate(np.pad(later, ((height, height), (width, width))), earlier, cv2.TM_CCORR)
