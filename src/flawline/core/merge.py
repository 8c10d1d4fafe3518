"""Merging boxes that show one defect, whether they come from anchors, tiles, scales or methods."""

import numpy as np

from flawline.core.boxes import box_areas, intersections
from flawline.core.types import Array, Boxes

_SAME_DEFECT_IOU = 0.3
"""Boxes with a greater intersection over union show one defect, whatever classes they were given."""
_CONTAINED_SHARE = 0.7
"""A box with a greater share of its area inside another of its class is a piece of that defect."""
_BLOCK_BOXES = 128
"""So many boxes are compared with the rest at once, which bounds the memory."""


def cluster_boxes(boxes: Boxes, classes: Array) -> Array:
    """Return for each of the boxes, given strongest first, the index of the one that stands for it; perhaps itself.

    This is non-maximum suppression. A box gives way to a stronger one of any class that overlaps it well,
    and to one of its own class that mostly contains it or that it mostly contains.

    >>> boxes = np.array([(0, 0, 90, 90), (10, 10, 20, 20), (50, 50, 60, 60)])
    >>> cluster_boxes(boxes, np.array(["stain", "pit", "stain"])).tolist()
    [0, 1, 0]
    """
    areas = box_areas(boxes)
    clusters = np.full(len(boxes), -1)
    while len(remaining := np.flatnonzero(clusters < 0)):
        block = remaining[:_BLOCK_BOXES]
        shared = intersections(boxes[block], boxes[remaining])
        overlapping = shared > _SAME_DEFECT_IOU * (areas[block, None] + areas[remaining] - shared)
        contained = shared > _CONTAINED_SHARE * np.minimum(areas[block, None], areas[remaining])
        same_defect = overlapping | (contained & (classes[block, None] == classes[remaining]))
        np.fill_diagonal(same_defect, True)
        unassigned = np.ones(len(remaining), bool)
        for row, index in enumerate(block.tolist()):
            if unassigned[row]:
                members = same_defect[row] & unassigned
                clusters[remaining[members]] = index
                unassigned ^= members
    return clusters
