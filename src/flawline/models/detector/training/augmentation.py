"""Showing the same pixels as another camera, light or part would have."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array, Image
from flawline.imaging.planes import normalise

_COARSE = 8


class Look(NamedTuple):
    """How a crop is stretched, turned and lit."""

    zoom: Array
    flips: Array
    transposed: bool
    gain: float
    gamma: float

    @classmethod
    def draw(cls, random: Generator, may_transpose: bool, scarcity: float) -> Self:
        """The scarcer the defects, from 0 to 1, the further they are stretched."""
        stretch = np.exp((1 + 1.5 * scarcity) * (random.uniform(-0.2, 0.2) + random.uniform(-0.08, 0.08, 2)))
        # Some crops keep the pixels as they are: resampling smooths the noise that inspection will meet.
        zoom = stretch if random.random() < 0.5 + 0.2 * scarcity else np.ones(2)
        gamma = np.exp(random.uniform(-0.5, 0.5)) if random.random() < 0.7 else 1.0
        transposed = may_transpose and random.random() < 0.5
        return cls(zoom, random.integers(2, size=2), transposed, np.exp(random.uniform(-0.5, 0.6)), gamma)

    def relit(self, random: Generator, pixels: Image, exposure: float) -> Array:
        """Return normalised pixels as this gain and gamma, and perhaps a noisier sensor, would have given them."""
        lit = cv2.pow(np.minimum(pixels * np.float32(self.gain / 255), np.float32(1)), self.gamma)
        level = min(exposure * self.gain / 255, 1.0) ** self.gamma * np.exp(random.uniform(-0.1, 0.1))
        planes = normalise(lit * np.float32(255), level * 255)
        if random.random() < 0.2:
            planes += random.standard_normal(planes.shape, np.float32) * np.float32(random.uniform(0, 0.05))
        return planes


def transplanted(random: Generator, planes: Array, defects: Array, ground: Array) -> Array:
    """Return `ground` with the pixels of `planes` that are true in `defects` blended in; both are (side, side, C).

    Their brightness follows the ground around them. A patch of plain surface comes along, so that a seam is no clue.
    """
    side = len(planes)
    taken = cv2.dilate(defects.astype(np.float32), np.ones((7, 7), np.uint8))
    cv2.ellipse(taken, (random.uniform(0, side, 2), random.uniform(8, side / 2, 2), random.uniform(0, 180)), 1, -1)
    taken = cv2.GaussianBlur(taken, (0, 0), 1.5)[..., None]

    def spread(values: Array) -> Array:
        small = cv2.resize(values, (side // _COARSE,) * 2, interpolation=cv2.INTER_AREA)
        wide = cv2.GaussianBlur(small, (0, 0), 1.2) + 0.01 * cv2.GaussianBlur(small, (0, 0), 6)
        return cv2.resize(wide, (side, side)).reshape(values.shape)

    offset = spread((ground - planes) * (1 - taken)) / (spread(1 - taken) + np.float32(1e-4))
    return ground + taken * np.float32(random.uniform(0.7, 1.15)) * (planes + offset - ground)
