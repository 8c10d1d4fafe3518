"""The pixel level: the range of greys and colours that good parts show at each place, as in a variation model.

Networks are trained to overlook colour, and a plain area looks the same wherever it lies. This level notices a wrong
colour, and a plain area where a hole or a print should be.
"""

from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.models.appearance.levels.maps import log_distance, smoothed, watched_cells

_CELLS = 6000
"""About how many places a view is averaged to."""
_LEAST_SPREAD = (0.02, 0.01, 0.01)
"""Shares of the exposure, for grey and for two colour differences: less is the light's and the camera's doing."""
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)
"""A few parts show only some of the places where parts differ, so each place borrows from these."""
_SMOOTHING = 0.7
"""Cells."""


def grid_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the columns and rows of cells for views of this height and width."""
    zoom = min(0.5, (_CELLS / (shape[0] * shape[1])) ** 0.5)
    return max(2, round(shape[1] * zoom)), max(2, round(shape[0] * zoom))


def cell_tones(view: Image, exposure: float, size: tuple[int, int]) -> Array:
    """Return the (rows, columns, 1 or 3) grey and colour differences of a view, as shares of its exposure."""
    tones = cv2.resize(view.astype(np.float32), size, interpolation=cv2.INTER_AREA) / np.float32(max(exposure, 1))
    return cv2.cvtColor(tones, cv2.COLOR_RGB2YCrCb) if tones.ndim == 3 else tones[..., None]


@dataclass(frozen=True)
class PixelLevel:
    """Gives the map PIXEL: the logarithm of how many spreads a cell lies from the good parts' mean."""

    mean: Array
    spread: Array
    region: Array | None

    @classmethod
    def from_moments(cls, mean: Array, variance: Array, region: Array | None) -> Self:
        """Return the level for good parts' `cell_tones` of this mean and variance."""
        widest = cv2.dilate(cv2.blur(variance, _NEIGHBOURHOOD.shape), _NEIGHBOURHOOD).reshape(mean.shape)
        spread = np.sqrt(np.maximum(widest, 0) + np.square(_LEAST_SPREAD[: mean.shape[2]]))
        return cls(mean.astype(np.float32), spread.astype(np.float32), region)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], region: Array | None) -> Self:
        """Return the level that `arrays()` stored."""
        return cls(arrays["pixels.mean"].astype(np.float32), arrays["pixels.spread"].astype(np.float32), region)

    def arrays(self) -> dict[str, Array]:
        """Return the members of a model file."""
        return {"pixels.mean": self.mean, "pixels.spread": self.spread}

    def map(self, view: Image, exposure: float) -> Array:
        """Return the map of a view."""
        return self.map_of(self._tones(view, exposure))

    def map_of(self, tones: Array) -> Array:
        """Return the map of a view's `cell_tones`."""
        spreads = (np.abs(tones - self.mean) / self.spread).max(2)
        return log_distance(smoothed(spreads, watched_cells(self.region, spreads.shape), _SMOOTHING))

    def with_added(self, view: Image, exposure: float, usual: float) -> PixelLevel:
        """Return the level widened until a good view reaches no more than the `usual` peak."""
        needed = np.abs(self._tones(view, exposure) - self.mean) / np.float32(np.exp(usual))
        return replace(self, spread=np.maximum(self.spread, cv2.dilate(needed, _NEIGHBOURHOOD).reshape(needed.shape)))

    def _tones(self, view: Image, exposure: float) -> Array:
        return cell_tones(view, exposure, (self.mean.shape[1], self.mean.shape[0]))
