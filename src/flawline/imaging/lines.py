"""The line that runs the length of a box, however faint or broken it is from pixel to pixel."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.boxes import whole_pixels
from flawline.core.masks import Polyline, mask_pixels
from flawline.core.types import Array, Image

_STEP = 8
_STEPS = 40
_SLOPES = np.arange(-2 * _STEP, 2 * _STEP + 1)
_BEND = 3.0
"""What a path pays for each row by which a step departs from the slope of the last."""
_FLANK = 7
CLEAR = 1.35
"""The least mean evidence along a line. The best path through noise reaches 0.5."""


class Trace(NamedTuple):
    line: Polyline
    contrast: float
    sign: int
    """1 for a bright line, and -1 for a dark one."""
    margin: float
    """How much of the box is left on each side of the line, across it, in pixels."""


def _best_path(evidence: Array) -> tuple[float, Array]:
    """Return the sum along the best smooth path from left to right, and its row at every `_STEP` columns."""
    height, steps = evidence.shape[0], evidence.shape[1] // _STEP
    padded = np.pad(evidence, ((2 * _STEP, 2 * _STEP), (0, 0)), constant_values=-1e3).T
    ends = np.arange(height) + 2 * _STEP
    rows = [ends - np.rint(_SLOPES * (1 - (k + 0.5) / _STEP)).astype(int)[:, None] for k in range(_STEP)]
    pieces = np.sum([padded[k::_STEP][:, own] for k, own in enumerate(rows)], 0)
    bends = _BEND * _SLOPES[:, None].astype(np.float32)
    starts = np.clip(np.arange(height) - _SLOPES[:, None], 0, height - 1)
    totals = [pieces[0]]
    for piece in pieces[1:]:
        from_lower = np.maximum.accumulate(totals[-1] + bends) - bends
        from_higher = np.maximum.accumulate((totals[-1] - bends)[::-1])[::-1] + bends
        totals.append(piece + np.take_along_axis(np.maximum(from_lower, from_higher), starts, 1))
    slope, row = np.unravel_index(totals[-1].argmax(), starts.shape)
    path = [row]
    for step in range(steps - 2, -2, -1):
        path.append(row := starts[slope, row])
        slope = (totals[max(step, 0)][:, row] - np.abs(bends - bends[slope])[:, 0]).argmax()
    return float(totals[-1].max()), np.array(path[::-1])


def trace(image: Image, box: Sequence[float]) -> Trace:
    """Return the dark or bright line that best runs the length of a box."""
    x0, y0, x1, y1 = whole_pixels(box)
    if y1 - y0 > x1 - x0:
        turned = trace(image.swapaxes(0, 1), (y0, x0, y1, x1))
        return turned._replace(line=Polyline(turned.line.points[:, ::-1]))
    columns = _STEP * int(np.clip((x1 - x0) // _STEP, 1, _STEPS))
    height = max(1, round((y1 - y0) * columns / (x1 - x0)))
    around = round(_FLANK * (y1 - y0) / height)
    window = image[np.clip(np.arange(y0 - around, y1 + around), 0, len(image) - 1), x0:x1].astype(np.float32)
    small = cv2.resize(window, (columns, height + 2 * _FLANK), interpolation=cv2.INTER_AREA)
    small = cv2.GaussianBlur(np.atleast_3d(small).mean(2), (0, 0), 0.7)
    # A line differs from both its flanks, and an edge from only one.
    rises = small[_FLANK:-_FLANK] - np.array([small[:height], small[-height:]])
    rises /= max(float(np.median(np.abs(rises))), 0.3)
    # Saturating keeps a strong line that crosses the box from luring the path off a faint one.
    paths = [(*_best_path(np.arcsinh((sign * rises).min(0).clip(min=0))), sign) for sign in (-1, 1)]
    total, rows, sign = max(paths, key=lambda own: own[0])
    points = np.column_stack([np.linspace(x0, x1, len(rows)), y0 + (rows + 0.5) * (y1 - y0) / height])
    return Trace(Polyline(points), total / columns, sign, (y1 - y0 - np.ptp(points[:, 1])) / 2)


def line_pixels(window: Array, found: Trace) -> Array:
    """Return a traced line's pixels in a float32 window: its course, and what is over half its usual height there."""
    course = mask_pixels(found.line, 0, 0, *window.shape[::-1])
    reach = 2 + round(np.ptp(found.line.points, axis=0).max() / (_STEP * _STEPS))
    around = np.ones((2 * reach + 1,) * 2, np.uint8)
    apart = found.sign * (cv2.GaussianBlur(window, (3, 3), 0) - cv2.blur(window, (8 * reach + 17,) * 2))
    height = np.median(cv2.dilate(apart, around)[course])
    near = cv2.dilate(course.view(np.uint8), around, iterations=2) > 0
    _, numbers = cv2.connectedComponents((course | (near & (apart > height / 2))).view(np.uint8))
    return numbers == numbers[course].max()
