"""Merging boxes that show one defect, whether they come from anchors, tiles or scales."""

import numpy as np

from flawline.core.boxes import box_areas, intersections
from flawline.core.defects import Defects

_SAME_DEFECT_IOU = 0.3
_INSIDE = 0.7


def merge_defects(defects: Defects) -> Defects:
    """Return the strongest of each set of overlapping boxes, strongest first.

    A box gives way to a stronger one of any class that overlaps it well,
    and to one of its own class that mostly contains it or that it mostly contains.
    """
    defects = defects.strongest_first()
    boxes, areas = defects.boxes, box_areas(defects.boxes)
    classes = np.unique(defects.labels, return_inverse=True)[1]
    kept = []
    left = np.arange(len(defects))
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        shared = intersections(boxes[best, None], boxes[left])[0]
        overlaps = shared > _SAME_DEFECT_IOU * (areas[best] + areas[left] - shared)
        nested = (classes[left] == classes[best]) & (shared > _INSIDE * np.minimum(areas[best], areas[left]))
        left = left[~(overlaps | nested)]
    return defects[np.array(kept, np.int64)]
