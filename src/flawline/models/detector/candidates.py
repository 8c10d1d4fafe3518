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
_MIN_LINK_SCORE = 0.35
"""From this score a link is part of a chain. It is low, so that a crack holds together where it fades."""
_MIN_CHAIN_LENGTH = 80
"""The finest level's pixels. A shorter line counts for less: small defects are the regions' to find."""
_SURE_LINE_SCORE = 0.6
"""From this score a whole line stands for the regions found along it."""
_NEAR_MISS_SCORE = 0.02
"""Candidates from this score are kept, so that a stored result can be judged again under a lower threshold."""


class LinkMap(NamedTuple):
    """The links of one level."""

    scores: Array
    """(C, h, w), for C chained classes."""
    stretch: Array
    """The image's pixels to a link: x, y, x, y."""


def _across_levels(maps: Sequence[LinkMap], class_index: int) -> Array:
    """Return the mean of the finest level's scores, which know the texture, and the others', which know the outline."""
    finest, *others = maps
    scores = finest.scores[class_index]
    enlarged = []
    for other in others:
        zoom = other.stretch[:2] / finest.stretch[:2]
        matrix = np.column_stack([np.diag(zoom), (zoom - 1) / 2])
        enlarged.append(
            cv2.warpAffine(other.scores[class_index], matrix, scores.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        )
    return (scores + np.max(enlarged, 0)) / 2 if others else scores


def chains_of(
    maps: Sequence[LinkMap], class_index: int, breadth: float | None, margin: float = 0
) -> tuple[Boxes, Array]:
    """Return the boxes and scores of one chained class's chains, from the levels' `maps`, finest first.

    A class of patches has a `breadth`, the root of a small one's area, and a line's box may have a `margin`.
    Both are in the image's pixels. Links up to two apart are joined. One that is small for its class counts for less.
    """
    links = _across_levels(maps, class_index) if breadth else maps[0].scores[class_index]
    stretch = maps[0].stretch
    if links.max() < _MIN_LINK_SCORE:
        return np.zeros((0, 4)), np.zeros(0)
    linked = links >= _MIN_LINK_SCORE
    grown = cv2.dilate(np.pad(linked.astype(np.uint8), 1), np.ones((3, 3), np.uint8))
    count, components, stats, _ = cv2.connectedComponentsWithStats(grown)
    chain_of_link = components[1:-1, 1:-1][linked]
    # A chain's score is the mean of its links', weighted by their squares, so that its faint ends do not dilute it.
    cubes, squares, areas = (np.bincount(chain_of_link, links[linked] ** power, count)[1:] for power in (3, 2, 0))
    # The padding has kept the corners in place, and the growing has added two to each side.
    corners = stats[1:, :2]
    sides = stats[1:, 2:4] - 2
    relative_size = np.sqrt(areas) * stretch[0] / breadth if breadth else sides.max(1) * LINK / _MIN_CHAIN_LENGTH
    margins = np.where(sides < sides[:, ::-1], margin, 0)
    boxes = np.hstack([corners, corners + sides]) * stretch + np.hstack([-margins, margins])
    return boxes, cubes / squares * np.minimum(relative_size, 1)


def _class_votes(scores: Array, strengths: Array, clusters: Array, count: int) -> Array:
    """Return the (count, K) mean scores of each cluster's regions, in which the strong ones weigh most."""
    weights = strengths[:, None] ** 2 + 1e-12
    votes = np.zeros((count, 1 + scores.shape[1]))
    np.add.at(votes, clusters, np.column_stack([np.ones(len(scores)), scores]) * weights)
    return votes[:, 1:] / votes[:, :1]


def candidates_of(boxes: Boxes, scores: Array, names: Array, min_score: float, lines: int = 0) -> Defects:
    """Merge regions with (R, K) scores for the classes' `names` into candidates.

    Near misses are kept, and so are the strongest region and whatever reaches `min_score`.
    A defect whose class is in doubt is still a defect, so all classes add to its score. Its second reading
    follows as a weak candidate of its own, for rules that are strict about that class. The first `lines` regions
    are whole lines: a sure one stands for its pieces, however strong those are, and gives way to nothing.
    Scores that are not finite give one candidate without a score, which cannot pass.
    """
    if not np.isfinite(scores).all():
        return Defects([(0, 0, 1, 1)], names[:1], [np.nan])
    strengths = np.sqrt(scores.max(1) * scores.sum(1)).clip(max=1)
    is_sure_line = (np.arange(len(boxes)) < lines) & (strengths >= _SURE_LINE_SCORE)
    order = np.argsort(-strengths - is_sure_line, kind="stable")
    order = order[strengths[order] >= min(_NEAR_MISS_SCORE, min_score, strengths.max(initial=0))]
    boxes, scores, strengths, is_sure_line = (column[order] for column in (boxes, scores, strengths, is_sure_line))

    merged_into = np.where(is_sure_line, np.arange(len(order)), cluster_boxes(boxes, scores.argmax(1)))
    kept, clusters = np.unique(merged_into, return_inverse=True)
    cluster_scores = np.zeros(len(kept))
    np.maximum.at(cluster_scores, clusters, strengths)
    votes = _class_votes(scores, strengths, clusters, len(kept))
    ranks = np.argsort(-votes, axis=1)
    found = Defects(boxes[kept], names[ranks[:, 0]], cluster_scores)
    if len(names) == 1:
        return found
    second_readings = Defects(found.boxes, names[ranks[:, 1]], votes[np.arange(len(kept)), ranks[:, 1]] / 2)
    return Defects.concatenate([found, second_readings[second_readings.scores >= _NEAR_MISS_SCORE / 2]])
