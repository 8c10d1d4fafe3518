"""The variation model: how far good parts stray from the template, through filters for spots, lines and colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.models.golden import kernels
from flawline.models.golden.template import grey_of

DIRECTIONS = 8
"""The number of line filters."""
SPOTS = 4
"""The number of spot filters, each twice as wide as the last."""
LEVELS = (0, 1, 2, 3, *[1] * DIRECTIONS, 1)
"""The pyramid level of each filter: spots, lines, and last colour, which grey images lack."""
FLOORS = np.array([0.09, 0.07, 0.055, 0.05, *[0.04] * DIRECTIONS, 0.06])
"""The least response that is a defect, as a share of the exposure, where one image is all there is to go by."""
NOISE_SIGMAS = 6.5
"""Standard deviations that a sensor's noise does not reach, even among a million pixels."""
_LINE_TAPS = 11
"""The length of a line filter, in pixels of level 1."""
_SAMPLES = 800
"""A response's spread is taken from this many pixels."""
_SIGMAS_AT_FOUR_FIFTHS = 1.28
"""Four fifths of a normal noise lie within this many standard deviations."""


@cache
def _line_filters() -> list[Array]:
    filters = np.zeros((DIRECTIONS, _LINE_TAPS, _LINE_TAPS), np.float32)
    steps = np.arange(_LINE_TAPS) - _LINE_TAPS // 2
    for taps, turn in zip(filters, np.arange(DIRECTIONS) * np.pi / DIRECTIONS, strict=True):
        heading = np.array([np.sin(turn), np.cos(turn)])
        rows, columns = np.round(np.outer(heading / np.abs(heading).max(), steps)).astype(int) + _LINE_TAPS // 2
        taps[rows, columns] = 1 / _LINE_TAPS
    return list(filters)


def responses(excess: Array) -> list[Array]:
    """Return each filter's response to (H, W, C) excess. A line filter finds a scratch that the grain would hide."""
    spots = [np.ascontiguousarray(grey_of(excess))]
    for _ in range(SPOTS - 1):
        spots.append(cv2.pyrDown(spots[-1]))
    lines = [cv2.filter2D(spots[1], -1, taps, borderType=cv2.BORDER_CONSTANT) for taps in _line_filters()]
    if excess.shape[2] == 1:
        return [*spots, *lines]
    red, green, blue = cv2.split(cv2.pyrDown(excess))
    return [*spots, *lines, cv2.magnitude(red - green, blue - (red + green) / 2) / 2]


@cache
def noise_gains() -> Array:
    """Return how much of a sensor's white noise each filter lets through, after the patch's own blur."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((160, 160), np.float32), (3, 3), 0)
    gains = [response.std() for response in responses(noise[..., None])]
    return np.array([*gains, gains[1]])


def sample_places(pixels: Array) -> list[Array]:
    """Return for each pyramid level the flat indices of some of the boolean `pixels`."""
    by_level = [np.flatnonzero(pixels[:: 2**level, :: 2**level]) for level in range(SPOTS)]
    return [np.resize(np.random.default_rng(0).permutation(found) if len(found) else 0, _SAMPLES) for found in by_level]


def spreads(filtered: Sequence[Array], places: Sequence[Array]) -> Array:
    """Return each response's standard deviation at the `sample_places`, from a quantile that defects do not move."""
    values = np.abs([response.ravel()[places[level]] for response, level in zip(filtered, LEVELS, strict=False)])
    rank = values.shape[1] * 4 // 5
    return np.partition(values, rank, axis=1)[:, rank] / _SIGMAS_AT_FOUR_FIFTHS


@dataclass(frozen=True)
class Variation:
    """The limits of good parts, in the template's grey levels."""

    limits: tuple[Array, ...]
    """For each filter, the response at each pixel beyond which a part is defective."""
    grain_sigmas: float
    """A limit is also at least this many standard deviations of the part's own grain..."""
    roughest: Array
    """...as long as that is no rougher, for each filter, than this."""

    def strength(self, filtered: Sequence[Array], grain: Array, added_noise: float = 0.0) -> Array:
        """Return a map at half the template's size of how many times its limit the worst of the `responses` is.

        `grain` holds this part's `spreads`, and `added_noise` the grey levels of noise beyond the taught images'.
        """
        floors = self.grain_sigmas * np.minimum(grain, self.roughest)
        floors = np.hypot(floors, NOISE_SIGMAS * added_noise * noise_gains()[: len(floors)])
        maps = [np.zeros_like(response) for response in filtered[:SPOTS]]
        for response, limit, level, floor in zip(filtered, self.limits, LEVELS, floors, strict=False):
            kernels.keep_strongest(maps[level].ravel(), response.ravel(), limit.ravel(), floor)
        half = cv2.max(cv2.dilate(maps[0], np.ones((2, 2), np.uint8))[::2, ::2], maps[1])
        quarter = cv2.max(maps[2], _resized_like(maps[3], maps[2]))
        return cv2.max(half, _resized_like(quarter, half))


def _resized_like(coarse: Array, fine: Array) -> Array:
    return cv2.resize(coarse, fine.shape[::-1], interpolation=cv2.INTER_LINEAR)
