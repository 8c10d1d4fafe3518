"""An image as pretrained backbones see it, on four levels.

A small backbone sees every pixel, for small defects. It and a deeper one together see the whole image shrunk,
for large ones.
The last level is one patch: the mean and spread of the deepest features, which show a change of texture.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.appearance.memory import Memory
from flawline.core.types import Array, Image
from flawline.imaging.planes import TILE, TILE_MARGIN, normalise, padded_batch
from flawline.imaging.tiles import tiles
from flawline.modelfile.runtime import open_graph

FINE_STRIDES = 8, 16
COARSE, WHOLE = 2, 3
LEVELS = WHOLE + 1
_COARSE_SIDE = 256
_BLOCK = 4096
_IMAGENET_EXPOSURE = 172
"""At this exposure, `normalise` does what ImageNet's own normalisation does."""


class Patches(NamedTuple):
    """The (N, D) features of those cells of a level's map that are true in `where`, within its part `cells`."""

    level: int
    cells: tuple[slice, slice]
    where: Array
    features: Array


class Eyes:
    """`usual` is the taught exposure. `region` is the pixels to look at, in frames of just that size; None is all."""

    def __init__(
        self, graphs: Mapping[str, bytes], zoom: float, usual: float, region: Array | None, threads: int | None
    ) -> None:
        self.graphs, self.zoom, self.region = dict(graphs), zoom, region
        self._fine, self._coarse, self._nearest = (
            open_graph(graphs[n], threads) for n in ("fine", "coarse", "nearest")
        )
        # Pretrained features are at their best on ImageNet's own greys, so a bright scene is not dimmed.
        self._dimming = min(1.0, _IMAGENET_EXPOSURE / usual)
        self._box = None if region is None else cv2.boundingRect(region.astype(np.uint8))

    def window(self, image: Image) -> tuple[slice, slice]:
        x, y, width, height = self._box or (0, 0, image.shape[1], image.shape[0])
        return slice(y, y + height), slice(x, x + width)

    def shapes(self, image: Image) -> list[tuple[int, int]]:
        """Return each level's rows and columns. The image is stretched to whole cells: padding looks like a defect."""
        rows, columns = (
            max(2, round(side * self.zoom / FINE_STRIDES[1])) for side in image[self.window(image)].shape[:2]
        )
        return [(2 * rows, 2 * columns), (rows, columns), (_COARSE_SIDE // 16, _COARSE_SIDE // 16), (1, 1)]

    def look(self, working: Image, exposure: float) -> Iterator[Patches]:
        shapes, image = self.shapes(working), working[self.window(working)]
        exposure *= self._dimming
        watched = [self._watched(shape) for shape in shapes]
        size = shapes[0][1] * FINE_STRIDES[0], shapes[0][0] * FINE_STRIDES[0]
        fine = cv2.resize(image, size, interpolation=cv2.INTER_AREA if self.zoom < 0.7 else cv2.INTER_LINEAR)
        for x, y in tiles(*size, TILE, TILE_MARGIN, FINE_STRIDES[1]):
            maps = self._fine({"image": padded_batch(normalise(fine[y.start : y.stop, x.start : x.stop], exposure), 0)})
            for level, (stride, own) in enumerate(zip(FINE_STRIDES, maps, strict=True)):
                where = watched[level][cells := (y.cells(stride), x.cells(stride))]
                yield Patches(level, cells, where, own[y.cells(stride, y.start), x.cells(stride, x.start)][where])
        coarse = cv2.resize(image, (_COARSE_SIDE, _COARSE_SIDE), interpolation=cv2.INTER_AREA)
        inputs = {"image": padded_batch(normalise(coarse, exposure), 0)}
        (_, late), (deep, deepest) = self._fine(inputs), self._coarse(inputs)
        yield Patches(COARSE, np.s_[:, :], watched[COARSE], np.dstack([late, deep])[watched[COARSE]])
        deepest = deepest[self._watched(deepest.shape[:2])]
        yield Patches(WHOLE, np.s_[:, :], watched[WHOLE], np.concatenate([deepest.mean(0), deepest.std(0)])[None])

    def distances(self, memory: Memory, features: Array) -> Array:
        """Return each patch's distance from the nearest remembered one.

        A graph does this, because NumPy's own threads would fight those of the backbones and of a batch.
        """
        blocks = (features[start : start + _BLOCK] for start in range(0, len(features), _BLOCK))
        return np.concatenate([self._nearest({"features": block, **vars(memory)})[0] for block in blocks])

    def maps(
        self, memories: Sequence[Memory], shapes: Sequence[tuple[int, int]], seen: Iterable[Patches]
    ) -> list[Array]:
        """Return each level's distances as a map. The coarse one is smoothed: a large defect spans several cells."""
        maps = [np.zeros(shape, np.float32) for shape in shapes[: len(memories)]]
        for level, cells, where, features in seen:
            if len(features) and level < len(memories):
                maps[level][cells][where] = self.distances(memories[level], features)
        return [
            own if level < len(FINE_STRIDES) else cv2.blur(own, (3, 3)) * (own > 0) for level, own in enumerate(maps)
        ]

    def _watched(self, shape: tuple[int, ...]) -> Array:
        """Return which cells lie a quarter or more in the region, or else the one that holds most of it."""
        if self.region is None:
            return np.ones(shape, bool)
        shares = cv2.resize(
            self.region[self.window(self.region)] * np.uint8(255), shape[::-1], interpolation=cv2.INTER_AREA
        )
        return shares >= min(64, shares.max())
