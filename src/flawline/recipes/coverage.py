"""Whether a recipe's zones leave anything to inspect. Finding nothing where nothing was looked at is no pass."""

from collections.abc import Iterator, Sequence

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
    faults: list[str] = []
    whole_parts = [index for index, part in enumerate(layout.parts) if part.whole]
    for index in (NO_PART, *whole_parts):
        faults += _misplaced_zones(layout, index, size, region)
        if not faults and not _leaves_something(layout, index, size, region):
            what = "the frame" if index == NO_PART else "the part at {0.x:.0f}, {0.y:.0f}".format(layout.parts[index])
            faults.append(f"the zones leave nothing of {what} to inspect: {_REMEDY}")
    return tuple(dict.fromkeys(faults))


def _misplaced_zones(layout: ZoneLayout, part: int, size: tuple[int, int], region: Array | None) -> Iterator[str]:
    """Yield a fault for each zone to inspect that misses the frame, or the part that it follows."""
    outline = layout.outline(part)
    for zone, shape in layout.placed(part):
        if zone.ignore != "outside":
            continue
        if layout.follows_part(zone) and outline is not None:
            surroundings = [Shape(outline), Shape(outline, NEAR_PART_PX)]
            where = "off the part"
        else:
            surroundings = []
            where = f"outside what is inspected of the {size[0]}x{size[1]} frame"
        if not _leaves_room([[shape], surroundings], [], size, region):
            yield f"the zone {zone.name} is empty or lies {where}: {_REMEDY}"


def _leaves_something(layout: ZoneLayout, part: int, size: tuple[int, int], region: Array | None) -> bool:
    """Say whether the zones leave anything to inspect of a part, or for `NO_PART` of the frame."""
    placed = layout.placed(part)
    outline = layout.outline(part)
    body = [] if outline is None else [Shape(outline)]
    watched = [shape for zone, shape in placed if zone.ignore == "outside"]
    ignored = [shape for zone, shape in placed if zone.ignore == "inside"]
    return _leaves_room([body, watched], ignored, size, region)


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
