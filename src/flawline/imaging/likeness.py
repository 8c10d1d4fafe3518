"""Telling a frame of something else by its signature: the mean of a network's early features, and its greys."""

import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import sparse

UNLIKE = "the frame is unlike those the model learned from: check the part and the model"
_BINS = 8
_FEATURES_APART = 0.6
_GREYS_APART = 0.42


def signature_of(features: Array, working: Image, exposure: float) -> Array:
    """Append a histogram that gain does not change. A pixel is shared between two bins, so none sits on a brink."""
    places = np.minimum(sparse(working, 2000).ravel() * (4 / max(exposure, 1)), _BINS - 1.001)
    bins, above = places.astype(int), places % 1
    shares = (np.bincount(bins, 1 - above, _BINS) + np.bincount(bins + 1, above, _BINS)) / len(places)
    return np.concatenate([features, np.sqrt(shares)]).astype(np.float32)


def signature_distances(signature: Array, known: Array) -> Array:
    """Return the distance to each known signature; unrelated pictures lie over 1 apart."""
    offsets = known - signature
    features = np.linalg.norm(offsets[:, :-_BINS], axis=1) / (np.linalg.norm(known[:, :-_BINS], axis=1) + 1e-9)
    return np.hypot(features / _FEATURES_APART, np.linalg.norm(offsets[:, -_BINS:], axis=1) / _GREYS_APART)


def likeness_limit(known: Array, groups: Array) -> float:
    """Return the distance beyond which a frame is plainly of something else.

    It is at least twice what separates the known frames from those of other physical parts, and more than most of
    them lie apart: circuit boards differ widely from view to view.
    """
    apart = np.array([signature_distances(one, known) for one in known])
    if len(set(groups)) < 2:
        return 1.0
    nearest = np.where(groups[:, None] != groups, apart, np.inf).min(1)
    return max(1.0, 2 * float(np.percentile(nearest, 98)), float(np.percentile(apart, 80)))
