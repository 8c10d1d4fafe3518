"""A memory bank of good features, as in PatchCore (Roth et al., 2022). N features of D numbers; M remembered."""

from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass
from typing import Self

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Array
from flawline.modelfile.runtime import Graph

MAX_REMEMBERED = 4000
"""The most entries that `--add` takes a bank to."""


def greedy_coreset(points: Array, count: int, distances: Array | None = None, enough: float = 0.0) -> Array:
    """Return the indices of up to `count` points, each the farthest from those before (PatchCore's coreset).

    `distances` are the points' distances from what is remembered already. It stops when none is over `enough`.

    >>> greedy_coreset(np.float32([[0], [1], [10], [6], [9]]), 3).tolist()
    [0, 2, 3]
    """
    squares = np.einsum("ij,ij->i", points, points)
    remaining = np.full(len(points), np.inf, np.float32) if distances is None else np.square(distances)
    chosen: list[int] = []
    while len(chosen) < min(count, len(points)) and remaining.max() > enough**2:
        chosen.append(index := int(remaining.argmax()))
        remaining = np.minimum(remaining, squares + squares[index] - 2 * (points @ points[index]))
        remaining[index] = 0
    return np.array(chosen, int)


def memory_full() -> FlawlineError:
    """Return the error for an addition that has no room."""
    return FlawlineError("--add", "has filled the model's memory", "Teach a new model from all good images")


@dataclass(frozen=True)
class MemoryBank:
    """Remembered features, in a space in which Euclidean distance means something."""

    centre: Array
    axes: Array
    """(D, D'): from features to that space."""
    patches: Array
    """(M, D')."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], name: str) -> Self:
        """Return the bank that `arrays(name)` stored."""
        return cls(*(arrays[f"{name}.{field}"].astype(np.float32) for field in ("centre", "axes", "patches")))

    def arrays(self, name: str) -> dict[str, Array]:
        """Return the members of a model file, under a name."""
        return {f"{name}.{field}": array for field, array in vars(self).items()}

    def project(self, features: Array) -> Array:
        """Return (N, D) features in the bank's space."""
        return (features - self.centre) @ self.axes

    def distances(self, nearest: Graph, features: Array) -> Array:
        """Return each feature's distance from the nearest remembered one.

        The graph `nearest` does this, because NumPy's own threads would fight those of the backbones and of a batch.
        """
        return nearest({"features": features, **vars(self)})[0]

    def with_added(self, features: Array, distances: Array | None, enough: float) -> MemoryBank:
        """Return a bank from which no feature lies further than `enough`. Raise FlawlineError if it is full."""
        points = self.project(features)
        patches = np.vstack([self.patches, points[greedy_coreset(points, MAX_REMEMBERED, distances, enough)]])
        if len(patches) > MAX_REMEMBERED:
            raise memory_full()
        return replace(self, patches=patches)
