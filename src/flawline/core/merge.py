"""Merging boxes that show one defect, whether they come from anchors, tiles, scales or methods."""

import numpy as np

from flawline.core.boxes import box_areas, intersections
from flawline.core.types import Array, Boxes

_SAME_DEFECT_IOU = 0.3
_INSIDE = 0.7
_BLOCK = 128


def cluster_boxes(boxes: Boxes, classes: Array) -> Array:
    """Return for each of the boxes, given strongest first, the index of the one that stands for it; perhaps itself.

    A box gives way to a stronger one of any class that overlaps it well,
    and to one of its own class that mostly contains it or that it mostly contains.
    """
    areas, leader = box_areas(boxes), np.full(len(boxes), -1)
    while len(left := np.flatnonzero(leader < 0)):
        block = left[:_BLOCK]
        shared, own = intersections(boxes[block], boxes[left]), areas[block, None]
        same = shared > _SAME_DEFECT_IOU * (own + areas[left] - shared)
        same |= (classes[block, None] == classes[left]) & (shared > _INSIDE * np.minimum(own, areas[left]))
        np.fill_diagonal(same, True)
        free = np.ones(len(left), bool)
        for row, index in enumerate(block.tolist()):
            if free[row]:
                taken = same[row] & free
                leader[left[taken]] = index
                free ^= taken
    return leader
