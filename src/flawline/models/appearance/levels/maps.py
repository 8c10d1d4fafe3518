"""What the levels' maps have in common."""

import cv2
import numpy as np

from flawline.core.types import Array

BROAD, LINE, SPOT, PATCH, WHOLE, PIXEL = range(6)
"""The order of the maps. The first are the `KINDS` of defect that the fine level tells apart."""
KINDS = 3
UNWATCHED = -100.0
"""A map's value in a cell outside the inspected region."""
_WATCHED_SHARE = 0.25
"""A cell is watched if this much of it lies in the region."""


def watched_cells(region: Array | None, shape: tuple[int, ...]) -> Array:
    """Return which cells of a map lie in a view's boolean `region`; at least the one that holds most of it."""
    if region is None:
        return np.ones(shape, bool)
    shares = cv2.resize(region * np.uint8(255), shape[::-1], interpolation=cv2.INTER_AREA)
    return shares >= min(256 * _WATCHED_SHARE, shares.max())


def smoothed(values: Array, watched: Array, sigma: float) -> Array:
    """Return a map blurred by `sigma` cells within the `watched` ones, and `UNWATCHED` elsewhere."""
    sums = cv2.GaussianBlur(values * watched, (0, 0), sigma)
    shares = cv2.GaussianBlur(np.float32(watched), (0, 0), sigma)
    return np.where(watched, sums / np.maximum(shares, 1e-9), UNWATCHED).astype(np.float32)


def log_distance(distances: Array) -> Array:
    """Return the logarithms of distances, which scatter about equally on every product."""
    return np.log(np.maximum(distances, np.float32(1e-2)))
