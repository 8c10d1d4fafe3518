"""Grey levels: one mapping from any depth to 0..255, and a measure of exposure."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field

from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.imaging.band import Band, band_levels
from flawline.imaging.colour_checks import NO_COLOUR, PLAIN_COLOUR, coloured_cells, unlearned_colour

_WHITES = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)
"""The greatest values of 8, 10, 12, 14 and 16 bits."""
_MAX_UNIT_FLOAT = 1.5
"""A float image that stays under this is taken to run from 0 to 1, with some overshoot."""
_MIN_COLOURED_SHARE = 0.001
"""An image has colour if more than this share of its pixels do; fewer may be a sensor's false colours."""
_NOISE_ROWS = 24
"""Noise is measured on about so many rows, so that the cost hardly grows with the image."""
_IMMERKAER_GAIN = 6
"""The standard deviation of the filter's response to white noise of unit spread."""
_MEDIAN_PER_SIGMA = 0.6745
"""The median of the absolute value of a standard normal variable."""
_MAX_CAST_OF_ANY_CAMERA = 0.4
"""How far a frame's channels may differ overall, as a share of their mean, if no white balance was ever seen."""
_MAX_CAST_OF_TAUGHT_CAMERA = 0.22
"""The same after neutral RGB images: red may drift up by a tenth while blue drifts down."""


def to_grey(image: Image) -> Image:
    """Return the (H, W) luma of an RGB image, or a grey image itself."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def sparse(image: Image, pixels: int = 16_000) -> Image:
    """Return about `pixels` of the image's pixels, on an even grid."""
    step = max(1, math.isqrt(image.shape[0] * image.shape[1] // pixels))
    return np.ascontiguousarray(image[step // 2 :: step, step // 2 :: step] if min(image.shape[:2]) > step else image)


def exposure(image: Image) -> float:
    """Return the mean of the pixels that are at least as bright as the mean.

    It is proportional to the light, and unlike the mean hardly depends on how much dark background is in view.

    >>> exposure(np.array([[0, 0, 0, 200]])), exposure(np.array([[0, 200, 200, 200]]))
    (200.0, 200.0)
    """
    values = sparse(image).ravel()
    return float(values[values >= min(values.mean(), values.max())].mean())


def has_colour(image: Image) -> bool:
    """Return whether the channels differ by more than compression would explain, widely or in one small place."""
    if image.ndim == 2:
        return False
    level = exposure(image)
    # Half of what inspection takes for a colour, so that no good part lies on the brink.
    least = PLAIN_COLOUR / 2
    widely = np.mean(np.ptp(sparse(image), axis=2) > least * level) > _MIN_COLOURED_SHARE
    return bool(widely or coloured_cells(image, level, 0, least).any())


def _is_grey(image: Image) -> bool:
    """Return whether an image has one channel or three equal ones. A few pixels mostly settle it."""
    return image.ndim == 2 or not any(np.ptp(pixels, axis=2).any() for pixels in (sparse(image, 100), image))


def _possible_whites(image: Image) -> list[float]:
    """Return the values that may mean white in an image, in rising order."""
    peak = float(image.max())
    whites = [white for white in _WHITES if peak <= white]
    if image.dtype.kind == "f" and peak <= _MAX_UNIT_FLOAT:
        return [1.0, *whites]
    return whites or [peak]


class _ImageStats(NamedTuple):
    """What a `GreyMap` learns from one image, in the image's own values. An 8-bit image has no `white`."""

    exposure: float
    white: float | None
    levels: Array
    is_rgb: bool
    has_colour: bool
    plainly_coloured: bool

    @classmethod
    def of(cls, image: Image) -> Self:
        level = exposure(image)
        coloured = has_colour(image)
        white = None if image.dtype == np.uint8 else _possible_whites(image)[0]
        plainly = coloured and bool(coloured_cells(image, level, _MAX_CAST_OF_ANY_CAMERA, 2 * PLAIN_COLOUR).any())
        return cls(level, white, band_levels(sparse(image)), image.ndim == 3, coloured, plainly)


class GreyMap(Settings):
    """How a model turns any image into its working image: 0..255, uint8 if it was 8-bit and float32 if deeper."""

    colour: bool = False
    """Whether the working image is RGB."""
    white: float | None = Field(None, gt=0)
    """The value that meant white in the deep images learned from, if there were any."""
    exposure: float = Field(160.0, gt=0)
    """The usual exposure of the working images."""
    band: Band | None = None
    """Set if the deep images used only a narrow band of their values, which is then spread over the greys."""
    max_cast: float = Field(_MAX_CAST_OF_ANY_CAMERA, ge=0, le=1)
    """How far a frame's channels may differ overall, as a share of their mean, and still count as grey."""
    needs_colour: bool = False
    """Whether every image learned from was plainly coloured, so that a grey one lacks what the model goes by."""

    @classmethod
    def learn(cls, images: Iterable[Image]) -> Self:
        """Return the map for images like these, which are read once and not kept."""
        image_stats = [_ImageStats.of(image) for image in images]
        deepest = max((stats.white for stats in image_stats if stats.white), default=None)
        gains = [255 / deepest if stats.white and deepest else 1 for stats in image_stats]
        levels = [stats.levels * gain for stats, gain in zip(image_stats, gains, strict=True)]
        usual = float(np.median([stats.exposure * gain for stats, gain in zip(image_stats, gains, strict=True)]))
        band = Band.learn(levels) if deepest else None
        all_rgb = all(stats.is_rgb for stats in image_stats)
        return cls(
            colour=any(stats.has_colour for stats in image_stats),
            white=deepest,
            exposure=max(band.grey_of(usual) if band else usual, 1.0),
            band=band,
            max_cast=_MAX_CAST_OF_TAUGHT_CAMERA if all_rgb else _MAX_CAST_OF_ANY_CAMERA,
            needs_colour=all(stats.plainly_coloured for stats in image_stats),
        )

    def apply(self, image: Image) -> Image:
        """Return the working image, (H, W, 3) for a colour model and (H, W) otherwise."""
        if image.dtype != np.uint8:
            image = image * np.float32(255 / self._white_of(image))
        if self.band:
            image = self.band.stretch(image, band_levels(sparse(image)))
        if image.dtype != np.uint8:
            image = np.clip(image, 0, 255)
        if self.colour and image.ndim == 2:
            return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        return image if self.colour else to_grey(image)

    def colour_faults(self, image: Image, inspected: Callable[[], Array] | None = None) -> tuple[str, ...]:
        """Return why the working image does not stand for an image's colours, in words; nothing if it does.

        `inspected` returns the boolean pixels that matter, if not all do. It is called only if there is colour.
        """
        if self.needs_colour and _is_grey(image):
            return (NO_COLOUR,)
        if self.colour or image.ndim == 2:
            return ()
        return unlearned_colour(image, exposure(image), self.max_cast, inspected)

    def _white_of(self, image: Image) -> float:
        """Files do not say how many of their bits are used: take the depth that gives the usual exposure."""
        whites = _possible_whites(image)
        if self.white in whites and (self.white == 1) == (whites[0] == 1):
            return self.white
        level = max(exposure(image), 1e-6)
        usual = max(self.band.high, 1e-6) if self.band else self.exposure
        return min(whites, key=lambda white: abs(math.log(level * 255 / white / usual)))


def displayable(image: Image) -> Image:
    """Return an 8-bit picture of any image, for people to look at."""
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=255 / _possible_whites(image)[0])


def noise_level(grey: Image) -> float:
    """Return the standard deviation of white noise, from the median of Immerkaer's filter, which edges hardly move."""
    step = max(4, grey.shape[0] // _NOISE_ROWS)
    bands = [grey[offset : grey.shape[0] - 2 + offset : step].astype(np.float32) for offset in range(3)]
    down = bands[0] - 2 * bands[1] + bands[2]
    response = np.abs(down[:, :-2] - 2 * down[:, 1:-1] + down[:, 2:])[:, ::2]
    return float(np.median(response)) / (_IMMERKAER_GAIN * _MEDIAN_PER_SIGMA) if response.size else 0.0
