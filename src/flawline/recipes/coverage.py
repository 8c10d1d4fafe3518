"""Whether a recipe's zones leave anything to inspect. Finding nothing where nothing was looked at is no pass."""

from collections.abc import Sequence

import cv2
import numpy as np

from flawline.core.defects import NO_PART
from flawline.core.types import Array
from flawline.recipes.zones import NEAR_PART_PX, Shape, ZoneLayout

_COARSE_SIDE = 128
"""Most zones plainly leave room, which a canvas of this many points a side shows quickly."""
_LEAST_PATCH = np.ones((3, 3), np.uint8)
"""What is left must hold this many pixels: a thinner sliver is only the rounding between two outlines."""
_REMEDY = "correct the recipe's zones"


def coverage_faults(layout: ZoneLayout, size: tuple[int, int], region: Array | None = None) -> tuple[str, ...]:
    """Return in words what the zones keep from being inspected in a frame of `size`, a width and a height.

    That is a zone to inspect that misses the frame or its part, and a frame or whole part of which nothing is left.
    `region` marks the pixels that the models look at, if not all.
    """
    if not any(zone.ignore for zone in layout.zones):
        return ()
    faults = []
    whole_parts = [index for index, part in enumerate(layout.parts) if part.whole]
    for index in (NO_PART, *whole_parts):
        placed, outline = layout.placed(index), layout.outline(index)
        ignored = [shape for zone, shape in placed if zone.ignore == "inside"]
        watched = [(zone, shape) for zone, shape in placed if zone.ignore == "outside"]
        body = [] if outline is None else [Shape(outline)]
        for zone, shape in watched:
            follows = layout.follows_part(zone)
            surroundings = [*body, Shape(body[0].ring, NEAR_PART_PX)] if follows else []
            if not _leaves_room([[shape], surroundings], [], size, region):
                where = "off the part" if follows else f"outside what is inspected of the {size[0]}x{size[1]} frame"
                faults.append(f"the zone {zone.name} is empty or lies {where}: {_REMEDY}")
        if not faults and not _leaves_room([body, [shape for _, shape in watched]], ignored, size, region):
            what = "the frame" if index == NO_PART else "the part at {0.x:.0f}, {0.y:.0f}".format(layout.parts[index])
            faults.append(f"the zones leave nothing of {what} to inspect: {_REMEDY}")
    return tuple(dict.fromkeys(faults))


def _leaves_room(
    within: Sequence[Sequence[Shape]], without: Sequence[Shape], size: tuple[int, int], region: Array | None
) -> bool:
    """Return whether a patch of the frame lies in some shape of each group `within`, and in none of `without`.

    An empty group stands for everywhere.
    """
    for step in (max(1, max(size) // _COARSE_SIDE), 1):
        left = np.ones((size[1] // step, size[0] // step), np.uint8)
        if not left.size:
            continue
        if region is not None:
            left &= cv2.resize(region, left.shape[::-1], interpolation=cv2.INTER_NEAREST)
        for group in filter(None, within):
            left &= _drawn(group, left, step)
        left[_drawn(without, left, step) > 0] = 0
        if cv2.erode(left, _LEAST_PATCH, borderValue=0).any():
            return True
    return False


def _drawn(shapes: Sequence[Shape], like: Array, step: int) -> Array:
    canvas = np.zeros_like(like)
    for shape in shapes:
        shape.draw(canvas, np.zeros(2), step)
    return canvas
