"""The appearance method's limits, from the (N, levels) peaks of good images that were left out."""

import numpy as np

from flawline.core.progress import Progress
from flawline.core.types import Array
from flawline.evaluation.outliers import limit_of, odd_one
from flawline.models.appearance.evidence import Limits
from flawline.models.appearance.features import COARSE, KINDS

LEAST_PARTS = 3
_FALSE_REJECTS = 0.03
_MANY_PARTS = 40
_FEW_FALSE_REJECTS = 0.1
"""A part left out of a few looks much stranger to the rest than a new one will to all, so this overstates the rate."""
_LEAST_LIMIT = 5.5
"""A few parts that happen to be very alike do not bring the limit nearer than this."""


def _units(peaks: Array, share: float) -> Limits:
    """Return limits of one, with each level's spread reaching from its median to this quantile.

    A critic meets surprises in new good parts until it has seen many. Coarse distances count for more where good
    patches lie near remembered ones, as on an object, than on a random surface.
    """
    usual, high = np.quantile(peaks, (0.5, share), axis=0)
    spreads = np.maximum(high - usual, [*[1 + 25 / len(peaks)] * KINDS, 0.1, 0.2])
    spreads[COARSE] *= np.clip(np.exp(usual[COARSE]), 0.7, 1.6)
    return Limits(usual=tuple(usual.tolist()), spreads=tuple(spreads.tolist()))


def odd_ones(peaks: Array) -> list[int]:
    worst = _units(peaks, 0.9 if len(peaks) >= _MANY_PARTS else 0.7).strengths(peaks)
    left, odd = np.arange(len(worst)), list[int]()
    while (
        len(odd) < 2 + len(worst) // 50
        and len(left) > LEAST_PARTS
        and (found := odd_one(worst[left], 0, 2.5)) is not None
    ):
        odd.append(int(left[found]))
        left = np.delete(left, found)
    return odd


def limits_for(peaks: Array, parts: int) -> Limits:
    """Return limits that few good images exceed."""
    units = _units(peaks, 0.9)
    worst = units.strengths(peaks)
    if parts >= _MANY_PARTS:
        return units.model_copy(update={"limit": 1.01 * float(np.quantile(worst, 1 - _FALSE_REJECTS, method="higher"))})
    return units.model_copy(update={"limit": max(limit_of(worst, _FEW_FALSE_REJECTS), _LEAST_LIMIT)})


def lowering(good: Array, bad: Array, progress: Progress) -> float:
    """Return the factor that makes the limit reject every known bad part, with as much room as the good ones leave."""
    factor = min(
        1.0,
        max(
            (good.max() + bad.min()) / 2 if good.max() < bad.min() else 0,
            0.97 * bad.min() * (good.max() >= bad.min()),
            1e-3,
        ),
    )
    caught = f"{(bad >= 1).sum()} of the {len(bad)} known bad parts exceed the good parts' limit"
    progress.say(
        f"{caught}." if factor == 1 else f"{caught}; it is lowered by {1 - factor:.0%} to reject them all with room."
    )
    return float(factor)
