"""Figures from counts and scores."""

import math

import numpy as np

from flawline.core.types import Array

_Z_95 = 1.959964
"""The standard deviations on each side that hold 95% of a normal distribution."""


def average_precision(scores: Array, hits: Array, truths: int) -> float:
    """Return the all-point area under the precision envelope, for predictions' scores and whether each is right.

    `truths` is the number of true boxes, above 0.

    >>> average_precision(np.array([0.9, 0.8]), np.array([False, True]), truths=2)
    0.25
    """
    return float(_precision_at_hits(scores, hits).sum() / truths)


def coco_average_precision(scores: Array, hits: Array, truths: int) -> float:
    """Return the same as COCO reckons it: the envelope's mean at 101 recalls from 0 to 1.

    >>> round(coco_average_precision(np.array([0.9, 0.8]), np.array([False, True]), truths=2), 4)
    0.2525
    """
    precisions = _precision_at_hits(scores, hits)
    recalls = np.arange(1, len(precisions) + 1) / truths
    return float(np.append(precisions, 0)[np.searchsorted(recalls, np.linspace(0, 1, 101))].mean())


def _precision_at_hits(scores: Array, hits: Array) -> Array:
    """Return the precision envelope at each right prediction, from the strongest down."""
    hits = hits[np.argsort(-scores, kind="stable")]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1][hits]


def wilson_interval(count: float, total: int, z: float = _Z_95) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a rate, which stays honest at 0 of n.

    >>> [round(limit, 3) for limit in wilson_interval(0, 100)]
    [0.0, 0.037]
    """
    centre = (count + z * z / 2) / (total + z * z)
    half = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def auroc(good: Array, bad: Array) -> float:
    """Return the chance that a bad part scores higher than a good one; ties count half.

    >>> auroc(good=np.array([0.1, 0.5]), bad=np.array([0.4, 0.8]))
    0.75
    """
    ranked = np.sort(good)
    below = np.searchsorted(ranked, bad, "left") + np.searchsorted(ranked, bad, "right")
    return float(below.mean() / 2 / len(good))
