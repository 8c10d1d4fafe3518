"""Several models' findings as one list, in which no model's reason to reject is lost."""

from collections.abc import Sequence

import numpy as np

from flawline.core.boxes import box_areas, box_iou, intersections
from flawline.core.decide import rejecting
from flawline.core.defects import Defects
from flawline.core.rules import Rules
from flawline.core.types import Array

_SAME_IOU = 0.3
"""Two models' boxes that overlap by more than this intersection over union show the same defect."""
_SAME_INSIDE_SHARE = 0.7
"""A box with this share of its area inside another shows the same defect."""
_SLACK_PX = 2
"""Two methods' boxes of one small defect differ by about this much."""


def combined(tables: Sequence[Defects], rules: Rules) -> Defects:
    """Return the models' candidates, less what a later model saw of a defect that an earlier one has named.

    Each table is measured and has its parts and zones. Whatever rejects in one table alone rejects in the result.
    """
    named = tables[0]
    for others in tables[1:]:
        gives_way = _gives_way(others, named, rules)
        scores = np.maximum(named.scores, (gives_way * others.scores[:, None]).max(0, initial=0))
        named = Defects.concatenate([named.replace(scores=scores), others[~gives_way.any(1)]])
    return named


def _gives_way(others: Defects, named: Defects, rules: Rules) -> Array:
    """Return (others, named) flags: which named defect stands for which of the others.

    One that rejects stands for all that lies mostly inside it. One that is tolerated stands for a single tolerated
    double, and only if every limit that counts the double counts it as well, so that it is counted once and not less.
    """
    grown = named.boxes + np.array((-1, -1, 1, 1)) * _SLACK_PX
    inside = intersections(others.boxes, grown) > _SAME_INSIDE_SHARE * box_areas(others.boxes)[:, None]
    same = (inside | (box_iou(others.boxes, named.boxes) > _SAME_IOU)) & (others.parts[:, None] == named.parts)
    named_rejects = rejecting(named, rules)
    gives_way = same & named_rejects

    others_tolerated = (others.scores >= rules.thresholds(others)) & ~rejecting(others, rules)
    named_tolerated = (named.scores >= rules.thresholds(named)) & ~named_rejects
    doubles = same & others_tolerated[:, None] & named_tolerated
    for limit in rules.limits:
        if limit.max_count is not None:
            doubles &= limit.counts(others)[:, None] <= limit.counts(named)
    for other, name in np.argwhere(doubles):
        if not (gives_way[other].any() or gives_way[:, name].any()):
            gives_way[other, name] = True
    return gives_way
