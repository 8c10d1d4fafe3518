"""Giving a shape to scratches that are labelled only by their boxes, so that they can be learned as chains."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import numpy as np

from flawline.core.boxes import box_sides
from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.masks import Mask, Polygons
from flawline.core.sample import Sample
from flawline.core.types import Array, Image
from flawline.imaging.decode import read_picture
from flawline.imaging.lines import Trace, trace

_MIN_PROBES = 4
_MAX_PROBES = 16
"""How many of a class's boxes are traced to decide whether it is one of lines; each may cost reading an image."""
_PROBES_PER_IMAGE = 3
"""So that no single image decides."""
_MARGIN_SPREAD_SHARE = 0.2
_MARGIN_SPREAD_PX = 2
"""A line's margin is usual if it differs from the class's by under that share of the short side, plus these pixels."""
_MAX_MARGIN_OF_LENGTH = 0.05
"""A share of the long side. A box with more room than this was drawn around something besides the line."""
_MIN_LINE_SHARE = 0.7
"""The share of the traced boxes that must hold a clear line at the usual margin."""


def is_shaped(defects: Defects) -> Array:
    """Return which defects have a mask that says more than their box; some tools export each box as a polygon."""

    def shaped(mask: Mask | None) -> bool:
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return max(len(np.unique(values.round(1))) for values in mask.rings[0].T) > 2
        return mask is not None

    return np.array([shaped(mask) for mask in defects.masks], bool)


def with_lines(image: Image, defects: Defects, classes: Collection[str]) -> Defects:
    """Return the defects, with a traced line as the mask of each one of `classes` that has only a box."""
    to_trace = np.isin(defects.labels, list(classes)) & ~is_shaped(defects)
    masks = [
        trace(image, defect.box).line if wanted else defect.mask
        for defect, wanted in zip(defects, to_trace, strict=True)
    ]
    return Defects(defects.boxes, defects.labels, masks=masks)


def _probes(samples: Sequence[Sample], label: str, min_length: float) -> Iterator[tuple[Trace, Array]]:
    """Yield a trace and the sides of a class's long boxes."""
    for sample in samples:
        defects = sample.defects
        is_long = box_sides(defects.boxes).max(1) > min_length
        boxes = defects.boxes[(defects.labels == label) & ~is_shaped(defects) & is_long][:_PROBES_PER_IMAGE]
        if not len(boxes):
            continue
        try:
            image = read_picture(sample.image)
        except FlawlineError:  # Reported where the image is read for its own sake.
            continue
        for box, sides in zip(boxes, box_sides(boxes), strict=True):
            yield trace(image, box), sides


def line_margin(samples: Sequence[Sample], label: str, min_length: float) -> float | None:
    """Return the usual margin around a class's lines, or None if its boxes are not drawn around one clear line.

    Only boxes longer than `min_length` count. It and the margin are in the image's pixels.
    """
    probes = list(islice(_probes(samples, label, min_length), _MAX_PROBES))
    if len(probes) < _MIN_PROBES:
        return None
    clear = np.array([found.is_clear for found, _ in probes])
    margins = np.array([found.margin for found, _ in probes])
    short_sides, long_sides = np.sort([sides for _, sides in probes]).T
    margin = float(np.median(margins))
    usual = np.abs(margins - margin) < _MARGIN_SPREAD_SHARE * short_sides + _MARGIN_SPREAD_PX
    tight = margin < _MAX_MARGIN_OF_LENGTH * long_sides
    return margin if (clear & usual & tight).mean() >= _MIN_LINE_SHARE else None
