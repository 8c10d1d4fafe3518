"""What the appearance method takes from each teaching view, in memory that grows little with their number."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.types import Array, Image
from flawline.datasets.copies import fingerprint
from flawline.imaging.planes import GRID
from flawline.models.appearance.levels.fine import CELL, FineFeatures
from flawline.models.appearance.levels.patches import PatchGrid, patch_grid
from flawline.models.appearance.levels.pixels import cell_tones
from flawline.models.appearance.training.synthetic_defects import SyntheticDefect, with_synthetic_defects
from flawline.models.appearance.views import View
from flawline.models.foundation import PATCH, FoundationFeatures

_FINE_CELLS = 200_000
"""How many good cells the fine discriminator learns from, over all views."""
_FINE_PAINTINGS = 120, 1200
"""The least and the most crops that are painted with synthetic defects; in between, two for each view."""
_PATCH_PAINTINGS = 48, 120
"""The same for the patch level, whose backbone is slower; in between, one for each view."""
_LEAST_LOOKS = 48
"""With fewer views, nudged copies make up the number."""
_CROP_SIDE = 256
"""Pixels of a painted crop."""
CELLS_OF_DEFECT = 6
"""How many cells or patches are kept of each synthetic defect."""


class TeachingView(NamedTuple):
    """One part in a teaching image, cut out when it is needed. `image` counts the teaching images from 0."""

    image: int
    view: Callable[[], View]


class PaintedCells(NamedTuple):
    """A synthetic defect as the fine level sees it: `CELLS_OF_DEFECT` rows of features."""

    kind: int
    contrast: float
    features: Array


class PaintedGrid(NamedTuple):
    """A view with synthetic defects, and for each of them `CELLS_OF_DEFECT` indices of the grid's patches."""

    grid: PatchGrid
    defects: list[Array]


class ViewSample(NamedTuple):
    """What is kept of one view. Features are float16."""

    cells: Array
    painted_cells: list[PaintedCells]
    grids: list[PatchGrid]
    """The first is of the view as it is, and any others of nudged copies."""
    painted_grids: list[PaintedGrid]
    tones: Array
    fingerprint: Array


def for_each_view[Result](
    work: Callable[[int, View], Result], views: Sequence[TeachingView], stage: str, progress: Progress
) -> list[Result]:
    """Return `work` of each view's number and pixels, using every core."""
    results = []
    for result in map_in_order(lambda number: work(number, views[number].view()), range(len(views)), ahead=1):
        results.append(result)
        progress.advance(stage, len(results) / len(views))
    return results


@dataclass(frozen=True)
class Sampler:
    """Takes a `ViewSample` of each of `count` views."""

    fine: FineFeatures
    foundation: FoundationFeatures
    tone_cells: tuple[int, int]
    max_turn: float
    """Degrees by which a copy may be nudged."""
    count: int

    def sample(self, number: int, view: View) -> ViewSample:
        """Return the sample of the view with this number."""
        random, exposure = np.random.default_rng(number), max(view.exposure, 1)
        fine_view, patch_view = self.fine.resized(view.pixels), self.foundation.resized(view.pixels)
        looks = math.ceil(_LEAST_LOOKS / self.count)
        nudged = [self._nudged(random, patch_view) for _ in range(looks - 1)]
        fine_paintings = self._share(number, np.clip(2 * self.count, *_FINE_PAINTINGS))
        patch_paintings = self._share(number, np.clip(self.count, *_PATCH_PAINTINGS))
        return ViewSample(
            self._good_cells(random, fine_view, exposure, looks),
            [cells for _ in range(fine_paintings) for cells in self._painted_cells(random, fine_view, exposure)],
            [self._grid(look, exposure) for look in (patch_view, *nudged)],
            [self._painted_grid(random, patch_view, exposure) for _ in range(patch_paintings)],
            cell_tones(view.pixels, exposure, self.tone_cells),
            fingerprint(view.pixels),
        )

    def _share(self, number: int, total: int) -> int:
        """Return a view's share of a total that is spread evenly over all views."""
        return int((number + 1) * total // self.count - number * total // self.count)

    def _grid(self, resized: Image, exposure: float) -> PatchGrid:
        grid = patch_grid(self.foundation, resized, exposure, self.fine.region)
        features, shapes = grid.features.astype(np.float16), grid.of_shapes.features.astype(np.float16)
        return grid._replace(features=features, whole=grid.whole.copy(), shapes=shapes)

    def _good_cells(self, random: Generator, resized: Image, exposure: float, looks: int) -> Array:
        # A large view has enough cells as it is, and needs no copies.
        kept_share = _FINE_CELLS / self.count / (resized.shape[0] * resized.shape[1] / CELL**2)
        nudged = (self._nudged(random, resized) for _ in range(int(np.clip(kept_share, 1, looks)) - 1))
        tiles = (tile for look in (resized, *nudged) for tile in self.fine.tiles(look, exposure))
        return np.vstack([_telling(random, tile.features, int(kept_share * tile.watched.size) + 1) for tile in tiles])

    def _painted_cells(self, random: Generator, resized: Image, exposure: float) -> Iterator[PaintedCells]:
        top, left = (random.integers(max(side - _CROP_SIDE, 0) // GRID + 1) * GRID for side in resized.shape[:2])
        painted, defects = with_synthetic_defects(random, resized[top:, left:][:_CROP_SIDE, :_CROP_SIDE], exposure)
        features = self.fine.cells(painted, exposure)
        for defect in defects:
            cells = random.choice(features[_cells_showing(defect, CELL)], CELLS_OF_DEFECT)
            yield PaintedCells(defect.kind, defect.contrast, cells.astype(np.float16))

    def _painted_grid(self, random: Generator, resized: Image, exposure: float) -> PaintedGrid:
        painted, defects = with_synthetic_defects(random, resized, exposure)
        grid = self._grid(painted, exposure)
        showing = (np.flatnonzero(_cells_showing(defect, PATCH)[grid.watched]) for defect in defects)
        return PaintedGrid(grid, [random.choice(patches, CELLS_OF_DEFECT) for patches in showing if len(patches)])

    def _nudged(self, random: Generator, resized: Image) -> Image:
        """Return a view as it would be had the part lain a little differently."""
        size = np.array(resized.shape[1::-1])
        turn, scale = random.uniform(-self.max_turn, self.max_turn), random.uniform(0.98, 1.03)
        matrix = cv2.getRotationMatrix2D((size - 1) / 2, turn, scale)
        matrix[:, 2] += random.uniform(-1, 1, 2) * size / 60
        return cv2.warpAffine(resized, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _cells_showing(defect: SyntheticDefect, side: int) -> Array:
    """Return the cells that a defect half covers or, if it is small, those that hold most of it."""
    covered = defect.pixels.reshape(len(defect.pixels) // side, side, -1, side).mean((1, 3))
    return covered >= min(0.5, 0.6 * covered.max())


def _telling(random: Generator, features: Array, count: int) -> Array:
    """Return `count` cells: half of them the most unusual, which are dust and rare detail, and the rest by lot."""
    if len(features) > count:
        some = features[:: max(1, len(features) // 500)]
        apart = (features - some.mean(0)) / (some.std(0) + 0.1 * some.std() + np.float32(1e-6))
        lots = random.random(len(features))
        lots[np.einsum("ij,ij->i", apart, apart).argsort()[::-1][: count // 2]] = -1
        features = features[lots.argsort()[:count]]
    return features.astype(np.float16)
