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

_THRESHOLDS = np.linspace(0.2, 0.8, 61)
"""The thresholds that are tried. A few held-out parts cannot justify a more extreme one."""
_RESAMPLINGS = 200
"""Draws of the Bayesian bootstrap."""
_UNTESTED_THRESHOLD = 0.3
"""For a model with no defective part to test on. It is low, because an escape is the worse fault."""
_SOFTNESS_OF_ONE = 0.4
_SOFTNESS_RANGE = 0.02, 0.08
"""In scores: each is blurred by the first over the root of the number of defects, within this range."""
_FALSE_REJECT_WEIGHT = 0.5
"""What a false reject costs, beside 1 for an escape."""
_PULL_TO_HALF = 0.4
"""Merit lost for each squared score away from 0.5. The peak is flat, and calibrated scores have their best F there."""
_EPSILON = 1e-9
"""Guards against dividing by zero, and against a product that rounding leaves just short of a whole number."""
_JUST_ABOVE = 1e-6
"""Added to a score, this gives a threshold that it does not reach."""


def _soft_count(scores: Sequence[float] | Array, softness: float) -> Array:
    """Return for each threshold how many scores reach it, each counted softly so that no single one decides."""
    return (1 / (1 + np.exp((_THRESHOLDS[:, None] - np.asarray(scores)) / softness))).sum(1)


def _tallies(sample: Sample, found: Defects, softness: float) -> list[Array]:
    """Return one image's share, at each threshold, in the counts that `choose_threshold` unpacks."""
    boxes = found if sample.fully_labelled else Defects()
    hits = _soft_count(boxes.scores[match_defects(boxes, sample.defects) != UNMATCHED], softness)
    found_and_true = _soft_count(boxes.scores, softness) + len(sample.defects)
    rejected = _soft_count([found.scores.max(initial=0)], softness)
    good = np.full(len(_THRESHOLDS), sample.status == "good")
    return [hits, found_and_true, np.where(good, 0, rejected), ~good, np.where(good, rejected, 0), good]


def choose_threshold(samples: Sequence[Sample], candidates: Sequence[Defects]) -> float:
    """Return the threshold with the best box F, less the escape rate, less half the false-reject rate.

    It is the mean of the best over resamplings of the physical parts, so that no single part decides. The fewer the
    defects, the more each score is blurred, so that it falls in the middle of a gap.
    """
    defects = sum(len(sample.defects) for sample in samples)
    softness = float(np.clip(_SOFTNESS_OF_ONE / np.sqrt(max(defects, 1)), *_SOFTNESS_RANGE))
    tallies = [_tallies(sample, found, softness) for sample, found in zip(samples, candidates, strict=True)]
    parts = np.unique([sample.group or str(sample.image) for sample in samples], return_inverse=True)[1]
    weights = np.random.default_rng(0).exponential(size=(_RESAMPLINGS, parts.max() + 1))[:, parts]
    hits, found_and_true, caught, bad, false_rejects, good = np.tensordot(weights, tallies, 1).swapaxes(0, 1)
    f_score = 2 * hits / (found_and_true + _EPSILON)
    merit = f_score + caught / (bad + _EPSILON) - _FALSE_REJECT_WEIGHT * false_rejects / (good + _EPSILON)
    merit -= _PULL_TO_HALF * (_THRESHOLDS - 0.5) ** 2
    return round(float(_THRESHOLDS[merit.argmax(1)].mean()), 2)


@dataclass(frozen=True)
class ThresholdTarget:
    """What a threshold is to achieve: at most a rate of escapes, or of false rejects, or else the best balance.

    If k of n held-out parts lie beyond a threshold, a new part is expected to with a chance of (k + 1) / (n + 1).
    `fixed` takes the place of the best balance. Raises FlawlineError for two rates, or one not between 0 and 1.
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
        """Whether a rate was asked for."""
        return self.escapes is not None or self.false_rejects is not None

    @property
    def _rate(self) -> float:
        return self.escapes or self.false_rejects or 0.0

    @property
    def _status(self) -> str:
        return "defective" if self.escapes else "good"

    def check(self, held_out: Sequence[Sample]) -> None:
        """Raise FlawlineError if there are too few physical parts to support the rate."""
        parts = len({sample.group or sample.image for sample in held_out if sample.status == self._status})
        if self.is_a_rate and parts < (needed := math.ceil(1 / self._rate - 1 - _EPSILON)):
            cause = f"needs {needed} held-out {self._status} parts, and there are {parts}"
            raise FlawlineError(
                f"a rate of {self._rate:g}", cause, "Ask for a higher rate, or put more parts in a val split"
            )

    def threshold(self, samples: Sequence[Sample], candidates: Sequence[Defects]) -> float:
        """Return the threshold for held-out samples and the candidates found in each. Raises as `check` does."""
        tested = any(sample.status == "defective" for sample in samples)
        balanced = self.fixed or (choose_threshold(samples, candidates) if tested else _UNTESTED_THRESHOLD)
        if not self.is_a_rate:
            return balanced
        self.check(samples)
        pairs = zip(samples, candidates, strict=True)
        scores = sorted(float(found.scores.max(initial=0)) for sample, found in pairs if sample.status == self._status)
        allowed = int(self._rate * (len(scores) + 1) + _EPSILON) - 1
        if self.escapes:
            # An escape is the worse fault, so the threshold never rises above the balanced one to use up the allowance.
            return min(scores[allowed], balanced)
        return min(scores[-1 - allowed] + _JUST_ABOVE, 1.0)
