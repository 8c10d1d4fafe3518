"""Tracing the line that runs the length of a box, however faint or broken it is from pixel to pixel.

Training traces lines to give a shape to scratches that have only a box, and measuring traces them to find a
hairline's whole length. The box is resampled so that the line runs from left to right, and dynamic programming finds
the smooth path with the most evidence of a ridge. Rows and columns below are those of the resampled box.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.boxes import whole_pixels
from flawline.core.masks import Polyline, mask_pixels
from flawline.core.types import Array, Image

CLEAR = 1.35
"""The least mean evidence along a clear line. The best path through noise reaches 0.5."""
_SEGMENT = 8
"""The columns that a path runs straight for, so that it cannot follow single pixels of noise."""
_MAX_SEGMENTS = 40
"""A longer box is shrunk to this many segments, which bounds the work."""
_MAX_RISE = 2 * _SEGMENT
"""The most rows that a path may rise or fall in one segment."""
_SLOPES = np.arange(-_MAX_RISE, _MAX_RISE + 1)
_BEND_COST = 3.0
"""The evidence that a path pays for each row by which a segment departs from the slope of the last."""
_OUTSIDE = -1e3
"""The evidence beyond the box, low enough that no path leaves it."""
_FLANK = 7
"""The rows between a line and the background that it is compared with on each side."""
_SMOOTHING = 0.7
"""The sigma, in rows, of a blur that calms noise and leaves a hairline."""
_MIN_NOISE = 0.3
"""Grey levels. In an image without noise, rounding must not count as evidence."""
_MAX_MARGIN_SHARE = 0.15
_MAX_MARGIN_PX = 12
"""A box is drawn around a line if the margin is at most that share of its short side, plus these pixels."""


class Trace(NamedTuple):
    """The best line in a box, whether or not it `is_clear`."""

    line: Polyline
    contrast: float
    """The mean evidence along the line: the arcsinh of its height over the noise."""
    sign: int
    """1 for a bright line, and -1 for a dark one."""
    margin: float
    """How much of the box is left on each side of the line, across it, in pixels."""

    @property
    def is_clear(self) -> bool:
        """Whether the line stands out further than a path through noise would."""
        return self.contrast >= CLEAR


def _best_path(evidence: Array) -> tuple[float, Array]:
    """Return the sum along the best smooth path from left to right, and its row at the ends of its segments."""
    height = evidence.shape[0]
    padded = np.pad(evidence, ((_MAX_RISE, _MAX_RISE), (0, 0)), constant_values=_OUTSIDE).T
    ends = np.arange(height) + _MAX_RISE
    crossed = [ends - np.rint(_SLOPES * (1 - (k + 0.5) / _SEGMENT)).astype(int)[:, None] for k in range(_SEGMENT)]
    # The evidence along every possible segment, by its number, its slope and the row that it ends in.
    segments = np.sum([padded[column::_SEGMENT][:, rows] for column, rows in enumerate(crossed)], 0)
    bends = _BEND_COST * _SLOPES[:, None].astype(np.float32)
    starts = np.clip(np.arange(height) - _SLOPES[:, None], 0, height - 1)

    totals = [segments[0]]
    for segment in segments[1:]:
        from_lower = np.maximum.accumulate(totals[-1] + bends) - bends
        from_higher = np.maximum.accumulate((totals[-1] - bends)[::-1])[::-1] + bends
        totals.append(segment + np.take_along_axis(np.maximum(from_lower, from_higher), starts, 1))

    slope, row = np.unravel_index(totals[-1].argmax(), starts.shape)
    path = [row]
    for earlier in reversed(totals[:-1]):
        row = starts[slope, row]
        path.append(row)
        slope = (earlier[:, row] - np.abs(bends - bends[slope])[:, 0]).argmax()
    path.append(starts[slope, row])
    return float(totals[-1].max()), np.array(path[::-1])


def trace(image: Image, box: Sequence[float]) -> Trace:
    """Return the dark or bright line that best runs the length of `box`, an x0, y0, x1, y1 inside `image`.

    >>> image = np.full((60, 200), 150, np.uint8)
    >>> image[30] = 120
    >>> found = trace(image, (0, 20, 200, 40))
    >>> found.is_clear, found.sign, found.line.points[0].tolist()
    (True, -1, [0.0, 30.5])
    """
    x0, y0, x1, y1 = whole_pixels(box)
    if y1 - y0 > x1 - x0:
        turned = trace(image.swapaxes(0, 1), (y0, x0, y1, x1))
        return turned._replace(line=Polyline(turned.line.points[:, ::-1]))
    columns = _SEGMENT * int(np.clip((x1 - x0) // _SEGMENT, 1, _MAX_SEGMENTS))
    height = max(1, round((y1 - y0) * columns / (x1 - x0)))
    flank = round(_FLANK * (y1 - y0) / height)
    window = image[np.clip(np.arange(y0 - flank, y1 + flank), 0, len(image) - 1), x0:x1].astype(np.float32)
    resampled = cv2.resize(window, (columns, height + 2 * _FLANK), interpolation=cv2.INTER_AREA)
    resampled = cv2.GaussianBlur(np.atleast_3d(resampled).mean(2), (0, 0), _SMOOTHING)
    # A line differs from both its flanks, and an edge from only one.
    rises = resampled[_FLANK:-_FLANK] - np.array([resampled[:height], resampled[-height:]])
    rises /= max(float(np.median(np.abs(rises))), _MIN_NOISE)
    # Saturating keeps a strong line that crosses the box from luring the path off a faint one.
    paths = {sign: _best_path(np.arcsinh((sign * rises).min(0).clip(min=0))) for sign in (-1, 1)}
    sign = max(paths, key=lambda sign: paths[sign][0])
    total, rows = paths[sign]
    points = np.column_stack([np.linspace(x0, x1, len(rows)), y0 + (rows + 0.5) * (y1 - y0) / height])
    return Trace(Polyline(points), total / columns, sign, (y1 - y0 - np.ptp(points[:, 1])) / 2)


def line_pixels(window: Array, found: Trace) -> Array:
    """Return a traced line's pixels in a float32 window: its course, and what is over half its usual height there."""
    course = mask_pixels(found.line, 0, 0, *window.shape[::-1])
    # The course is only as exact as the resampled box in which it was traced.
    reach = 2 + round(np.ptp(found.line.points, axis=0).max() / (_SEGMENT * _MAX_SEGMENTS))
    neighbourhood = np.ones((2 * reach + 1,) * 2, np.uint8)
    background = cv2.blur(window, (8 * reach + 17,) * 2)
    ridge = found.sign * (cv2.GaussianBlur(window, (3, 3), 0) - background)
    usual_height = np.median(cv2.dilate(ridge, neighbourhood)[course])
    near = cv2.dilate(course.view(np.uint8), neighbourhood, iterations=2) > 0
    _, components = cv2.connectedComponents((course | (near & (ridge > usual_height / 2))).view(np.uint8))
    return components == components[course].max()


def hairline_pixels(window: Array, box: Sequence[float]) -> Array | None:
    """Return the boolean pixels of the clear line that `box` is drawn around in a float32 grey `window`, or None."""
    found = trace(window, box)
    short_side = min(box[2] - box[0], box[3] - box[1])
    if found.is_clear and found.margin <= _MAX_MARGIN_SHARE * short_side + _MAX_MARGIN_PX:
        return line_pixels(window, found)
    return None
