"""Learning in what range of sizes a part appears, as it lies nearer or farther."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from flawline.evaluation.outliers import odd_one
from flawline.imaging.light import to_grey
from flawline.locate.locator import Locator, pyramid
from flawline.locate.scale import AS_TAUGHT, ScaleRange
from flawline.models.options import TeachingImage

_SOUGHT: ScaleRange = (0.9, 1.1)
"""The teaching images are searched over these scales. A wider range needs `max_scale`."""
_MIN_SCORE = 0.8
"""A poorer match gives no trustworthy scale."""
_MIN_PARTS = 3
"""Of fewer parts, one of the wrong size could not be told from one that lies nearer."""
_MIN_SPREAD = 0.02
"""Sizes that span a smaller share are the parts' own variation, which the limits and the gauges must see."""
_MARGIN = 0.15
"""The range reaches this share of its width beyond the sizes that were seen."""


def learn_scale_range(locator: Locator, images: Sequence[TeachingImage], max_scale: float | None) -> ScaleRange:
    """Return the range that the share `max_scale` gives, or without one the range that the good images show.

    A part whose size stands out from all the others may be a bad one, and does not widen the range.
    """
    if max_scale is not None:
        return 1 - max_scale, 1 + max_scale
    if len(images) < _MIN_PARTS:
        return AS_TAUGHT
    seeker = replace(locator, scale_range=_SOUGHT)
    poses_by_image = (seeker.locate(pyramid(to_grey(image.working()), seeker.top), _MIN_SCORE) for image in images)
    scales = np.array([poses[0].scale for poses in poses_by_image if poses])
    while (
        len(scales) >= _MIN_PARTS and (outlier := odd_one(np.abs(scales - np.median(scales)), 0, times=3)) is not None
    ):
        scales = np.delete(scales, outlier)
    if len(scales) < _MIN_PARTS or np.ptp(scales) < _MIN_SPREAD:
        return AS_TAUGHT
    margin = _MARGIN * np.ptp(scales)
    return float(scales.min() - margin), float(scales.max() + margin)
