"""The places where a map is high."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array

_MOST = 2000


class Region(NamedTuple):
    x: int
    y: int
    pixels: Array
    """Boolean, within the region's own box."""
    peak: float


def regions_above(values: Array, least: float, bridge: int = 1) -> list[Region]:
    """Return the connected regions that reach `least`, each grown by a square of side `bridge` first.

    A part with thousands is ruined anyway: the rest are then returned together, as one.
    """
    above = cv2.dilate((values >= least).astype(np.uint8), np.ones((bridge, bridge), np.uint8))
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(above)
    if count > _MOST:
        numbers = np.minimum(numbers, _MOST)
        stats[_MOST, :4] = cv2.boundingRect((numbers == _MOST).astype(np.uint8))
    regions = []
    for number, (x, y, width, height, _) in enumerate(stats[1 : _MOST + 1].tolist(), 1):
        pixels = numbers[y : y + height, x : x + width] == number
        regions.append(Region(x, y, pixels, float(values[y : y + height, x : x + width][pixels].max())))
    return regions
