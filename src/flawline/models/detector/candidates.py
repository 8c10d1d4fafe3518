"""From the network's outputs to candidates. R regions, K classes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.defects import Defects
from flawline.core.merge import cluster_boxes
from flawline.core.types import Array, Boxes

LINK = 4
"""The side of a chain's link, in the finest level's pixels."""
_LINKED = 0.35
_LEAST_CHAIN = 80
_SURE_LINE = 0.6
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


def chains_of(maps: Sequence[LinkMap], kind: int, breadth: float | None, margin: float = 0) -> tuple[Boxes, Array]:
    """Return the boxes and scores of one class's chains. A patch has a `breadth`; a line's box may have a `margin`.

    Links up to two apart are joined. A chain that is small for its class counts for less: small defects are the
    regions' to find.
    """
    links, stretch = _on_all_levels(maps, kind) if breadth else maps[0].scores[kind], maps[0].stretch
    if links.max() < _LINKED:
        return np.zeros((0, 4)), np.zeros(0)
    linked = (links >= _LINKED).astype(np.uint8)
    grown = cv2.dilate(np.pad(linked, 1), np.ones((3, 3), np.uint8))
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(grown)
    chain, strength = numbers[1:-1, 1:-1][linked > 0], links[linked > 0]
    cubes, squares, areas = (np.bincount(chain, strength**power, count)[1:] for power in (3, 2, 0))
    # The padding has kept the corners in place, and the growing has added two to each side.
    corners, sides = stats[1:, :2], stats[1:, 2:4] - 2
    size = np.sqrt(areas) * stretch[0] / breadth if breadth else sides.max(1) * LINK / _LEAST_CHAIN
    across = margin * (sides < sides[:, ::-1])
    boxes = np.hstack([corners, corners + sides]) * stretch + np.hstack([-across, across])
    return boxes, cubes / squares * np.minimum(size, 1)


def candidates_of(boxes: Boxes, scores: Array, names: Array, least: float, lines: int = 0) -> Defects:
    """Merge regions with (R, K) scores into candidates, keeping near misses and whatever reaches `least`.

    A defect whose class is in doubt is still a defect, so all classes add to its score. Its second reading
    follows as a weak candidate of its own, for rules that are strict about that class. The first `lines` regions
    are whole lines: a sure one stands for its pieces, however strong those are, and gives way to nothing.
    """
    if not np.isfinite(scores).all():
        return Defects([(0, 0, 1, 1)], names[:1], [np.nan])
    strength = np.sqrt(scores.max(1) * scores.sum(1)).clip(max=1)
    whole = (np.arange(len(boxes)) < lines) & (strength >= _SURE_LINE)
    order = np.argsort(-strength - whole, kind="stable")
    order = order[strength[order] >= min(_NEAR_MISS, least, strength.max(initial=0))]
    boxes, scores, strength = boxes[order], scores[order], strength[order]
    leader = np.where(whole[order], np.arange(len(order)), cluster_boxes(boxes, scores.argmax(1)))
    kept, member = np.unique(leader, return_inverse=True)
    np.maximum.at(strongest := np.zeros(len(kept)), member, strength)
    votes = np.zeros((len(kept), 1 + len(names)))
    np.add.at(votes, member, np.column_stack([np.ones(len(boxes)), scores]) * (strength[:, None] ** 2 + 1e-12))
    shares = votes[:, 1:] / votes[:, :1]
    ranks = np.argsort(-shares, axis=1)
    found = Defects(boxes[kept], names[ranks[:, 0]], strongest)
    if len(names) == 1:
        return found
    second = Defects(found.boxes, names[ranks[:, 1]], shares[np.arange(len(kept)), ranks[:, 1]] / 2)
    return Defects.concatenate([found, second[second.scores >= _NEAR_MISS / 2]])
