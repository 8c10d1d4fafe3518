"""The comparison's inner loops."""

import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled

_SLACK = 0.15
"""Resampling and focus change a pixel by up to this share of the range around it."""


@compiled
def relit(mean: Array, solid: Array, terms: Array) -> Array:
    """Return (H, W, C) `mean` times a quadratic gain, with another added on the `solid` part, plus an offset.

    `terms` holds each gain's factors of 1, x, y, xx, xy and yy, with x and y from -1 to 1, and last the offset.
    """
    height, width, channels = mean.shape
    expected = np.empty_like(mean)
    gain = np.empty(width, np.float32)
    xs = np.linspace(-1, 1, width).astype(np.float32)
    scene, part = terms[:6].astype(np.float32), terms[6:12].astype(np.float32)
    offset = np.float32(terms[12])
    for row in range(height):
        y = np.float32(2 * row / max(height - 1, 1) - 1)
        scene_base, part_base = scene[0] + (scene[2] + scene[5] * y) * y, part[0] + (part[2] + part[5] * y) * y
        scene_slope, part_slope = scene[1] + scene[4] * y, part[1] + part[4] * y
        scene_curve, part_curve = scene[3], part[3]
        on_part = solid[row]
        for k in range(width):
            x = xs[k]
            part_gain = part_base + (part_slope + part_curve * x) * x
            gain[k] = scene_base + (scene_slope + scene_curve * x) * x + on_part[k] * part_gain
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
def keep_strongest(strongest: Array, response: Array, limit: Array, min_limit: float) -> None:
    """Raise `strongest` to each response's size as a multiple of its limit, or of `min_limit`. All arrays are flat."""
    floor = np.float32(min_limit)
    for k in range(len(response)):
        strongest[k] = max(strongest[k], abs(response[k]) / max(limit[k], floor))
