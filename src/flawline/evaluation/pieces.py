"""Crediting a line that was labelled in pieces and found whole."""

from copy import replace

import numpy as np

from flawline.core.boxes import box_areas, box_iou, box_sides, intersections
from flawline.core.defects import Defect, Defects
from flawline.core.inspection import Inspection
from flawline.core.types import Array, Boxes
from flawline.evaluation.matching import MIN_IOU

_LINE_ASPECT = 5
"""A finding is a line if it, or its box, is this many times as long as it is wide."""
_INSIDE_SHARE = 0.5
"""A piece has more than this share of its box inside the line's."""
_MAX_GAP_SHARE = 0.25
"""Two pieces continue each other if the gap between their boxes is under this share of the longer one's length."""


def in_labelled_pieces(result: Inspection, truth: Defects, min_iou: float = MIN_IOU) -> Inspection:
    """Return the result with each whole line replaced by the true pieces that it stands for, at the line's score.

    Those are of its class, lie inside it, continue each other, and together overlap it by more than `min_iou`.
    A piece goes to the strongest such line only.
    """
    defects, candidates = (_cut(found, truth, min_iou) for found in (result.defects, result.candidates))
    return replace(result, defects=defects, candidates=candidates)


def _cut(found: Defects, truth: Defects, min_iou: float) -> Defects:
    inside = intersections(found.boxes, truth.boxes) > _INSIDE_SHARE * box_areas(truth.boxes)
    inside &= found.labels[:, None] == truth.labels
    kept, cut = np.ones(len(found), bool), []
    for index in np.argsort(-found.scores, kind="stable").tolist():
        if inside[index].sum() < 2 or not _is_line(found[index]):
            continue
        rows = np.flatnonzero(inside[index])
        rows = rows[_chain_of_longest(truth.boxes[rows])]
        whole = np.concatenate([truth.boxes[rows, :2].min(0), truth.boxes[rows, 2:].max(0)])
        if len(rows) > 1 and box_iou(found.boxes[[index]], whole[None]).item() > min_iou:
            cut.append(Defects(truth.boxes[rows], truth.labels[rows], found.scores[index].repeat(len(rows))))
            kept[index] = False
            inside[:, rows] = False
    return Defects.concatenate([found[kept], *cut])


def _is_line(defect: Defect) -> bool:
    x0, y0, x1, y1 = defect.box
    across, along = sorted((x1 - x0, y1 - y0))
    return along > _LINE_ASPECT * across or (defect.length_px or 0) > _LINE_ASPECT * (defect.width_px or 0)


def _chain_of_longest(boxes: Boxes) -> Array:
    """Return which of the boxes are joined to the longest one, directly or through others."""
    lengths = box_sides(boxes).max(1)
    apart = np.maximum(boxes[:, None, :2] - boxes[:, 2:], boxes[:, :2] - boxes[:, None, 2:]).clip(min=0)
    continues = np.linalg.norm(apart, axis=2) <= _MAX_GAP_SHARE * np.maximum(lengths[:, None], lengths)
    chain = continues[lengths.argmax()]
    while (grown := continues[chain].any(0)).sum() > chain.sum():
        chain = grown
    return chain
