"""Limits from good parts left out in turn, for both taught methods."""

import numpy as np

from flawline.core.types import Array

_OUTLIER_DEVIATIONS = 6
"""Median absolute deviations above the median. Peaks have a long upper tail, so the usual three would be too few."""


def odd_one(peaks: Array, floor: float, times: float = 1.9) -> int | None:
    """Return the index of the part that stands far out from the others, or None if none does.

    `peaks` holds each part's worst difference when it was left out. An outlier exceeds `floor`, is over `times` the
    median of the others, and lies well beyond their scatter. Fewer than three parts have no outlier.

    >>> odd_one(np.array([1.0, 1.1, 5.0, 0.9]), floor=3)
    2
    """
    worst = int(peaks.argmax())
    others = np.delete(peaks, worst)
    if len(others) < 2:
        return None
    median = np.median(others)
    deviation = np.median(np.abs(others - median))
    return worst if peaks[worst] > max(floor, times * median, median + _OUTLIER_DEVIATIONS * deviation) else None


def limit_of(peaks: Array, false_rejects: float) -> float:
    """Return the peak that the share `false_rejects` of good parts would exceed, given two or more `peaks`.

    A peak is the largest of many small differences, so peaks follow Gumbel's law. A few parts give its two
    parameters only roughly, and the limit stands further out for that.

    >>> round(limit_of(np.array([1.0, 1.1, 1.2, 0.9]), false_rejects=0.01), 2)
    1.66
    """
    gumbel_sigmas = -np.sqrt(6) / np.pi * (np.euler_gamma + np.log(-np.log1p(-false_rejects)))
    small_sample_factor = 1 + 2 / len(peaks)
    return float(peaks.mean() + gumbel_sigmas * small_sample_factor * peaks.std(ddof=1))
