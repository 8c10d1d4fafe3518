"""From features to evidence of a defect: a map for each level, and one figure of them all.

The critic is a few small networks that have learned to tell this product's good cells from made-up defects. They know
its dust and grain, which plain distances take for defects. The memories catch what nobody thought to make up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.modelfile.runtime import Graph
from flawline.models.appearance.features import CELL, COARSE, KINDS, LEVELS, WHOLE, FeatureExtractor, Patches
from flawline.models.appearance.memory import Memory

NOTHING = -100.0
"""The evidence in a cell that is not watched."""
_SMOOTHING = (2.0, 0.7, 0.7, 0.85)
"""By level, in its own cells."""
_LIKE_EXCUSED = 0.5
_LEAST_WHOLE = -1.0
"""However usual the whole looks, it takes no more than this from the evidence of one place."""
_BASE = 3.0
"""Added to all evidence, so that the usual good part has a strength well above nothing."""


class Limits(Settings):
    usual: tuple[float, ...] = Field(min_length=LEVELS, max_length=LEVELS)
    """Each level's usual peak in a good image that was left out."""
    spreads: tuple[PositiveFloat, ...] = Field(min_length=LEVELS, max_length=LEVELS)
    limit: PositiveFloat = 1.0

    def in_spreads(self, level: int, values: Array) -> Array:
        return (values - self.usual[level]) / self.spreads[level]

    def strengths(self, peaks: Array) -> Array:
        """Return how many times the limit (N, levels) peaks are: the worst place and the whole add up."""
        own = (peaks - self.usual) / self.spreads
        return np.maximum(self.raised(own[:, :WHOLE].max(1) + np.maximum(own[:, WHOLE], _LEAST_WHOLE)), 1e-3)

    def sharpened(self, sensitivity: float) -> Limits:
        """Return limits that lie this many times nearer to the usual good part."""
        return self.model_copy(update={"limit": _BASE + (self.limit - _BASE) / sensitivity})

    def raised(self, evidence: Array) -> Array:
        return np.maximum(evidence + _BASE, 0) / self.limit


def _smoothed(values: Array, where: Array, level: int) -> Array:
    sums, shares = (cv2.GaussianBlur(own, (0, 0), _SMOOTHING[level]) for own in (values * where, np.float32(where)))
    return np.where(where, sums / np.maximum(shares, 1e-9), NOTHING).astype(np.float32)


@dataclass(frozen=True)
class Knowledge:
    """What a model knows of good parts. `excused` holds the cells that were added after the critic had learned."""

    eyes: FeatureExtractor
    critic: Graph
    coarse: Memory
    whole: Memory
    excused: Memory

    def logits(self, features: Array, networks: slice = slice(None)) -> Array:
        """Return the (N, kinds) mean verdicts of the critic's `networks`."""
        return self.critic({"features": features})[0][networks].mean(0)

    def fine_maps(
        self, fitted: Image, tiles: Iterable[Patches], usual: Sequence[float], networks: slice = slice(None)
    ) -> list[Array]:
        shape = fitted.shape[0] // CELL, fitted.shape[1] // CELL
        maps, watched, calm = np.zeros((*shape, KINDS), np.float32), np.zeros(shape, bool), np.array(usual[:KINDS])
        for cells, where, features in tiles:
            logits = self.logits(features, networks)
            if len(self.excused.patches) and len(suspects := np.flatnonzero((logits > calm).any(1))):
                known = suspects[self.is_excused(features[suspects])]
                logits[known] = np.minimum(logits[known], calm)
            maps[cells][where], watched[cells] = logits, where
        return [_smoothed(maps[..., level], watched, level) for level in range(KINDS)]

    def is_excused(self, features: Array) -> Array:
        """Return which cells are much nearer to an excused one than to the mean good cell."""
        reach = _LIKE_EXCUSED * np.linalg.norm((features - self.excused.centre) * self.excused.axes.diagonal(), axis=1)
        return self.eyes.distances(self.excused, features) < reach

    def coarse_map(self, patches: Patches) -> Array:
        distances = np.zeros(patches.where.shape, np.float32)
        distances[patches.where] = self.eyes.distances(self.coarse, patches.features)
        return np.where(patches.where, _logarithm(_smoothed(distances, patches.where, COARSE)), NOTHING)

    def whole_map(self, features: Array) -> Array:
        return _logarithm(self.eyes.distances(self.whole, features))

    def maps(self, working: Image, exposure: float, usual: Sequence[float]) -> list[Array]:
        """Return the evidence on every level."""
        fitted = self.eyes.fitted(working)

        def near() -> list[Array]:
            return self.fine_maps(fitted, self.eyes.fine(fitted, exposure), usual)

        def far() -> list[Array]:
            patches, whole = self.eyes.coarse(fitted, exposure)
            return [self.coarse_map(patches), self.whole_map(whole)]

        return [own for maps in self.eyes.each(lambda look: look(), (near, far)) for own in maps]


def _logarithm(distances: Array) -> Array:
    return np.log(np.maximum(distances, np.float32(1e-2)))


def strength_map(maps: Sequence[Array], limits: Limits) -> Array:
    """Return on the fine cells how many times the limit each place is; its peak is the image's own strength.

    Levels agree better on where a defect is than any one alone, so the map has the shape of their mean,
    raised to the highest of them around it.
    """
    (total,) = limits.strengths(np.array([[own.max() for own in maps]]))
    size = maps[0].shape[::-1]
    raised = [limits.raised(limits.in_spreads(level, maps[level])).astype(np.float32) for level in range(WHOLE)]
    raised[COARSE] = cv2.resize(raised[COARSE], size, interpolation=cv2.INTER_LINEAR) * (maps[0] > NOTHING)
    mean, highest = np.mean(raised, 0) + np.float32(1e-6), np.max(raised, 0) + np.float32(1e-6)
    around = np.ones((max(3, min(max(size) // 8, 25)) | 1,) * 2, np.uint8)
    strength = mean * cv2.dilate(highest, around) / cv2.dilate(mean, around)
    # What the whole adds goes to the worst places, or an odd whole would make a defect of every cell.
    peak = strength.max()
    return strength * (total / peak) if total < peak else strength + (total - peak) * (strength / peak) ** 6
