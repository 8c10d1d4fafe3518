"""The parts of a recipe's image: whose count, and which defect lies on which."""

from collections.abc import Sequence

import cv2
import numpy as np

from flawline.core.boxes import box_centres
from flawline.core.defects import NO_PART, UNKNOWN_OBJECT, Defects
from flawline.core.inspection import Part
from flawline.core.types import Array
from flawline.recipes.zones import NEAR_PART_PX


def unseen_part_faults(seen: Sequence[Part], min_parts: int, parts: Sequence[Part]) -> tuple[str, ...]:
    """Return in words why a model that located only `seen` has not inspected the recipe's `parts`.

    `min_parts` is the number that this model asks for. Without these faults, another model's finding the part would
    pass an image that this one alone does not pass.
    """
    if len(seen) < min(min_parts, len(parts)):
        return (f"one model found {len(seen)} parts where another found {len(parts)}",)
    if all(part.whole for part in parts) and not all(part.whole for part in seen):
        return ("one model found a part that is cut by the frame",)
    return ()


def assigned_to_parts(defects: Defects, parts: Sequence[Part]) -> Defects:
    """Return the defects, with each that has no part given the one that it lies on.

    An unknown object lies on none, even if its shards surround one.
    """
    unassigned = (defects.parts == NO_PART) & (defects.labels != UNKNOWN_OBJECT)
    part_indices = defects.parts.copy()
    part_indices[unassigned] = [_part_at(centre, parts) for centre in box_centres(defects.boxes[unassigned])]
    return defects.replace(parts=part_indices)


def _part_at(point: Array, parts: Sequence[Part]) -> int:
    depths = [cv2.pointPolygonTest(np.asarray(part.outline, np.float32), point.tolist(), True) for part in parts]
    return int(np.argmax(depths)) if depths and max(depths) > -NEAR_PART_PX else NO_PART
