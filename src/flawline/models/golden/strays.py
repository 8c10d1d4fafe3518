"""What lies in a scene beside the found parts: a wrong product, or a part too damaged to locate."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.masks import Polygons
from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.models.golden.part import GoldenPart

_PART_RIM_PX = 5
"""The width of the line along a part's outline that is its own blur and shadow, on the scoring level."""
_MIN_CONTRAST_SHARE, _MIN_EXPOSURE_SHARE = 0.5, 0.08
"""A pixel stands out by this share of the part's contrast to its background, and this share of the exposure."""
_NEGLIGIBLE_PARTS = 0.1
"""Less than this share of a part never comes near a limit, and is not outlined."""
_BRIDGED_PX = 9
"""Pixels that lie this near one another on the scoring level are of one piece."""
_MIN_PIECE_SHARE = 0.25
"""A piece under this share of the largest is clutter, and is left outside the hull."""


class Leftover(NamedTuple):
    """What stands out beside the parts."""

    amount: float
    """How much there is, in parts."""
    hull: Polygons
    """Around all larger pieces, so that no limit on size tolerates a shattered part."""


def leftover(part: GoldenPart, levels: list[Image], outlines: Sequence[Array], gain: float) -> Leftover:
    """Measure what stands out in a pyramid outside the found parts' `outlines`, at `gain` times the taught light.

    On a plain background that is area, which small clutter has little of. Otherwise it is strong edges.
    """
    level = part.locator.scoring_level
    image, step = levels[level], 2**level
    free = np.ones(image.shape, np.uint8)
    for outline in outlines:
        ring = np.round(outline / step).astype(np.int32)[None]
        cv2.polylines(cv2.fillPoly(free, ring, 0), ring, True, 0, _PART_RIM_PX)
    if part.template.solid.any() and free[::3, ::3].any():
        pixels = _unlike_background(part, image, free, gain)
        amount = cv2.countNonZero(pixels) * step**2 / np.count_nonzero(part.template.solid)
    else:
        # Half of the part's own edges are as strong as their median.
        taught_edges = part.locator.edges[level]
        pixels = _edge_map(image, gain * float(np.median(taught_edges[:, 4]))) & free
        amount = cv2.countNonZero(pixels) / (len(taught_edges) / 2)
    if amount < _NEGLIGIBLE_PARTS:
        return Leftover(amount, Polygons((np.zeros((1, 2)),)))
    bridged = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, np.ones((_BRIDGED_PX, _BRIDGED_PX), np.uint8))
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(bridged)
    areas = stats[1:, cv2.CC_STAT_AREA]
    large = np.concatenate([[False], areas >= _MIN_PIECE_SHARE * areas.max()])
    hull = cv2.convexHull(cv2.findNonZero(large[pieces].view(np.uint8))).reshape(-1, 2)
    return Leftover(amount, Polygons((np.minimum(hull * step + 0.5, levels[0].shape[::-1]),)))


def _unlike_background(part: GoldenPart, image: Image, free: Array, gain: float) -> Array:
    part_grey, taught_background = part.template.tones
    background = float(np.median(image[::3, ::3][free[::3, ::3] > 0]))
    contrast = abs(part_grey - taught_background)
    min_difference = gain * max(_MIN_CONTRAST_SHARE * contrast, _MIN_EXPOSURE_SHARE * part.template.level)
    unlike = (cv2.absdiff(image, background) > min_difference) & (free > 0)
    return cv2.morphologyEx(unlike.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))


def _edge_map(image: Image, min_strength: float) -> Array:
    columns, rows = np.round(kernels.edge_pixels(image, min_strength)[:, :2]).astype(int).T
    pixels = np.zeros(image.shape, np.uint8)
    pixels[rows, columns] = 1
    return pixels
