"""The shapes that labelling tools draw, as a class name, a box and perhaps a mask.

Coordinates are in pixels, and may be given as text. What is no class, number or size raises ValueError or TypeError.
"""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from flawline.core import boxes
from flawline.core.masks import Bitmap, Mask, Polygons, Polyline, mask_box
from flawline.core.types import Array
from flawline.imaging.headers import MAX_PIXELS

_MAX_COORDINATE = 1e7
"""No image is this many pixels wide, so a larger number is damage."""
_ELLIPSE_CORNERS = 48
"""An ellipse is kept as a polygon with this many corners."""


class Shape(NamedTuple):
    """One label: its class, its box as x0, y0, x1, y1, and its mask unless it is a plain box."""

    label: str
    box: tuple[float, float, float, float]
    mask: Mask | None = None


def number(value: Any) -> float:
    """Return a coordinate; as text it may have a decimal comma."""
    result = float(value.replace(",", ".") if isinstance(value, str) else value)
    if not abs(result) < _MAX_COORDINATE:
        raise ValueError(f"{value} is not a coordinate")
    return result


def numbers(words: Sequence[str]) -> list[float]:
    """Return `number` of each word, quickly if all are plain."""
    values = [float(word.replace(",", ".")) for word in words]
    return values if sum(map(abs, values)) < _MAX_COORDINATE else list(map(number, words))


def image_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return a stated size; tools write 0 or nothing where they do not know it."""
    size = round(number(width or 0)), round(number(height or 0))
    return size if min(size) > 0 else None


def class_name(label: Any) -> str:
    """Return a label as a class's name, with single spaces, and with accents composed as most tools write them."""
    if not isinstance(label, str | int) or not (words := str(label).replace("\0", " ").split()):
        raise ValueError("a shape has no class")
    return unicodedata.normalize("NFC", " ".join(words))


def _points(points: Any) -> Array:
    array = np.asarray(points, np.float64).reshape(-1, 2)
    if not len(array) or not np.abs(array).max() < _MAX_COORDINATE:
        raise ValueError("a shape has no usable points")
    return array


def rectangle(label: Any, x0: Any, y0: Any, x1: Any, y1: Any) -> Shape:
    """Return a box from two opposite corners, in either order.

    >>> rectangle("pit", "30,5", 40, 10, 20).box
    (10.0, 20.0, 30.5, 40.0)
    """
    x0, y0, x1, y1 = number(x0), number(y0), number(x1), number(y1)
    return Shape(class_name(label), (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)))


def turned(shape: Shape, degrees: float, pivot: Sequence[float] | None = None) -> Shape:
    """Return a box or polygon turned clockwise on screen, by default about its centre."""
    if degrees % 360 == 0:
        return shape
    x0, y0, x1, y1 = shape.box
    rings = (
        shape.mask.rings if isinstance(shape.mask, Polygons) else [np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])]
    )
    pivot = pivot or ((x0 + x1) / 2, (y0 + y1) / 2)
    return polygon(shape.label, *(boxes.turned(ring - pivot, math.radians(degrees)) + pivot for ring in rings))


def polygon(label: Any, *rings: Any) -> Shape:
    """Return the area within one or more rings of x, y points."""
    mask = Polygons(tuple(map(_points, rings)))
    return Shape(class_name(label), mask_box(mask), mask)


def polyline(label: Any, points: Any) -> Shape:
    """Return a line through x, y points, or a single point."""
    mask = Polyline(_points(points))
    return Shape(class_name(label), mask_box(mask), mask)


def ellipse(label: Any, x: Any, y: Any, radius_x: Any, radius_y: Any) -> Shape:
    """Return an upright ellipse about x, y as a polygon."""
    turn = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    across, down = number(radius_x) * np.cos(turn), number(radius_y) * np.sin(turn)
    return polygon(label, np.column_stack([number(x) + across, number(y) + down]))


def bitmap(label: Any, mask: Bitmap) -> Shape:
    """Return a painted mask with its box."""
    return Shape(class_name(label), mask_box(mask), mask)


def mask_size(width: int, height: int) -> tuple[int, int]:
    """Return a mask's stated size, once it is known to be small enough to unpack."""
    if min(width, height) <= 0 or width * height > MAX_PIXELS:
        raise ValueError(f"a mask has the size {width}x{height}")
    return width, height


def regions(label: Any, pixels: Array) -> list[Shape]:
    """Return a shape for each connected region of an image's marked pixels."""
    _, components, stats, _ = cv2.connectedComponentsWithStats(np.ascontiguousarray(pixels, np.uint8))
    return [
        bitmap(label, Bitmap.from_pixels(components[y : y + height, x : x + width] == component, x, y))
        for component, (x, y, width, height, _) in enumerate(stats[1:].tolist(), 1)
    ]
