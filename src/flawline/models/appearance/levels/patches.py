"""The patch level: how each of the foundation model's patches differs from the good patches that are most like it.

The difference from the mean of a few neighbours is whitened by how good patches differ from theirs, so directions in
which good parts vary count for little. Its length is one third of the evidence, and a discriminator's verdict on it
another, as in SuperSimpleNet (Rolih et al., 2024). Both rest on the middle blocks, which see marks. The last third is
the plain distance in the last block, which sees shapes, as in AnomalyDINO (Damm et al., 2025).

N patches; D features; K search axes; M remembered.
"""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from flawline.core.types import Array, Image
from flawline.modelfile.runtime import Graph
from flawline.models.appearance.levels.maps import PATCH, WHOLE, log_distance, smoothed, watched_cells
from flawline.models.appearance.memory import MemoryBank, memory_full
from flawline.models.foundation import FoundationFeatures

BLOCKS = (4, 6, 8, 10)
"""The middle blocks, whose features are averaged. Earlier ones see only grain."""
LAST_BLOCK = 12
NEIGHBOURS = 3
"""The mean of a few leaves less of a good patch unexplained than the nearest alone."""
MAX_PATCHES = 30_000
"""The most that `--add` takes the memory to."""
_DISTANCE_WEIGHT = 12.0
"""Logits for each unit of log distance, at which the kinds of evidence scatter about equally on good parts."""
_EXPECTED_SHARE = 0.5
"""How much of the distance that is usual for such a patch is allowed for. All of it would amplify plain areas."""
_SMOOTHING = 0.7
"""Patches."""


class PatchGrid(NamedTuple):
    """A view's watched patches."""

    watched: Array
    """(rows, columns) bool."""
    features: Array
    """(N, D)."""
    places: Array
    """(N, 2) y, x as shares of the view, from its middle."""
    whole: Array
    """(1, D): the features of the view as a whole."""
    shapes: Array | None = None
    """(N, D): the last block's features."""

    @property
    def of_shapes(self) -> PatchGrid:
        """The same patches with the last block's features."""
        assert self.shapes is not None
        return self._replace(features=self.shapes)


class Residuals(NamedTuple):
    """What the memory leaves unexplained of each patch."""

    whitened: Array
    """(N, D)."""
    neighbours: Array
    """(N, D): the mean of the nearest good patches, about the memory's centre."""
    context: Array
    """(N, K): the same on the search axes."""
    distances: Array
    """(N,): the logarithm of the whitened length."""
    expected: Array
    """(N,): how much more than usual that is for good patches with such neighbours."""

    @property
    def descriptors(self) -> Array:
        """The (N, D + K + 2) input of the discriminator."""
        return np.column_stack([self.whitened, self.context, self.distances, self.expected])


@dataclass(frozen=True)
class PatchMemory:
    """Good patches, and what is known of how they differ from each other."""

    centre: Array
    axes: Array
    """(D, K): the principal axes, on which neighbours are sought."""
    place_weight: Array
    """(1,): the distance in features that counts as much as crossing the whole view. It is 0 on a texture."""
    values: Array
    """(M, D) features about the centre."""
    places: Array
    """(M, 2)."""
    whitening: Array
    """(D, D)."""
    slopes: Array
    """(D,): from the neighbours' mean to `Residuals.expected`."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], name: str = "patches") -> Self:
        """Return the memory that `arrays(name)` stored."""
        return cls(*(arrays[f"{name}.{field.name}"].astype(np.float32) for field in fields(cls)))

    def arrays(self, name: str = "patches") -> dict[str, Array]:
        """Return the members of a model file, under a name."""
        stored = {f"{name}.{field.name}": getattr(self, field.name) for field in fields(self)}
        return stored | {f"{name}.values": self.values.astype(np.float16)}

    def only(self, kept: Array) -> PatchMemory:
        """Return the memory of the patches that are true in `kept`."""
        smaller = replace(self, values=self.values[kept], places=self.places[kept])
        vars(smaller)["_keys"] = np.ascontiguousarray(self._keys[:, kept])
        return smaller

    def with_added(self, grid: PatchGrid, added: Array) -> PatchMemory:
        """Return the memory with a grid's patches that are true in `added`. Raise FlawlineError if it is full."""
        # Each is remembered as often as neighbours are sought, so that it then explains itself.
        values = np.vstack([self.values, (grid.features[added] - self.centre).repeat(NEIGHBOURS, 0)])
        if len(values) > MAX_PATCHES:
            raise memory_full()
        return replace(self, values=values, places=np.vstack([self.places, grid.places[added].repeat(NEIGHBOURS, 0)]))

    def residuals(self, search: Graph, features: Array, places: Array) -> Residuals:
        """Compare (N, D) features at their (N, 2) places with the memory, through the graph `search`."""
        inputs = {name: getattr(self, name) for name in ("axes", "values", "whitening", "slopes")}
        queries = {"features": features - self.centre, "places": places * self.place_weight, "keys": self._keys}
        whitened, neighbours, context, expected = search(inputs | queries)
        distances = log_distance(np.sqrt(np.einsum("ij,ij->i", whitened, whitened)))
        return Residuals(whitened, neighbours, context, distances, expected)

    @cached_property
    def _keys(self) -> Array:
        """(K + 3, M): a query's product with these, with a 1 appended to it, is highest for the nearest."""
        points = np.column_stack([self.values @ self.axes, self.places * self.place_weight])
        return np.ascontiguousarray(np.vstack([points.T, -0.5 * np.square(points).sum(1)]), np.float32)


def patch_grid(foundation: FoundationFeatures, resized: Image, exposure: float, region: Array | None) -> PatchGrid:
    """Return the patches within a view's `region`, of a copy that `foundation` has resized.

    Its graph gives `BLOCKS` and then `LAST_BLOCK`.
    """
    tokens = foundation.tokens(resized, exposure)
    watched = watched_cells(region, tokens.patches.shape[1:3])
    places = (np.argwhere(watched) + 0.5) / watched.shape - 0.5
    features, shapes = tokens.patches[:-1].mean(0)[watched], tokens.patches[-1][watched]
    # The class token sums up all of the view, and so also what lies outside a region.
    whole = tokens.whole[-1:] if watched.all() else shapes.mean(0, keepdims=True)
    return PatchGrid(watched, features, places.astype(np.float32), whole, shapes)


@dataclass(frozen=True)
class PatchLevel:
    """Gives the maps PATCH and WHOLE. The second has one cell, and shows a change of the whole surface."""

    foundation: FoundationFeatures
    region: Array | None
    search: Graph
    discriminator: Graph
    nearest: Graph
    memory: PatchMemory
    shapes: PatchMemory
    whole: MemoryBank

    def arrays(self) -> dict[str, Array]:
        """Return the members of a model file."""
        return self.memory.arrays() | self.shapes.arrays("shapes") | self.whole.arrays("whole")

    def maps(self, view: Image, exposure: float) -> list[Array]:
        """Return both maps of a view."""
        return self.maps_of(self._grid(view, exposure))

    def maps_of(self, grid: PatchGrid) -> list[Array]:
        """Return both maps of a view's patches."""
        evidence = np.zeros(grid.watched.shape, np.float32)
        evidence[grid.watched] = self._evidence(grid)
        whole = log_distance(self.whole.distances(self.nearest, grid.whole))
        return [smoothed(evidence, grid.watched, _SMOOTHING), whole]

    def with_added(self, view: Image, exposure: float, usual: Sequence[float]) -> PatchLevel:
        """Return the level with a good view's patches remembered wherever they exceed the `usual` peak."""
        grid = self._grid(view, exposure)
        unusual = self._evidence(grid) > usual[PATCH]
        memory, shapes = self.memory.with_added(grid, unusual), self.shapes.with_added(grid.of_shapes, unusual)
        whole = self.whole.with_added(grid.whole, self.whole.distances(self.nearest, grid.whole), np.exp(usual[WHOLE]))
        return replace(self, memory=memory, shapes=shapes, whole=whole)

    def _evidence(self, grid: PatchGrid) -> Array:
        """Return how unusual each patch is, in logits."""
        marks = self.memory.residuals(self.search, grid.features, grid.places)
        shapes = self.shapes.residuals(self.search, grid.of_shapes.features, grid.places)
        logits = self.discriminator({"features": marks.descriptors})[0].mean(0)[:, 0]
        return logits + _DISTANCE_WEIGHT * (marks.distances - _EXPECTED_SHARE * marks.expected + shapes.distances)

    def _grid(self, view: Image, exposure: float) -> PatchGrid:
        return patch_grid(self.foundation, self.foundation.resized(view), exposure, self.region)
