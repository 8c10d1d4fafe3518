"""The places where a map is high."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array

_MAX_REGIONS = 2000


class Region(NamedTuple):
    """Connected pixels, whose box has its top left corner at `x`, `y`, and the map's highest value on them."""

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
    count, labels, stats, _ = cv2.connectedComponentsWithStats(above)
    if count > _MAX_REGIONS:
        labels = np.minimum(labels, _MAX_REGIONS)
        stats[_MAX_REGIONS, :4] = cv2.boundingRect((labels == _MAX_REGIONS).astype(np.uint8))
    regions = []
    for label, (x, y, width, height, _) in enumerate(stats[1 : _MAX_REGIONS + 1].tolist(), 1):
        pixels = labels[y : y + height, x : x + width] == label
        regions.append(Region(x, y, pixels, float(values[y : y + height, x : x + width][pixels].max())))
    return regions
