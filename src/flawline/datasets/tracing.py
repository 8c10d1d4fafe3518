"""Finding the line inside a box, so that a scratch labelled only by its box can be learned as a chain."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.boxes import box_sides, whole_pixels
from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.masks import Mask, Polygons, Polyline
from flawline.core.sample import Sample
from flawline.core.types import Array, Image
from flawline.imaging.decode import read_picture

_STEP = 8
_STEPS = 40
_SLOPES = np.arange(-2 * _STEP, 2 * _STEP + 1)
_BEND = 3.0
"""What a path pays for each row by which a step departs from the slope of the last."""
_FLANK = 7
_PROBES = 16
_CLEAR = 1.35
"""The least mean evidence along a line. The best path through noise reaches 0.5."""


class Trace(NamedTuple):
    line: Polyline
    contrast: float
    margin: float
    """How much of the box is left on each side of the line, across it, in pixels."""


def is_shaped(defects: Defects) -> Array:
    """Return which defects have a mask that says more than their box; some tools export each box as a polygon."""

    def shaped(mask: Mask | None) -> bool:
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return max(len(np.unique(values.round(1))) for values in mask.rings[0].T) > 2
        return mask is not None

    return np.array([shaped(mask) for mask in defects.masks], bool)


def _best_path(evidence: Array) -> tuple[float, Array]:
    """Return the sum along the best smooth path from left to right, and its row at every `_STEP` columns."""
    height, steps = evidence.shape[0], evidence.shape[1] // _STEP
    padded = np.pad(evidence, ((2 * _STEP, 2 * _STEP), (0, 0)), constant_values=-1e3).T
    ends = np.arange(height) + 2 * _STEP
    rows = [ends - np.rint(_SLOPES * (1 - (k + 0.5) / _STEP)).astype(int)[:, None] for k in range(_STEP)]
    pieces = np.sum([padded[k::_STEP][:, own] for k, own in enumerate(rows)], 0)
    bends = _BEND * np.abs(_SLOPES[:, None] - _SLOPES).astype(np.float32)
    starts = np.clip(np.arange(height) - _SLOPES[:, None], 0, height - 1)
    totals = [pieces[0]]
    for piece in pieces[1:]:
        totals.append(piece + np.take_along_axis((totals[-1] - bends[..., None]).max(1), starts, 1))
    slope, row = np.unravel_index(totals[-1].argmax(), starts.shape)
    path = [row]
    for step in range(steps - 2, -2, -1):
        path.append(row := starts[slope, row])
        slope = (totals[max(step, 0)][:, row] - bends[slope]).argmax()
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
    paths = [_best_path(np.arcsinh((sign * rises).min(0).clip(min=0))) for sign in (-1, 1)]
    total, rows = max(paths, key=lambda own: own[0])
    points = np.column_stack([np.linspace(x0, x1, len(rows)), y0 + (rows + 0.5) * (y1 - y0) / height])
    return Trace(Polyline(points), total / columns, (y1 - y0 - np.ptp(points[:, 1])) / 2)


def with_lines(image: Image, defects: Defects, classes: Collection[str]) -> Defects:
    """Return the defects, with a traced line as the mask of each one of `classes` that has only a box."""
    wanted = np.isin(defects.labels, list(classes)) & ~is_shaped(defects)
    masks = [trace(image, one.box).line if own else one.mask for one, own in zip(defects, wanted, strict=True)]
    return Defects(defects.boxes, defects.labels, masks=masks)


def _probes(samples: Sequence[Sample], name: str, shortest: float) -> Iterator[tuple[Trace, Array]]:
    """Yield a trace and the sides of a class's long boxes, three from an image at most."""
    for sample in samples:
        own = sample.defects
        if len(boxes := own.boxes[(own.labels == name) & ~is_shaped(own) & (box_sides(own.boxes).max(1) > shortest)]):
            try:
                image = read_picture(sample.image)
            except FlawlineError:  # Reported where the image is read for its own sake.
                continue
            yield from ((trace(image, box), sides) for box, sides in zip(boxes[:3], box_sides(boxes), strict=False))


def line_margin(samples: Sequence[Sample], name: str, shortest: float) -> float | None:
    """Return the usual margin around a class's lines, or None if its long boxes are not drawn around one clear line."""
    probes = list(islice(_probes(samples, name, shortest), _PROBES))
    if len(probes) < 4:
        return None
    contrasts, margins = np.transpose([(own.contrast, own.margin) for own, _ in probes])
    across, along = np.sort([sides for _, sides in probes]).T
    margin = float(np.median(margins))
    fitting = (contrasts > _CLEAR) & (np.abs(margins - margin) < 0.2 * across + 2) & (margin < 0.05 * along)
    return margin if fitting.mean() >= 0.7 else None
