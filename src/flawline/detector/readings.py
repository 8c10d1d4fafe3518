"""From the network's outputs to candidates. R regions, K classes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.defects import Defects
from flawline.core.merge import leaders
from flawline.core.types import Array, Boxes

LINK = 4
"""The side of a chain's link, in the finest level's pixels."""
_LINKED = 0.35
_LEAST_CHAIN = 80
_NEAR_MISS = 0.02


class LinkMap(NamedTuple):
    scores: Array
    """(C, h, w), for C chained classes."""
    stretch: Array
    """The image's pixels to a link: x, y, x, y."""


def _on_all_levels(maps: Sequence[LinkMap], kind: int) -> Array:
    """Return the mean of the finest level's scores, which know the texture, and the others', which know the outline."""
    finest, *others = maps
    size = finest.scores.shape[:0:-1]
    enlarged = []
    for other in others:
        zoom = other.stretch[:2] / finest.stretch[:2]
        matrix = np.column_stack([np.diag(zoom), (zoom - 1) / 2])
        enlarged.append(cv2.warpAffine(other.scores[kind], matrix, size, borderMode=cv2.BORDER_REPLICATE))
    return (finest.scores[kind] + np.max(enlarged, 0)) / 2 if others else finest.scores[kind]


def joined_chains(maps: Sequence[LinkMap], breadths: Sequence[float | None]) -> tuple[Boxes, Array]:
    """Return the boxes and (R, C) scores of the chains in each level's links. A slender class has no breadth.

    Links up to two apart are joined. A chain that is small for its class counts for less: small defects are the
    regions' to find.
    """
    boxes, scores, stretch = [], [], maps[0].stretch
    for kind, breadth in enumerate(breadths):
        own = _on_all_levels(maps, kind) if breadth else maps[0].scores[kind]
        if own.max() < _LINKED:
            continue
        linked = (own >= _LINKED).astype(np.uint8)
        grown = cv2.dilate(np.pad(linked, 1), np.ones((3, 3), np.uint8))
        count, numbers, stats, _ = cv2.connectedComponentsWithStats(grown)
        chain, strength = numbers[1:-1, 1:-1][linked > 0], own[linked > 0]
        # Back to the links' own sides and count; the padding has kept the corners in place.
        stats[:, 2:4] -= 2
        stats[:, 4] = np.bincount(chain, minlength=count)
        sure = np.bincount(chain, strength**3, count) / (np.bincount(chain, strength**2, count) + 1e-9)
        size = np.sqrt(stats[:, 4]) * stretch[0] / breadth if breadth else stats[:, 2:4].max(1) * LINK / _LEAST_CHAIN
        boxes.append(np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]) * stretch)
        scores.append((sure * np.minimum(size, 1))[1:, None] * (np.arange(len(breadths)) == kind))
    return np.vstack([np.zeros((0, 4)), *boxes]), np.vstack([np.zeros((0, len(breadths))), *scores])


def candidates_of(boxes: Boxes, scores: Array, names: Array, least: float) -> Defects:
    """Merge regions with (R, K) scores into candidates, keeping near misses and whatever reaches `least`.

    A defect whose class is in doubt is still a defect, so all classes add to its score. Its second reading
    follows as a weak candidate of its own, for rules that are strict about that class.
    """
    if not np.isfinite(scores).all():
        return Defects([(0, 0, 1, 1)], names[:1], [np.nan])
    strength = np.sqrt(scores.max(1) * scores.sum(1)).clip(max=1)
    order = np.argsort(-strength, kind="stable")
    order = order[strength[order] >= min(_NEAR_MISS, least, strength.max(initial=0))]
    boxes, scores, strength = boxes[order], scores[order], strength[order]
    kept, member = np.unique(leaders(boxes, scores.argmax(1)), return_inverse=True)
    votes = np.zeros((len(kept), 1 + len(names)))
    np.add.at(votes, member, np.column_stack([np.ones(len(boxes)), scores]) * (strength[:, None] ** 2 + 1e-12))
    shares = votes[:, 1:] / votes[:, :1]
    ranks = np.argsort(-shares, axis=1)
    found = Defects(boxes[kept], names[ranks[:, 0]], strength[kept])
    if len(names) == 1:
        return found
    second = Defects(found.boxes, names[ranks[:, 1]], shares[np.arange(len(kept)), ranks[:, 1]] / 2)
    return Defects.concatenate([found, second[second.scores >= _NEAR_MISS / 2]])
