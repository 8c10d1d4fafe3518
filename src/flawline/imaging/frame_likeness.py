"""Telling a frame of something else by its signature: the mean of a network's early features, and its greys."""

import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import sparse

UNLIKE = "the frame is unlike those the model learned from: check the part and the model"
_BINS = 8
_BINS_PER_EXPOSURE = 4
"""The exposure lies in the middle of the histogram, which leaves room for highlights."""
_SAMPLED_PIXELS = 2000
_FEATURES_APART = 0.6
"""The distance between mean features, as a share of their length, that alone makes two pictures unrelated."""
_GREYS_APART = 0.42
"""The same for the distance between the roots of their histograms."""
_NEAREST_PERCENTILE = 98
_NEAREST_MARGIN = 2
"""A frame may lie so many times further from the known ones than that percentile of them lie from another part."""
_PAIR_PERCENTILE = 80
"""A frame may also lie as far away as this percentile of the pairs of known frames."""


def signature_of(features: Array, working: Image, exposure: float) -> Array:
    """Return the mean `features` with a histogram of the `working` image that gain does not change."""
    greys = sparse(working, _SAMPLED_PIXELS).ravel()
    places = np.minimum(greys * (_BINS_PER_EXPOSURE / max(exposure, 1)), _BINS - 1.001)
    # A pixel is shared between two bins, so that none sits on a brink.
    bins, above = places.astype(int), places % 1
    shares = (np.bincount(bins, 1 - above, _BINS) + np.bincount(bins + 1, above, _BINS)) / len(places)
    return np.concatenate([features, np.sqrt(shares)]).astype(np.float32)


def signature_distances(signature: Array, known: Array) -> Array:
    """Return the distance to each known signature; unrelated pictures lie over 1 apart."""
    offsets = known - signature
    features = np.linalg.norm(offsets[:, :-_BINS], axis=1) / (np.linalg.norm(known[:, :-_BINS], axis=1) + 1e-9)
    return np.hypot(features / _FEATURES_APART, np.linalg.norm(offsets[:, -_BINS:], axis=1) / _GREYS_APART)


def likeness_limit(known: Array, groups: Array) -> float:
    """Return the distance beyond which a frame is plainly of something else. `groups` names each known one's part.

    It is at least twice what separates the known frames from those of other physical parts, and more than most of
    them lie apart: circuit boards differ widely from view to view.
    """
    if len(set(groups)) < 2:
        return 1.0
    distances = np.array([signature_distances(signature, known) for signature in known])
    to_other_part = np.where(groups[:, None] != groups, distances, np.inf).min(1)
    return max(
        1.0,
        _NEAREST_MARGIN * float(np.percentile(to_other_part, _NEAREST_PERCENTILE)),
        float(np.percentile(distances, _PAIR_PERCENTILE)),
    )
