"""Showing the same pixels as another camera, light or part would have."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array, Image
from flawline.imaging.planes import normalise

_MAX_LOG_ZOOM = 0.2
_MAX_LOG_ASPECT = 0.08
"""How far a crop is resized as a whole, and along each axis, as logarithms: defects vary in size and shape."""
_SCARCE_STRETCH = 1.5
"""The scarcest defects are stretched further by this multiple."""
_RESIZE_CHANCE = 0.5
_SCARCE_RESIZE_CHANCE = 0.2
"""The second is added for the scarcest. Other crops keep their pixels, since resampling smooths the camera's noise."""
_LOG_GAINS = -0.5, 0.6
_LOG_GAMMAS = -0.5, 0.5
_GAMMA_CHANCE = 0.7
"""The range of light and of cameras' curves that a model is to bear, and the share of crops with another curve."""
_LOG_EXPOSURE_ERROR = 0.1
"""How far a frame's measured exposure may be off, since it depends on what is in view."""
_NOISE_CHANCE = 0.2
_MAX_NOISE = 0.05
"""That share of crops gets noise, with up to this standard deviation in normalised pixels."""
_PASTE_BORDER = 7
_PASTE_FEATHER = 1.5
"""Pixels: the side by which a pasted defect is dilated, to take its rim along, and the sigma that hides the seam."""
_MIN_DECOY_SIDE = 8
"""Pixels: the least axis of the ellipse of plain surface that is pasted too."""
_PASTE_CONTRASTS = 0.7, 1.15
"""A pasted defect's contrast is multiplied by a factor in this range, so that fainter ones are learned too."""
_SHADING_CELL = 8
_NEAR_SIGMA = 1.2
_FAR_SIGMA = 6
_FAR_WEIGHT = 0.01
"""Shading is estimated on cells of that many pixels, from near cells, and from far ones where a defect hides those."""


class Augmentation(NamedTuple):
    """How a crop is stretched, turned and lit. `zoom` and `flips` are for x and y."""

    zoom: Array
    flips: Array
    transposed: bool
    gain: float
    gamma: float

    @classmethod
    def draw(cls, random: Generator, may_transpose: bool, scarcity: float) -> Self:
        """Return a random one. The scarcer the defects, from 0 to 1, the further they are stretched."""
        log_zoom = random.uniform(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM) + random.uniform(-_MAX_LOG_ASPECT, _MAX_LOG_ASPECT, 2)
        resized = random.random() < _RESIZE_CHANCE + _SCARCE_RESIZE_CHANCE * scarcity
        zoom = np.exp((1 + _SCARCE_STRETCH * scarcity) * log_zoom) if resized else np.ones(2)
        gamma = np.exp(random.uniform(*_LOG_GAMMAS)) if random.random() < _GAMMA_CHANCE else 1.0
        transposed = may_transpose and random.random() < 0.5
        flips = random.integers(2, size=2)
        return cls(zoom, flips, transposed, np.exp(random.uniform(*_LOG_GAINS)), gamma)

    def relight(self, random: Generator, pixels: Image, exposure: float) -> Array:
        """Return normalised pixels as this gain and gamma, and perhaps a noisier sensor, would have given them.

        `pixels` and their frame's `exposure` are grey levels from 0 to 255.
        """
        lit = cv2.pow(np.minimum(pixels * np.float32(self.gain / 255), np.float32(1)), self.gamma)
        lit_exposure = min(exposure * self.gain / 255, 1.0) ** self.gamma
        lit_exposure *= np.exp(random.uniform(-_LOG_EXPOSURE_ERROR, _LOG_EXPOSURE_ERROR))
        planes = normalise(lit * np.float32(255), lit_exposure * 255)
        if random.random() < _NOISE_CHANCE:
            planes += random.standard_normal(planes.shape, np.float32) * np.float32(random.uniform(0, _MAX_NOISE))
        return planes


def _shading(values: Array) -> Array:
    side = len(values)
    cells = cv2.resize(values, (side // _SHADING_CELL,) * 2, interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(cells, (0, 0), _NEAR_SIGMA) + _FAR_WEIGHT * cv2.GaussianBlur(cells, (0, 0), _FAR_SIGMA)
    return cv2.resize(blurred, (side, side)).reshape(values.shape)


def copy_paste(random: Generator, planes: Array, defects: Array, ground: Array) -> Array:
    """Return `ground` with the pixels of `planes` that are true in `defects` blended in; both are (side, side, C).

    Their brightness follows the ground around them. A patch of plain surface comes along, so that a seam is no clue.
    """
    side = len(planes)
    alpha = cv2.dilate(defects.astype(np.float32), np.ones((_PASTE_BORDER, _PASTE_BORDER), np.uint8))
    decoy = random.uniform(0, side, 2), random.uniform(_MIN_DECOY_SIDE, side / 2, 2), random.uniform(0, 180)
    cv2.ellipse(alpha, decoy, 1, cv2.FILLED)
    alpha = cv2.GaussianBlur(alpha, (0, 0), _PASTE_FEATHER)[..., None]
    offset = _shading((ground - planes) * (1 - alpha)) / (_shading(1 - alpha) + np.float32(1e-4))
    return ground + alpha * np.float32(random.uniform(*_PASTE_CONTRASTS)) * (planes + offset - ground)
