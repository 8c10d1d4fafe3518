"""The appearance method's limits, from the maps of good views that were left out, and of synthetic defects."""

from collections.abc import Sequence

import numpy as np

from flawline.core.types import Array
from flawline.evaluation.outliers import odd_one
from flawline.models.appearance.fusion import BASE, Limits
from flawline.models.appearance.levels.maps import KINDS, PATCH

LEAST_PARTS = 3
FALSE_REJECT_RATES = np.array([0.04, 0.03, 0.02])
"""The rates that the limit may be set for. A lower one is taken only if it costs next to no synthetic defects."""
_LEFT_OUT_EXCESS = 0.25
"""Spreads. A part left out is judged by one network and a smaller memory, and scores this much higher than a new part
will. On development sets it was mostly 0.2 to 0.7, and nothing where the first images were much alike."""
_LEAST_LIMIT = BASE + 1.25
"""A few parts that happen to be very alike do not bring the limit nearer than this."""
_ODD = 4.0
"""A view with this many times the usual strength may be of a bad part. Rare good ones among a dozen reach nearly 3."""
_MANY_VIEWS = 40


def units_of(maps: Sequence[Sequence[Array]], share: float = 0.9) -> Limits:
    """Return a limit of one, with each level's spread reaching from its median peak to this quantile.

    A few views that happen to be alike say little about the spread, and a discriminator meets surprises in new good
    parts until it has seen many. So each spread has a floor, in logits or in log distance.
    """
    peaks = np.array([[values.max() for values in levels] for levels in maps], float)
    usual, high = np.quantile(peaks, (0.5, share), axis=0)
    floors = [*[1 + 10 / len(maps)] * KINDS, 2.5 + 8 / len(maps), 0.1, 0.2]
    return Limits(usual=tuple(usual.tolist()), spreads=tuple(np.maximum(high - usual, floors).tolist()))


def strengths_of(limits: Limits, maps: Sequence[Sequence[Array]]) -> Array:
    """Return each view's peak strength."""
    return np.array([limits.strength_map(levels).max() for levels in maps], float)


def odd_ones(maps: Sequence[Sequence[Array]]) -> list[int]:
    """Return the few views that stand far out from the others, and may be of bad parts."""
    strengths = strengths_of(units_of(maps, 0.9 if len(maps) >= _MANY_VIEWS else 0.7), maps)
    remaining, odd = np.arange(len(maps)), list[int]()
    while len(odd) < 2 + len(maps) // 50 and len(remaining) > LEAST_PARTS:
        if (worst := odd_one(strengths[remaining], 0, _ODD)) is None:
            break
        odd.append(int(remaining[worst]))
        remaining = np.delete(remaining, worst)
    return odd


def gumbel_limits(peaks: Array, rates: Array) -> Array:
    """Return the peaks that these shares of good parts would exceed.

    A peak is the largest of many small differences, so peaks follow Gumbel's law. It is fitted by L-moments (Hosking,
    1990), which one stray part moves far less than it would the standard deviation.

    >>> gumbel_limits(np.random.default_rng(0).gumbel(3, 1, 100_000), np.array([0.01])).round(1).tolist()
    [7.6]
    """
    ranked = np.sort(peaks)
    scale = np.mean(np.linspace(-1, 1, len(ranked)) * ranked) / np.log(2)
    return ranked.mean() - scale * (np.euler_gamma + np.log(-np.log1p(-rates)))


def learn_limits(maps: Sequence[Sequence[Array]], synthetic: Array) -> tuple[Limits, float]:
    """Return the limits, and the rate of false rejects that they are set for.

    `synthetic` holds the patch level's peak on each synthetic defect. The limit makes the fewest mistakes in all.
    """
    units = units_of(maps)
    expected = strengths_of(units, maps) - _LEFT_OUT_EXCESS
    limits = np.maximum(gumbel_limits(expected, FALSE_REJECT_RATES), _LEAST_LIMIT)
    defects = BASE + (synthetic - units.usual[PATCH]) / units.spreads[PATCH]
    escapes = (defects[:, None] < limits).mean(0)
    best = int(np.argmin(FALSE_REJECT_RATES + escapes))
    return units.model_copy(update={"limit": float(limits[best])}), float(FALSE_REJECT_RATES[best])
