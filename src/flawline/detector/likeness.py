"""Telling a frame of something else by its signature, the mean of the network's early features."""

import numpy as np

from flawline.core.types import Array

_LEAST_LIMIT = 0.45


def signature_distances(signatures: Array, known: Array) -> Array:
    """Return the (N, M) distances from each signature to each known one, relative to the known one's length."""
    return np.linalg.norm(signatures[:, None] - known, axis=2) / (np.linalg.norm(known, axis=1) + 1e-9)


def likeness_limit(known: Array, groups: Array) -> float:
    """Return the distance beyond which a frame is plainly of something else.

    It is twice what separates the known frames from those of other physical parts.
    """
    distances = np.where(groups[:, None] == groups, np.inf, signature_distances(known, known)).min(1)
    distances = distances[np.isfinite(distances)]
    return max(_LEAST_LIMIT, 2 * float(np.percentile(distances, 98)) if len(distances) else 0.0)
