"""From the levels' maps to one map of strength, in which 1 is the limit."""

from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from flawline.core.settings import Settings
from flawline.core.types import Array
from flawline.models.appearance.levels.maps import KINDS, PATCH, PIXEL, UNWATCHED, WHOLE

BASE = 3.0
"""Spreads that are added to all evidence, so that the usual good part has a strength well above nothing."""
_SUPPORT_WEIGHT = 0.5
"""What a spread of the fine or the pixel level counts for, beside one of the patch level, up to `_PLAIN`."""
_PLAIN = 2.0
"""Spreads. Good parts seldom go beyond this, and from here each level can reject a part by itself."""
_PLAIN_WEIGHT = 1.25
"""What each spread beyond that counts for."""
_WHOLE_WEIGHT = 0.2
"""More helped on development data only where defects covered much of the part."""
_WHOLE_RANGE = -1.0, 4.0
"""Spreads. However usual the whole looks it excuses little, and however odd it does not make every place a defect."""
_FAINTEST = 1e-3
"""Spreads. No strength is zero, so that strengths can be divided by each other."""


class Limits(Settings):
    """How high each level's peak is on good parts that were left out, and the limit on all levels together."""

    usual: tuple[float, ...] = Field(min_length=PIXEL, max_length=PIXEL + 1)
    """The median peak. A model of format 1 has no pixel level."""
    spreads: tuple[PositiveFloat, ...] = Field(min_length=PIXEL, max_length=PIXEL + 1)
    """From the median to the 90th percentile."""
    limit: PositiveFloat = 1.0
    """In spreads, with `BASE` added."""

    def sharpened(self, sensitivity: float) -> Self:
        """Return limits that lie this many times nearer to the usual good part.

        >>> Limits(usual=(0,) * 6, spreads=(1,) * 6, limit=9).sharpened(2).limit
        6.0
        """
        return self.model_copy(update={"limit": BASE + (self.limit - BASE) / sensitivity})

    def strength_map(self, maps: Sequence[Array]) -> Array:
        """Return on the fine cells how many times the limit each place is, from a map for each level."""
        in_spreads = [
            (values - np.float32(usual)) / np.float32(spread)
            for values, usual, spread in zip(maps, self.usual, self.spreads, strict=True)
        ]
        watched = maps[0] > UNWATCHED
        if len(maps) == PIXEL:
            return self._strongest_level(in_spreads, watched)
        return self._strength(_sum_of_levels(in_spreads)) * watched

    def _strength(self, evidence: Array) -> Array:
        return np.maximum(evidence + np.float32(BASE), _FAINTEST) / np.float32(self.limit)

    def _strongest_level(self, in_spreads: Sequence[Array], watched: Array) -> Array:
        """Fuse as format 1 does: the strongest level's peak and the whole add up, in the shape of the levels' mean."""
        whole = np.maximum(in_spreads[WHOLE][0], _WHOLE_RANGE[0])
        total = self._strength(max(values.max() for values in in_spreads[:WHOLE]) + whole)
        strengths = [self._strength(values) for values in in_spreads[:WHOLE]]
        strengths[PATCH] = cv2.resize(strengths[PATCH], watched.shape[::-1]) * watched
        mean, highest = np.mean(strengths, 0), np.max(strengths, 0)
        around = np.ones((max(3, min(max(watched.shape) // 8, 25)) | 1,) * 2, np.uint8)
        strength = mean * cv2.dilate(highest, around) / cv2.dilate(mean, around)
        # What the whole adds goes to the worst places, or an odd whole would make a defect of every cell.
        peak = strength.max()
        return strength * (total / peak) if total < peak else strength + (total - peak) * (strength / peak) ** 6


def _support(spreads: Array) -> Array:
    """Return what a level adds to the patch level's evidence: never less than nothing, and much once it is plain."""
    return _SUPPORT_WEIGHT * np.clip(spreads, 0, _PLAIN) + _PLAIN_WEIGHT * np.maximum(spreads - _PLAIN, 0)


def _sum_of_levels(in_spreads: Sequence[Array]) -> Array:
    size = in_spreads[0].shape[::-1]
    fine = _support(np.max(in_spreads[:KINDS], 0))
    support = np.maximum(fine, _on_cells(_support(in_spreads[PIXEL]), size))
    # Where the patch level sees nothing at all, it must not talk a plain speck away.
    patches = np.maximum(_on_cells(np.maximum(in_spreads[PATCH], -BASE), size), np.minimum(support - BASE, 0))
    return patches + support + _WHOLE_WEIGHT * np.clip(in_spreads[WHOLE][0], *_WHOLE_RANGE)


def _on_cells(values: Array, size: tuple[int, ...]) -> Array:
    """Return a map at another size with its peak kept, which interpolation would wear down by where it falls."""
    resized = cv2.resize(values, size, interpolation=cv2.INTER_AREA if size[0] < values.shape[1] else cv2.INTER_LINEAR)
    low, high = resized.min(), resized.max()
    return low + (resized - low) * ((values.max() - low) / (high - low)) if high > low else resized
