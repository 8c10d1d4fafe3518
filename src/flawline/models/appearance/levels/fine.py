"""The fine level: a small backbone sees every pixel, and a discriminator tells good cells from synthetic defects.

The discriminator has learned this product's dust and grain, which plain distances take for defects.
"""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.parallel import map_in_order, usable_cores
from flawline.core.types import Array, Image
from flawline.imaging.planes import GRID, TILE_MARGIN, normalise, padded_batch
from flawline.imaging.tiles import Span, tiles
from flawline.modelfile.runtime import Graph, open_graph
from flawline.models.appearance.levels.maps import KINDS, smoothed, watched_cells
from flawline.models.appearance.memory import MemoryBank

CELL = 8
"""Pixels along a cell's side."""
TILE = 960
"""Pixels along the side of the largest piece that the backbone is shown at once, which bounds the memory."""
_IMAGENET_EXPOSURE = 172
"""At this exposure, `normalise` does what ImageNet's own normalisation does."""
_AREA_ZOOM = 0.7
"""Below this zoom, pixels are averaged: interpolation would skip some."""
_SMOOTHING = (2.0, 0.7, 0.7)
"""Cells, for each kind: a broad defect shows faintly in many."""
_LIKE_EXCUSED = 0.5
"""A cell is excused if it lies this much nearer to an excused cell than to the mean good one."""
_EXCUSED_SPACING = 0.4
"""The same share for storing a new one, a little less so that every added cell is then excused."""


class Tile(NamedTuple):
    """The (N, D) features of the cells that are true in `watched`, within the part `cells` of their map."""

    cells: tuple[slice, slice]
    watched: Array
    features: Array


class FineFeatures:
    """Runs the small backbone's `graph` on views at a `zoom`. `exposure` is the taught one."""

    def __init__(self, graph: bytes, zoom: float, exposure: float, region: Array | None, threads: int | None) -> None:
        self.zoom, self.region = zoom, region
        # Layers this small gain little from more threads, so tiles run side by side on one each.
        self._run, self._workers = open_graph(graph, 1), threads or usable_cores()
        # Pretrained features are at their best on ImageNet's own greys, so a bright scene is not dimmed.
        self._dimming = min(1.0, _IMAGENET_EXPOSURE / exposure)

    def resized(self, view: Image) -> Image:
        """Return a view at the zoom, stretched to whole cells: padding would look like a defect."""
        size = [max(2, round(side * self.zoom / GRID)) * GRID for side in view.shape[1::-1]]
        return cv2.resize(view, size, interpolation=cv2.INTER_AREA if self.zoom < _AREA_ZOOM else cv2.INTER_LINEAR)

    def batch(self, pixels: Image, exposure: float) -> Array:
        """Return pixels of the given exposure as an ImageNet backbone's input."""
        return padded_batch(normalise(pixels, exposure * self._dimming), 0)

    def cells(self, pixels: Image, exposure: float) -> Array:
        """Return the (rows, columns, D) features of a `resized` view, or of a piece of one."""
        return self._run({"image": self.batch(pixels, exposure)})[0]

    def tiles(self, resized: Image, exposure: float) -> Iterator[Tile]:
        """Yield the features of a `resized` view's watched cells, tile by tile."""
        watched = watched_cells(self.region, (resized.shape[0] // CELL, resized.shape[1] // CELL))

        def extract(spans: tuple[Span, Span]) -> Tile:
            x, y = spans
            cells = y.cells(CELL), x.cells(CELL)
            features = self.cells(resized[y.start : y.stop, x.start : x.stop], exposure)
            return Tile(cells, watched[cells], features[y.cells(CELL, y.start), x.cells(CELL, x.start)][watched[cells]])

        grid = tiles(resized.shape[1], resized.shape[0], TILE, TILE_MARGIN, GRID)
        needed = [(x, y) for x, y in grid if watched[y.cells(CELL), x.cells(CELL)].any()]
        if min(self._workers, len(needed)) == 1:
            return map(extract, needed)
        return map_in_order(extract, needed, self._workers, ahead=1)


@dataclass(frozen=True)
class FineLevel:
    """Gives the maps BROAD, LINE and SPOT, of logits. `excused` holds good cells that were added after teaching."""

    features: FineFeatures
    discriminator: Graph
    nearest: Graph
    excused: MemoryBank

    def maps(self, view: Image, exposure: float, usual: Sequence[float]) -> list[Array]:
        """Return a map for each kind. An excused cell reaches no more than that kind's `usual` peak."""
        resized = self.features.resized(view)
        shape = resized.shape[0] // CELL, resized.shape[1] // CELL
        maps, watched = np.zeros((*shape, KINDS), np.float32), np.zeros(shape, bool)
        for tile in self.features.tiles(resized, exposure):
            logits = self._logits(tile.features)
            if len(self.excused.patches):
                suspects = np.flatnonzero((logits > usual[:KINDS]).any(1))
                known = suspects[self.is_excused(tile.features[suspects])]
                logits[known] = np.minimum(logits[known], usual[:KINDS])
            maps[tile.cells][tile.watched] = logits
            watched[tile.cells] = tile.watched
        return [smoothed(maps[..., kind], watched, sigma) for kind, sigma in enumerate(_SMOOTHING)]

    def with_added(self, view: Image, exposure: float, usual: Sequence[float]) -> FineLevel:
        """Return the level with a good view's cells excused wherever they exceed the `usual` peaks."""
        level = self
        for tile in self.features.tiles(self.features.resized(view), exposure):
            suspects = tile.features[(self._logits(tile.features) > usual[:KINDS]).any(1)]
            suspects = suspects[~level.is_excused(suspects)]
            if len(suspects):
                spacing = _EXCUSED_SPACING * np.linalg.norm(level.excused.project(suspects), axis=1).min()
                level = replace(level, excused=level.excused.with_added(suspects, None, spacing))
        return level

    def is_excused(self, features: Array) -> Array:
        """Return which of the (N, D) cells are much nearer to an excused one than to the mean good cell."""
        if not (len(features) and len(self.excused.patches)):
            return np.zeros(len(features), bool)
        from_mean = np.linalg.norm((features - self.excused.centre) * self.excused.axes.diagonal(), axis=1)
        return self.excused.distances(self.nearest, features) < _LIKE_EXCUSED * from_mean

    def _logits(self, features: Array) -> Array:
        return self.discriminator({"features": features})[0].mean(0)
