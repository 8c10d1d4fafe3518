"""The comparison's inner loops."""

import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled

_SLACK = 0.15
"""Resampling and focus change a pixel by up to this share of the range around it."""


@compiled
def relit(mean: Array, solid: Array, terms: Array) -> Array:
    """Return (H, W, C) `mean` times a quadratic gain, with another added on the `solid` part, plus an offset."""
    height, width, channels = mean.shape
    expected, gain = np.empty_like(mean), np.empty(width, np.float32)
    across, t = np.linspace(-1, 1, width).astype(np.float32), terms.astype(np.float32)
    for row in range(height):
        y = np.float32(2 * row / max(height - 1, 1) - 1)
        a, b, c, d = t[0] + (t[2] + t[5] * y) * y, t[1] + t[4] * y, t[6] + (t[8] + t[11] * y) * y, t[7] + t[10] * y
        square, own_square, offset, share = t[3], t[9], t[12], solid[row]
        for k in range(width):
            x = across[k]
            gain[k] = a + (b + square * x) * x + share[k] * (c + (d + own_square * x) * x)
        source, target = mean[row].reshape(-1), expected[row].reshape(-1)
        if channels == 1:
            for k in range(width):
                target[k] = min(source[k] * gain[k] + offset, np.float32(255))
        else:
            for k in range(len(source)):
                target[k] = min(source[k] * gain[k // 3] + offset, np.float32(255))
    return expected


@compiled
def excess(seen: Array, seen_low: Array, seen_high: Array, expected: Array, low: Array, high: Array) -> Array:
    """Return by how much each seen pixel lies outside the expected range around it, or the other way about.

    The first finds what was added. The second finds a thin feature that is gone. All arrays are flat.
    """
    result = np.empty_like(seen)
    for k in range(len(seen)):
        added = seen[k] - min(max(seen[k], low[k]), high[k])
        gone = min(max(expected[k], seen_low[k]), seen_high[k]) - expected[k]
        larger = added if abs(added) >= abs(gone) else gone
        slack = np.float32(_SLACK) * (high[k] - low[k])
        result[k] = larger - min(max(larger, -slack), slack)
    return result


@compiled
def keep_strongest(strongest: Array, response: Array, limit: Array, least: float) -> None:
    """Raise `strongest` to each response's size as a multiple of its limit, or of `least`. All arrays are flat."""
    floor = np.float32(least)
    for k in range(len(response)):
        strongest[k] = max(strongest[k], abs(response[k]) / max(limit[k], floor))
