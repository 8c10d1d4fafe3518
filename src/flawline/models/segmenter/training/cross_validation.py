"""Setting a segmenter's limits on maps from heads that have not seen the parts."""

from collections.abc import Sequence
from copy import replace
from typing import NamedTuple

import numpy as np

from flawline.core.decide import decide
from flawline.core.defects import Defects
from flawline.core.inspection import Inspection
from flawline.core.rules import Rules
from flawline.core.types import Array
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.models.segmenter.novelty import NoveltyLimit, with_anomalies
from flawline.models.segmenter.outlines import Outlining
from flawline.models.segmenter.training.examples import Example
from flawline.models.segmenter.training.good_parts import novelty_limit

_LEAST_SCORE = 0.5
"""All that reaches this score is a candidate here, and so are the few strongest below it."""


class Limits(NamedTuple):
    """The rules, the limit for anomalies if there are good parts, and the results that they give."""

    rules: Rules
    novelty: NoveltyLimit | None
    results: list[Inspection]


def cross_validate(
    examples: Sequence[Example], maps: Sequence[Array], outlining: Outlining, target: ThresholdTarget
) -> Limits:
    """Return the limits that meet the `target` on the blind heads' `maps`. Raises as `ThresholdTarget.check` does."""
    views = [example.view for example in examples]
    samples = [view.sample for view in views]

    def named_candidates(boosts: Sequence[Array | float]) -> list[Defects]:
        return [
            outlining.candidates(logits, boost, view.resized, view.frame.exposure, view.shape, _LEAST_SCORE)
            for view, logits, boost in zip(views, maps, boosts, strict=True)
        ]

    distances = [example.distances for example in examples if example.distances is not None]
    if not distances:
        named = named_candidates([0] * len(views))
        rules = Rules(min_score=target.threshold(samples, named))
        return Limits(rules, None, [decide(candidates, (), rules) for candidates in named])

    peaks = [values.max() for values, sample in zip(distances, samples, strict=True) if sample.status == "good"]
    named = named_candidates(list(map(novelty_limit(peaks, _LEAST_SCORE).boost, distances)))
    balanced = ThresholdTarget().threshold(samples, named)
    limit = novelty_limit(peaks, balanced)

    def all_candidates(threshold: float) -> list[Defects]:
        return [
            with_anomalies(found, limit.logits(values), view.shape, _LEAST_SCORE, threshold)
            for found, values, view in zip(named, distances, views, strict=True)
        ]

    # No anomaly is explained away at first, since the threshold that decides it is not yet known.
    rules = Rules(min_score=replace(target, fixed=balanced).threshold(samples, all_candidates(np.inf)))
    return Limits(rules, limit, [decide(candidates, (), rules) for candidates in all_candidates(rules.min_score)])
