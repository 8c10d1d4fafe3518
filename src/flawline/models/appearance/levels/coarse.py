"""What models of format 1 have in place of the patch level: PatchCore on two ImageNet backbones, at 256x256."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.modelfile.runtime import Graph
from flawline.models.appearance.levels.fine import FineFeatures
from flawline.models.appearance.levels.maps import PATCH, UNWATCHED, WHOLE, log_distance, smoothed, watched_cells
from flawline.models.appearance.memory import MemoryBank

_SIDE = 256
"""Pixels."""
_SMOOTHING = 0.85
"""Patches."""


@dataclass(frozen=True)
class CoarseLevel:
    """Gives the maps PATCH and WHOLE, as log distances from two memory banks."""

    fine: FineFeatures
    backbones: Graph
    nearest: Graph
    memory: MemoryBank
    whole: MemoryBank

    def arrays(self) -> dict[str, Array]:
        """Return the members of a model file."""
        return self.memory.arrays("coarse") | self.whole.arrays("whole")

    def maps(self, view: Image, exposure: float) -> list[Array]:
        """Return both maps of a view."""
        watched, patches, whole = self._features(view, exposure)
        distances = np.zeros(watched.shape, np.float32)
        distances[watched] = self.memory.distances(self.nearest, patches)
        patch_map = np.where(watched, log_distance(smoothed(distances, watched, _SMOOTHING)), UNWATCHED)
        return [patch_map, log_distance(self.whole.distances(self.nearest, whole))]

    def with_added(self, view: Image, exposure: float, usual: Sequence[float]) -> CoarseLevel:
        """Return the level with a good view's features remembered wherever they exceed the `usual` peaks."""
        _, patches, whole = self._features(view, exposure)
        memory = self.memory.with_added(patches, self.memory.distances(self.nearest, patches), np.exp(usual[PATCH]))
        wholes = self.whole.with_added(whole, self.whole.distances(self.nearest, whole), np.exp(usual[WHOLE]))
        return replace(self, memory=memory, whole=wholes)

    def _features(self, view: Image, exposure: float) -> tuple[Array, Array, Array]:
        """Return which patches are watched, their features, and the mean and spread of the deepest features."""
        small = cv2.resize(self.fine.resized(view), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        patches, deepest = self.backbones({"image": self.fine.batch(small, exposure)})
        watched = watched_cells(self.fine.region, patches.shape[:2])
        deepest = deepest[watched_cells(self.fine.region, deepest.shape[:2])]
        return watched, patches[watched], np.concatenate([deepest.mean(0), deepest.std(0)])[None]
