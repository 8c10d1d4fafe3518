"""From the network's outputs to candidates. R regions, K classes."""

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


def joined_chains(links: Array, stretch: Array) -> tuple[Boxes, Array]:
    """Return the boxes and (R, C) scores of the chains in (C, h, w) link scores, with `stretch` pixels to a link.

    Links up to two apart are joined. A short chain counts for less: small defects are the regions' to find.
    """
    boxes, scores = [], []
    for kind, own in enumerate(links):
        if own.max() < _LINKED:
            continue
        linked = (own >= _LINKED).astype(np.uint8)
        bridged = cv2.morphologyEx(linked, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        count, numbers, stats, _ = cv2.connectedComponentsWithStats(bridged)
        chain, strength = numbers[linked > 0], own[linked > 0]
        weights = np.bincount(chain, strength**2, count) + 1e-9
        sure = (
            np.bincount(chain, strength**3, count) / weights * np.minimum(stats[:, 2:4].max(1) * LINK / _LEAST_CHAIN, 1)
        )
        boxes.append(np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]]) * stretch)
        scores.append(sure[1:, None] * (np.arange(len(links)) == kind))
    return np.vstack([np.zeros((0, 4)), *boxes]), np.vstack([np.zeros((0, len(links))), *scores])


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
