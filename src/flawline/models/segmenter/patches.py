"""The foundation model's features of a frame of any size."""

import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.tiles import tiles
from flawline.models.foundation import PATCH, FoundationFeatures

MAX_PATCHES = 2560
"""The most that a frame is resized to, which is about 700 by 700 pixels."""
_UNTILED_PATCHES = 1100
"""A frame of more patches is cut into tiles, since attention takes the square of their number."""
_TILE, _TILE_MARGIN = 32 * PATCH, 2 * PATCH


def patch_features(foundation: FoundationFeatures, resized: Image, exposure: float) -> Array:
    """Return the (blocks, rows, columns, D) features of a frame that `foundation` has resized."""
    height, width = resized.shape[:2]
    if height * width <= _UNTILED_PATCHES * PATCH**2:
        return foundation.tokens(resized, exposure).patches
    stitched = None
    for x, y in tiles(width, height, _TILE, _TILE_MARGIN, PATCH):
        tile = foundation.tokens(resized[y.start : y.stop, x.start : x.stop], exposure).patches
        if stitched is None:
            stitched = np.empty((len(tile), height // PATCH, width // PATCH, tile.shape[3]), np.float32)
        stitched[:, y.cells(PATCH), x.cells(PATCH)] = tile[:, y.cells(PATCH, y.start), x.cells(PATCH, x.start)]
    assert stitched is not None
    return stitched


def head_inputs(features: Array) -> Array:
    """Return the (N, 2 * D) features that the head reads: the means of the earlier blocks, and of the later ones."""
    halves = [half.mean(0) for half in np.array_split(features, 2)]
    return np.concatenate(halves, 2).reshape(features.shape[1] * features.shape[2], -1)


def in_bytes(inputs: Array, centre: Array, step: Array) -> Array:
    """Return the head's inputs as int8, counted in `step`s from their `centre`. So a thousand images fit in memory."""
    return np.rint((inputs - centre) / step).clip(-127, 127).astype(np.int8)
