"""Parts that lie nearer or farther than the taught one, and so appear at another scale."""

import math

import numpy as np

from flawline.core.boxes import turned
from flawline.core.types import Array, Image
from flawline.locate import kernels

type ScaleRange = tuple[float, float]
"""The least and greatest size of a part, as multiples of the taught one's."""

AS_TAUGHT: ScaleRange = (1.0, 1.0)
_TRIAL_STEP = 0.05
"""Half of this step moves the rim by about a pixel on the scoring level, which a match can bear."""
_REACH_PX = 2
_TUKEY_WIDTHS_PX = (4.0, 2.0, 1.2)
"""The robust fit narrows in these steps, so that a damaged stretch of edge ends with no weight."""
_STIFFNESS = 0.2
"""Resists each change as this many edges would, so that a turn or scale which no edge fixes stays as it is."""


def trial_scales(scale_range: ScaleRange) -> list[float]:
    """Return scales at one of which any part within the range is matched.

    >>> [round(scale, 3) for scale in trial_scales((0.96, 1.04))]
    [0.98, 1.02]
    """
    low, high = scale_range
    count = max(1, math.ceil((high - low) / _TRIAL_STEP))
    return [low + (high - low) * (index + 0.5) / count for index in range(count)]


def scaled_edges(edges: Array, scale: float) -> Array:
    """Return a model's edges on a part that is `scale` times as large."""
    return edges * np.array([scale, scale, 1, 1, 1], np.float32)


def refine_with_scale(image: Image, edges: Array, placement: Array, scale: float) -> tuple[Array, float]:
    """Return the placement and scale after one robust Gauss-Newton step that lays the edges on the image's."""
    edges = scaled_edges(edges, scale)
    _, _, distances, gains = kernels.probe(image, edges, placement, _REACH_PX).T
    x, y, nx, ny, _ = edges.T
    radius = float(np.sqrt(np.mean(x * x + y * y))) + 1e-6
    jacobian = np.column_stack([nx, ny, (x * ny - y * nx) / radius, (x * nx + y * ny) / radius])
    step = np.zeros(4)
    for width in _TUKEY_WIDTHS_PX:
        weights = (gains > 0) * np.maximum(1 - np.square((distances - jacobian @ step) / width), 0) ** 2
        weighted = jacobian.T * weights
        step = np.linalg.solve(weighted @ jacobian + _STIFFNESS * np.eye(4), weighted @ distances)
    moved = placement + np.array([*turned(step[:2], placement[2]), step[2] / radius, 0])
    return moved, scale * (1 + float(step[3]) / radius)
