"""A fixed-size memory of good patches. N patches, D features, M remembered."""

from dataclasses import dataclass

import numpy as np

from flawline.core.types import Array


def greedy_coreset(points: Array, count: int, distances: Array | None = None, enough: float = 0.0) -> Array:
    """Return the indices of up to `count` points, each the farthest from those before (PatchCore's coreset).

    `distances` are the points' distances from what is remembered already. It stops when none is over `enough`.
    """
    squares = np.einsum("ij,ij->i", points, points)
    left = np.full(len(points), np.inf, np.float32) if distances is None else np.square(distances)
    chosen: list[int] = []
    while len(chosen) < min(count, len(points)) and left.max() > enough**2:
        chosen.append(index := int(left.argmax()))
        left = np.minimum(left, squares + squares[index] - 2 * (points @ points[index]))
        left[index] = 0
    return np.array(chosen, int)


@dataclass(frozen=True)
class Memory:
    centre: Array
    axes: Array
    """(D, D'): from features to the space in which distances are taken."""
    patches: Array
    """(M, D')."""

    def project(self, features: Array) -> Array:
        return (features - self.centre) @ self.axes
