"""An image as pretrained backbones see it.

A small backbone sees every pixel. It and a deeper one together see the whole image shrunk, as coarse patches. The mean
and spread of the deepest features stand for the whole image, and show a change of texture.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.parallel import map_in_order, usable_cores
from flawline.core.types import Array, Image
from flawline.imaging.planes import GRID, TILE_MARGIN, normalise, padded_batch
from flawline.imaging.tiles import Span, tiles
from flawline.modelfile.runtime import open_graph
from flawline.models.appearance.memory import Memory

BROAD, LINE, SPOT, COARSE, WHOLE = range(LEVELS := 5)
"""The levels of evidence. The first are the `KINDS` of defect that the critic looks for in the fine cells."""
KINDS = 3
CELL = 8
TILE = 960
_COARSE_SIDE = 256
_IMAGENET_EXPOSURE = 172
"""At this exposure, `normalise` does what ImageNet's own normalisation does."""


class Patches(NamedTuple):
    """The (N, D) features of those cells that are true in `where`, within the part `cells` of their map."""

    cells: tuple[slice, slice]
    where: Array
    features: Array


class FeatureExtractor:
    """`usual` is the taught exposure. `region` is the pixels to look at, in frames of just that size; None is all."""

    def __init__(
        self, graphs: Mapping[str, bytes], zoom: float, usual: float, region: Array | None, threads: int | None
    ) -> None:
        self.graphs, self.zoom, self.region = dict(graphs), zoom, region
        # Layers this small gain little from more threads, so two graphs run side by side with half of them each.
        threads = threads or usable_cores()
        self._paired, self.threads = threads > 1, max(1, threads // 2)
        self._fine, self._coarse, self._nearest = (
            open_graph(graphs[name], self.threads) for name in ("fine", "coarse", "nearest")
        )
        # Pretrained features are at their best on ImageNet's own greys, so a bright scene is not dimmed.
        self._dimming = min(1.0, _IMAGENET_EXPOSURE / usual)
        self._box = None if region is None else cv2.boundingRect(region.astype(np.uint8))

    def each[Item, Result](self, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return map_in_order(work, items, workers=2, ahead=1) if self._paired and len(items) > 1 else map(work, items)

    def window(self, image: Image) -> tuple[slice, slice]:
        x, y, width, height = self._box or (0, 0, image.shape[1], image.shape[0])
        return slice(y, y + height), slice(x, x + width)

    def fitted(self, working: Image) -> Image:
        """Return the window at the model's zoom, stretched to whole cells: padding would look like a defect."""
        image = working[self.window(working)]
        size = [max(2, round(side * self.zoom / GRID)) * GRID for side in image.shape[1::-1]]
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA if self.zoom < 0.7 else cv2.INTER_LINEAR)

    def cells(self, pixels: Image, exposure: float) -> Array:
        """Return the (rows, columns, D) fine features of a fitted image, or of a piece of one."""
        return self._fine({"image": self._batch(pixels, exposure)})[0]

    def fine(self, fitted: Image, exposure: float) -> Iterator[Patches]:
        watched = self.watched((fitted.shape[0] // CELL, fitted.shape[1] // CELL))

        def see(tile: tuple[Span, Span]) -> Patches:
            x, y = tile
            where = watched[cells := (y.cells(CELL), x.cells(CELL))]
            own = self.cells(fitted[y.start : y.stop, x.start : x.stop], exposure)
            own = own[y.cells(CELL, y.start), x.cells(CELL, x.start)]
            return Patches(cells, where, own.reshape(where.size, -1) if where.all() else own[where])

        spans = tiles(fitted.shape[1], fitted.shape[0], TILE, TILE_MARGIN, GRID)
        return self.each(see, [(x, y) for x, y in spans if watched[y.cells(CELL), x.cells(CELL)].any()])

    def coarse(self, fitted: Image, exposure: float) -> tuple[Patches, Array]:
        """Return the coarse patches, and the (1, D) features of the whole."""
        small = cv2.resize(fitted, (_COARSE_SIDE, _COARSE_SIDE), interpolation=cv2.INTER_AREA)
        patches, deepest = self._coarse({"image": self._batch(small, exposure)})
        where, deepest = self.watched(patches.shape[:2]), deepest[self.watched(deepest.shape[:2])]
        return Patches(np.s_[:, :], where, patches[where]), np.concatenate([deepest.mean(0), deepest.std(0)])[None]

    def _batch(self, pixels: Image, exposure: float) -> Array:
        return padded_batch(normalise(pixels, exposure * self._dimming), 0)

    def distances(self, memory: Memory, features: Array) -> Array:
        """Return each patch's distance from the nearest remembered one.

        A graph does this, because NumPy's own threads would fight those of the backbones and of a batch.
        """
        return self._nearest({"features": features, **vars(memory)})[0]

    def watched(self, shape: tuple[int, ...]) -> Array:
        """Return which cells lie a quarter or more in the region, or else the one that holds most of it."""
        if self.region is None:
            return np.ones(shape, bool)
        inside = self.region[self.window(self.region)] * np.uint8(255)
        shares = cv2.resize(inside, shape[::-1], interpolation=cv2.INTER_AREA)
        return shares >= min(64, shares.max())
