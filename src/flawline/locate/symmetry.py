"""Choosing among the turns in which a round or symmetric part looks alike."""

import numpy as np

from flawline.core.types import Array

_TIE = 0.1
"""Turns that meet the distinguishing edges within this share of the best are as good as it."""
_ROUND_GAP_PX, _ROUND_SHARE = 3.0, 0.75
"""A part is round if symmetries lie closer than this on the symmetry level, along this share of its rim."""
_MIN_FEATURE_SCORE = 0.4
"""A round part has a turn only if that meets this share more of its distinguishing edges than most turns do."""
_MIN_GRIP = 0.15
"""Edges fix a turn if their normals point past the middle by this sine on average. A ring's own edges do not."""
_MAX_TIED_SHARE = 0.1
"""Without that grip, as on an eccentric bore, edges fix a turn only if no more than this share of all turns tie."""


def is_round(symmetries: Array, edges: Array) -> bool:
    """Return whether a part fits on itself at any turn, given its symmetries and its edges on the symmetry level."""
    gaps = np.diff([0, *np.sort(symmetries[:, 2]), 2 * np.pi])
    radius = np.hypot(edges[:, 0], edges[:, 1]).max()
    return bool(gaps[gaps * radius < _ROUND_GAP_PX].sum() > _ROUND_SHARE * 2 * np.pi)


def _tied(scores: Array) -> Array:
    return scores >= scores.max() - _TIE


def least_turned(turns: Array, scores: Array) -> int:
    """Return the index of the turn nearest 0, in radians, of those that score about as well as the best.

    >>> least_turned(np.radians([100, 190, 280, 370]), np.array([1, 0.2, 0.98, 0.2]))
    2
    """
    return int(np.argmax(np.where(_tied(scores), np.cos(turns), -np.inf)))


def shows_its_turn(scores: Array, distinguishing_edges: Array) -> bool:
    """Return whether a round part shows a feature, such as a keyway, from the scores of all its turns.

    Dust on the taught part is not met at any turn. A highlight along the rim is met at very many.
    """
    if scores.max() - np.median(scores) < _MIN_FEATURE_SCORE:
        return False
    x, y, nx, ny, _ = distinguishing_edges.T
    grip = np.mean(np.abs(x * ny - y * nx) / np.maximum(np.hypot(x, y), 1))
    return bool(grip >= _MIN_GRIP or np.mean(_tied(scores)) <= _MAX_TIED_SHARE)
