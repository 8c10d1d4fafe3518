"""Figures from counts and scores."""

import math

import numpy as np

from flawline.core.types import Array


def average_precision(scores: Array, hits: Array, truths: int) -> float:
    """Return the all-point area under the precision envelope, for predictions' scores and whether each is right."""
    hits = hits[np.argsort(-scores, kind="stable")]
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][hits].sum() / truths)


def wilson_interval(count: int, total: int, z: float = 1.959964) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a rate, which stays honest at 0 of n."""
    centre = (count + z * z / 2) / (total + z * z)
    half = z * math.sqrt(count * (total - count) / total + z * z / 4) / (total + z * z)
    return max(0.0, centre - half), min(1.0, centre + half)


def auroc(good: Array, bad: Array) -> float:
    """Return the chance that a bad part scores higher than a good one; ties count half."""
    ranked = np.sort(good)
    below = np.searchsorted(ranked, bad, "left") + np.searchsorted(ranked, bad, "right")
    return float(below.mean() / 2 / len(good))
