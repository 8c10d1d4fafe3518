"""Geometry of half-open x0, y0, x1, y1 boxes, and of points."""

import math
from collections.abc import Sequence

import numpy as np

from flawline.core.types import Array, Boxes


def box_sides(boxes: Boxes) -> Array:
    """Return (N, 2) widths and heights."""
    return boxes[:, 2:] - boxes[:, :2]


def box_areas(boxes: Boxes) -> Array:
    """Return (N,) areas in square pixels."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def box_centres(boxes: Boxes) -> Array:
    """Return (N, 2) x, y centres."""
    return (boxes[:, 2:] + boxes[:, :2]) / 2


def clip_boxes(boxes: Boxes, width: float, height: float) -> Boxes:
    """Return the boxes cut to an image of this size. One that lies outside it is left with no area."""
    return np.minimum(np.maximum(boxes, 0), (width, height, width, height))


def intersections(first: Boxes, second: Boxes) -> Array:
    """Return the (N, M) areas that each box of `first` shares with each of `second`."""
    width = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    height = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_iou(first: Boxes, second: Boxes) -> Array:
    """Return the (N, M) intersections over unions.

    >>> box_iou(np.array([[0, 0, 4, 2]]), np.array([[2, 0, 4, 2], [4, 0, 6, 2]])).tolist()
    [[0.5, 0.0]]
    """
    shared = intersections(first, second)
    return shared / np.maximum(box_areas(first)[:, None] + box_areas(second) - shared, 1e-9)


def turned(points: Array, turn: float) -> Array:
    """Return x, y points turned about the origin by radians, clockwise on screen."""
    cos, sin = math.cos(turn), math.sin(turn)
    return points @ np.array([[cos, sin], [-sin, cos]])


def whole_pixels(box: Sequence[float]) -> tuple[int, int, int, int]:
    """Return the smallest box of whole pixels around `box`.

    >>> whole_pixels((1.5, 2.0, 7.2, 9.9))
    (1, 2, 8, 10)
    """
    return math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])
