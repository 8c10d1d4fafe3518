"""Grey levels: one mapping from any depth to 0..255, and a measure of exposure."""

import math
from collections.abc import Iterable
from typing import Self

import cv2
import numpy as np
from pydantic import Field

from flawline.core.settings import Settings
from flawline.core.types import Image

_WHITES = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)


def to_grey(image: Image) -> Image:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


def sparse(image: Image, pixels: int = 16_000) -> Image:
    """Return about `pixels` of the image's pixels, on an even grid."""
    step = max(1, math.isqrt(image.shape[0] * image.shape[1] // pixels))
    return np.ascontiguousarray(image[step // 2 :: step, step // 2 :: step] if min(image.shape[:2]) > step else image)


def exposure(image: Image) -> float:
    """Return the mean of the pixels that are at least as bright as the mean.

    It is proportional to the light, and unlike the mean hardly depends on how much dark background is in view.
    """
    values = sparse(image).ravel()
    return float(values[values >= min(values.mean(), values.max())].mean())


def has_colour(image: Image) -> bool:
    """Return whether the channels differ by more than compression would explain."""
    return image.ndim == 3 and bool(np.mean(np.ptp(sparse(image), axis=2) > 0.04 * exposure(image)) > 0.001)


def _possible_whites(image: Image) -> list[float]:
    peak = float(image.max())
    whites = (1.0, *_WHITES) if image.dtype.kind == "f" else _WHITES
    return [white for white in whites if peak <= white * (1.5 if white == 1 else 1)] or [peak]


class GreyMap(Settings):
    """How a model turns any image into its working image: 0..255, uint8 if it was 8-bit and float32 if deeper."""

    colour: bool = False
    white: float | None = Field(None, gt=0)
    """The value that meant white in the deep images learned from, if there were any."""
    exposure: float = Field(160.0, gt=0)
    """The usual exposure of the working images."""

    @classmethod
    def learn(cls, images: Iterable[Image]) -> Self:
        seen = [(exposure(i), None if i.dtype == np.uint8 else _possible_whites(i)[0], has_colour(i)) for i in images]
        deepest = max((white for _, white, _ in seen if white), default=None)
        levels = [level * 255 / (deepest if white and deepest else 255) for level, white, _ in seen]
        colour = any(colour for _, _, colour in seen)
        return cls(colour=colour, white=deepest, exposure=max(float(np.median(levels)), 1.0))

    def apply(self, image: Image) -> Image:
        """Return the working image, (H, W, 3) for a colour model and (H, W) otherwise."""
        if image.dtype != np.uint8:
            image = np.clip(image * np.float32(255 / self._white_of(image)), 0, 255)
        if self.colour and image.ndim == 2:
            return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        return image if self.colour else to_grey(image)

    def _white_of(self, image: Image) -> float:
        """Files do not say how many of their bits are used: take the depth that gives the usual exposure."""
        whites = _possible_whites(image)
        if self.white in whites and (self.white == 1) == (whites[0] == 1):
            return self.white
        level = max(exposure(image), 1e-6)
        return min(whites, key=lambda white: abs(math.log(level * 255 / white / self.exposure)))


def displayable(image: Image) -> Image:
    """Return an 8-bit picture of any image, for people to look at."""
    return image if image.dtype == np.uint8 else cv2.convertScaleAbs(image, alpha=255 / _possible_whites(image)[0])


def noise_level(grey: Image) -> float:
    """Return the standard deviation of white noise, from the median of Immerkaer's filter, which edges hardly move."""
    step = max(4, grey.shape[0] // 24)
    bands = [grey[offset : grey.shape[0] - 2 + offset : step].astype(np.float32) for offset in range(3)]
    down = bands[0] - 2 * bands[1] + bands[2]
    response = np.abs(down[:, :-2] - 2 * down[:, 1:-1] + down[:, 2:])[:, ::2]
    return float(np.median(response)) / (6 * 0.6745) if response.size else 0.0
