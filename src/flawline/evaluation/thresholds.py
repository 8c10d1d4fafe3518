"""Choosing a detector's threshold from held-out parts."""

from collections.abc import Sequence

import numpy as np

from flawline.core.defects import Defects
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.evaluation.matching import UNMATCHED, match_defects

_GRID = np.linspace(0.1, 0.9, 81)


def _passing(scores: Sequence[float] | Array, softness: float) -> Array:
    """Return for each threshold how many scores reach it, each counted softly so that no single one decides."""
    return (1 / (1 + np.exp((_GRID[:, None] - np.asarray(scores)) / softness))).sum(1)


def choose_threshold(samples: Sequence[Sample], candidates: Sequence[Defects]) -> float:
    """Return the threshold with the best box F, less the escape rate, less half the false-reject rate.

    The fewer the defects, the more each score is blurred, so that the threshold falls in the middle of a gap.
    """
    pairs = list(zip(samples, candidates, strict=True))
    boxed = [(sample.defects, found) for sample, found in pairs if sample.fully_labelled]
    truths = sum(len(truth) for truth, _ in boxed)
    softness = float(np.clip(0.4 / np.sqrt(max(truths, 1)), 0.02, 0.08))
    scores = [score for _, found in boxed for score in found.scores]
    hits = [score for truth, found in boxed for score in found.scores[match_defects(found, truth) != UNMATCHED]]
    merit = 2 * _passing(hits, softness) / (_passing(scores, softness) + max(truths, 1))
    for status, weight in (("defective", 1.0), ("good", -0.5)):
        if strongest := [found.scores.max(initial=0) for sample, found in pairs if sample.status == status]:
            merit += weight * _passing(strongest, softness) / len(strongest)
    return round(float(_GRID[merit.argmax()]), 2)
