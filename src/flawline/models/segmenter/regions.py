"""From a map of patches' logits to the regions that may be defects."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array

_BELOW_PEAK = 3.0
_FLOORS = -3.0, 0.0
"""Logits. A region reaches so far below its peak, within this range: a faint broad defect holds together, and a
plain small one sheds its halo."""
_NEAR_MISS_LOGIT = -3.0
"""A lone peak above this is kept, so that a stored result can be judged again under a lower threshold."""
_NEAR_MISSES = 3
"""No more of them are kept, since each takes time to outline."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Region(NamedTuple):
    """Connected patches."""

    patches: Array
    """(rows, columns) bool."""
    logit: float
    """That of its strongest patch."""

    @property
    def cells(self) -> Array:
        """Its half-open x0, y0, x1, y1 box, in patches."""
        x, y, width, height = cv2.boundingRect(self.patches.view(np.uint8))
        return np.array([x, y, x + width, y + height])

    def box(self, shape: tuple[int, ...]) -> Array:
        """Return its box in an image of this height and width."""
        return self.cells * np.tile(np.divide(shape[1::-1], self.patches.shape[::-1]), 2)

    def joined(self, others: Array | bool) -> Region:
        """Return the region with those of the `others`, a boolean map, that are connected to it."""
        numbers = cv2.connectedComponents((self.patches | others).view(np.uint8))[1]
        return Region(numbers == numbers[self.patches][0], self.logit)

    def grown(self) -> Region:
        """Return the region with the patches that touch it."""
        return Region(cv2.dilate(self.patches.view(np.uint8), _NEIGHBOURS).view(bool), self.logit)


def regions_of(logits: Array, least_score: float, boost: Array | float = 0) -> list[Region]:
    """Return the regions of a finite float32 map: the strongest, all that reach `least_score`, and near misses.

    `boost` is added to the logits for the regions' strengths, and leaves their extents alone.
    """
    strengths = logits + boost
    peaks = np.argwhere(strengths >= cv2.dilate(strengths, _NEIGHBOURS))
    taken = np.zeros(logits.shape, bool)
    regions, near_misses = list[Region](), 0
    for row, column in peaks[np.argsort(-strengths[*peaks.T], kind="stable")].tolist():
        peak, height = float(strengths[row, column]), logits[row, column]
        if taken[row, column]:
            continue
        if peak < logit_of(least_score) and regions:
            near_misses += 1
            if peak < _NEAR_MISS_LOGIT or near_misses > _NEAR_MISSES:
                break
        floor = min(height, np.clip(height - _BELOW_PEAK, *_FLOORS))
        numbers = cv2.connectedComponents(((logits >= floor) & ~taken).view(np.uint8))[1]
        regions.append(Region(numbers == numbers[row, column], peak))
        taken |= regions[-1].grown().patches
    return regions


def sigmoid(logits: Array) -> Array:
    """Return the scores, from 0 to 1, of logits."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def logit_of(score: float) -> float:
    """Return the logit of a score from 0 to 1. It is finite at both ends.

    >>> logit_of(0.5), round(float(sigmoid(np.array(logit_of(0.2)))), 6)
    (0.0, 0.2)
    """
    return float(np.log((score + 1e-12) / (1 - score + 1e-12)))
