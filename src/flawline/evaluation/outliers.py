"""Limits from good parts left out in turn, for both taught methods."""

import numpy as np

from flawline.core.types import Array


def odd_one(peaks: Array, floor: float, times: float = 1.9) -> int | None:
    """Return the part that stands far out from the others, given each one's worst difference when left out."""
    worst = int(peaks.argmax())
    others = np.delete(peaks, worst)
    if len(others) < 2:
        return None
    usual = np.median(others)
    return worst if peaks[worst] > max(floor, times * usual, usual + 6 * np.median(np.abs(others - usual))) else None


def limit_of(peaks: Array, false_rejects: float) -> float:
    """Return the peak that this share of good parts would exceed.

    A peak is the largest of many small differences, so peaks follow Gumbel's law. A few parts give its two
    parameters only roughly, and the limit stands further out for that.
    """
    reach = -np.sqrt(6) / np.pi * (np.euler_gamma + np.log(-np.log1p(-false_rejects)))
    return float(peaks.mean() + reach * (1 + 2 / len(peaks)) * peaks.std(ddof=1))
