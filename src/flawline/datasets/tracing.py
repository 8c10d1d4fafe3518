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
from flawline.imaging.lines import CLEAR, Trace, trace

_PROBES = 16


def is_shaped(defects: Defects) -> Array:
    """Return which defects have a mask that says more than their box; some tools export each box as a polygon."""

    def shaped(mask: Mask | None) -> bool:
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return max(len(np.unique(values.round(1))) for values in mask.rings[0].T) > 2
        return mask is not None

    return np.array([shaped(mask) for mask in defects.masks], bool)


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
    fitting = (contrasts > CLEAR) & (np.abs(margins - margin) < 0.2 * across + 2) & (margin < 0.05 * along)
    return margin if fitting.mean() >= 0.7 else None
