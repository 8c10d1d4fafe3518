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
"""Less than this share of a part never comes near a limit. A piece with more is an object beside any larger one."""
_BRIDGED_PX = 9
"""Edges that lie this near one another on the scoring level are of one piece."""
_MIN_PIECE_SHARE = 0.25
"""A piece under this share of the largest is clutter, unless it is large in itself."""


class Leftover(NamedTuple):
    """What stands out beside the parts."""

    amount: float
    """How much there is, in parts."""
    hull: Polygons
    """Around all larger pieces, so that no limit on size tolerates a shattered part."""
    pieces: int
    """How many those pieces are."""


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
        pixels_per_part = np.count_nonzero(part.template.solid) / step**2
        bridge = 1
    else:
        # Half of the part's own edges are as strong as their median.
        taught_edges = part.locator.edges[level]
        pixels = _edge_map(image, gain * float(np.median(taught_edges[:, 4]))) & free
        pixels_per_part = len(taught_edges) / 2
        bridge = _BRIDGED_PX
    amount = cv2.countNonZero(pixels) / pixels_per_part
    if amount < _NEGLIGIBLE_PARTS:
        return Leftover(amount, Polygons((np.zeros((1, 2)),)), 0)
    bridged = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, np.ones((bridge, bridge), np.uint8))
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(bridged)
    areas = stats[1:, cv2.CC_STAT_AREA]
    amounts = np.bincount(pieces[pixels > 0], minlength=len(stats))[1:] / pixels_per_part
    large = np.concatenate([[False], (areas >= _MIN_PIECE_SHARE * areas.max()) | (amounts >= _NEGLIGIBLE_PARTS)])
    hull = cv2.convexHull(cv2.findNonZero(large[pieces].view(np.uint8))).reshape(-1, 2)
    return Leftover(amount, Polygons((np.minimum(hull * step + 0.5, levels[0].shape[::-1]),)), int(large.sum()))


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
