"""Deep images whose values lie in a narrow band far from zero, as those of thermal and X-ray cameras do."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from flawline.core.settings import Settings
from flawline.core.types import Array, Image

_PERCENTILES = (0.5, 50, 99.5)
"""The low, middle and high level. The ends stop short of hot and dead pixels."""
_SIGNED_SHARE = 0.1
"""Values that go further below zero than this share of the top value are signed, and not just noise around black."""
_SATURATED_GREY = 254
"""A band that reaches this grey held white when it was taught, so white is no sign of clipping."""
_NARROW_SHARE = 0.3
"""Limits are shares of the exposure, so a scene that spans less than this share of its top value hides its defects."""
_LOW_GREY, _HIGH_GREY = 60.0, 190.0
"""Where the band's ends come to lie, with room for darker and brighter defects."""
_MAX_DRIFT = 3.0
"""A frame may be this many times darker or brighter than the taught ones. Beyond that it comes out black or white."""


def band_levels(values: Array) -> Array:
    """Return the low, middle and high level of some of an image's values."""
    return np.percentile(values, _PERCENTILES)


class Band(Settings):
    """The usual `band_levels` of the images learned from, on a scale from 0 to 255."""

    low: float
    middle: float
    high: float

    @classmethod
    def learn(cls, levels: Sequence[Array]) -> Self | None:
        """Return the band of images with these `band_levels`, or None if they can be used as they are."""
        low, middle, high = np.median(levels, axis=0).tolist()
        narrow_or_signed = high - low < _NARROW_SHARE * high or low < -_SIGNED_SHARE * high
        return cls(low=low, middle=middle, high=high) if high > low and narrow_or_signed else None

    def grey_of[Values: (float, Array)](self, values: Values) -> Values:
        """Return the greys that values come to have when the band is spread; they may lie beyond 0 to 255."""
        return (values - self.low) * ((_HIGH_GREY - _LOW_GREY) / max(self.high - self.low, 1e-6)) + _LOW_GREY

    def stretch(self, image: Image, levels: Array) -> Image:
        """Return an image that has these `band_levels` in float32, with the band spread over the greys."""
        # Stretching would magnify a drift of the light or the sensor, so the frame is first brought to the taught
        # level. What is in view may move one of the three levels, and the median passes that over.
        gain = 1.0
        if min(self.low, levels[0]) > 0:
            gain = float(np.clip(np.median((self.low, self.middle, self.high) / levels), 1 / _MAX_DRIFT, _MAX_DRIFT))
        stretched = self.grey_of(image * np.float32(gain))
        if self.high < _SATURATED_GREY:
            stretched[image >= 255] = 255  # What the sensor clipped must still show as blown out.
        return stretched
