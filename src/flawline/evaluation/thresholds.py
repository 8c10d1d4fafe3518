"""Choosing a detector's threshold from held-out parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.evaluation.matching import UNMATCHED, match_defects

_GRID = np.linspace(0.2, 0.8, 61)
_RESAMPLINGS = 200
_UNTESTED = 0.3


def _passing(scores: Sequence[float] | Array, softness: float) -> Array:
    """Return for each threshold how many scores reach it, each counted softly so that no single one decides."""
    return (1 / (1 + np.exp((_GRID[:, None] - np.asarray(scores)) / softness))).sum(1)


def choose_threshold(samples: Sequence[Sample], candidates: Sequence[Defects]) -> float:
    """Return the threshold with the best box F, less the escape rate, less half the false-reject rate.

    It is the mean of the best over resamplings of the physical parts, so that no single part decides. The fewer the
    defects, the more each score is blurred, so that it falls in the middle of a gap.
    """
    softness = float(np.clip(0.4 / np.sqrt(max(sum(len(s.defects) for s in samples), 1)), 0.02, 0.08))
    rows = []
    for sample, found in zip(samples, candidates, strict=True):
        boxes = found if sample.fully_labelled else Defects()
        hits = _passing(boxes.scores[match_defects(boxes, sample.defects) != UNMATCHED], softness)
        rejected, good = _passing([found.scores.max(initial=0)], softness), np.full(len(_GRID), sample.status == "good")
        rows.append(
            [
                hits,
                _passing(boxes.scores, softness) + len(sample.defects),
                rejected * ~good,
                ~good,
                rejected * good,
                good,
            ]
        )
    parts = np.unique([sample.group or str(sample.image) for sample in samples], return_inverse=True)[1]
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLINGS, parts.max() + 1))[:, parts]
    hits, boxed, caught, bad, refused, good = np.tensordot(weights, rows, 1).swapaxes(0, 1)
    merit = 2 * hits / (boxed + 1e-9) + caught / (bad + 1e-9) - 0.5 * refused / (good + 1e-9)
    # The merit is flat around its peak, where noise would decide. Calibrated scores have their best F near one half.
    merit -= 0.4 * (_GRID - 0.5) ** 2
    return round(float(_GRID[merit.argmax(1)].mean()), 2)


@dataclass(frozen=True)
class Aim:
    """What a threshold is to achieve: at most a rate of escapes, or of false rejects, or else the best balance.

    If k of n held-out parts lie beyond a threshold, a new part is expected to with a chance of (k + 1) / (n + 1).
    """

    escapes: float | None = None
    false_rejects: float | None = None
    fixed: float | None = None

    def __post_init__(self) -> None:
        if self.escapes is not None and self.false_rejects is not None:
            raise FlawlineError("the threshold", "cannot be set for two rates", "Ask for escapes or for false rejects")
        if self.is_a_rate and not 0 < self._rate < 1:
            raise FlawlineError(f"the rate {self._rate}", "is not between 0 and 1", "Give 0.02 for 2%")

    @property
    def is_a_rate(self) -> bool:
        return self.escapes is not None or self.false_rejects is not None

    @property
    def _rate(self) -> float:
        return self.escapes or self.false_rejects or 0.0

    @property
    def _status(self) -> str:
        return "defective" if self.escapes else "good"

    def check(self, held_out: Sequence[Sample]) -> None:
        """Raise if there are too few physical parts to support the rate."""
        parts = len({sample.group or sample.image for sample in held_out if sample.status == self._status})
        if self.is_a_rate and parts < (needed := math.ceil(1 / self._rate - 1 - 1e-9)):
            cause = f"needs {needed} held-out {self._status} parts, and there are {parts}"
            raise FlawlineError(
                f"a rate of {self._rate:g}", cause, "Ask for a higher rate, or put more parts in a val split"
            )

    def threshold(self, samples: Sequence[Sample], candidates: Sequence[Defects]) -> float:
        tested = any(sample.status == "defective" for sample in samples)
        balanced = self.fixed or (choose_threshold(samples, candidates) if tested else _UNTESTED)
        if not self.is_a_rate:
            return balanced
        self.check(samples)
        pairs = zip(samples, candidates, strict=True)
        scores = sorted(float(found.scores.max(initial=0)) for sample, found in pairs if sample.status == self._status)
        allowed = int(self._rate * (len(scores) + 1) + 1e-9) - 1
        # An escape is the worse fault, so the threshold is never raised above the balanced one to use up its allowance.
        return min(scores[allowed], balanced) if self.escapes else min(scores[-1 - allowed] + 1e-6, 1.0)
