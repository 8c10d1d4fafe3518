"""Pairing predicted boxes with true ones."""

import numpy as np

from flawline.core.boxes import box_iou
from flawline.core.defects import Defects
from flawline.core.types import Array

MIN_IOU = 0.33
"""The overlap above which a box counts as found. It is DeepPCB's: a small defect's box is never exact."""
UNMATCHED = -1


def match_defects(found: Defects, truth: Defects, min_iou: float = MIN_IOU, same_class: bool = True) -> Array:
    """Return for each found defect the index of its true one, or `UNMATCHED`.

    As in COCO, the strongest chooses first, and takes the free true box it overlaps most, by more than `min_iou`.
    With `same_class` their labels must agree too.

    >>> found = Defects([(0, 0, 10, 10), (1, 0, 11, 10)], ["pit", "pit"], [0.6, 0.9])
    >>> match_defects(found, Defects([(0, 0, 10, 10)], ["pit"])).tolist()
    [-1, 0]
    """
    matches = np.full(len(found), UNMATCHED)
    overlaps = box_iou(found.boxes, truth.boxes)
    if same_class:
        overlaps = overlaps * (found.labels[:, None] == truth.labels)
    order = np.argsort(-found.scores, kind="stable")
    for index in order[overlaps.max(1, initial=0)[order] > min_iou]:
        best = overlaps[index].argmax()
        if overlaps[index, best] > min_iou:
            matches[index] = best
            overlaps[:, best] = 0
    return matches
