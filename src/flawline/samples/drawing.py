"""Shapes with soft edges, and a simple camera. Coverage runs from 0 to 1; pixel centres lie on whole numbers."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array, Image

_OVERSAMPLING = 8
"""Shapes are drawn so many times finer than the image, and averaged down."""
_SUBPIXEL_BITS = 4


def _coverage(size: tuple[int, int], rings: Sequence[Array], width: float | None) -> Array:
    """Draw at a finer grain, inside the shapes' own box, and average down."""
    reach = (width or 0) / 2 + 2
    low = np.clip(np.floor(np.concatenate(rings).min(0) - reach), 0, np.subtract(size, 1)).astype(int)
    high = np.clip(np.ceil(np.concatenate(rings).max(0) + reach), low + 1, size).astype(int)
    fine = np.zeros((high - low)[::-1] * _OVERSAMPLING, np.uint8)
    points = [
        np.round(((ring - low + 0.5) * _OVERSAMPLING - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32) for ring in rings
    ]
    if width is None:
        cv2.fillPoly(fine, points, 255, cv2.LINE_8, _SUBPIXEL_BITS)
    else:
        cv2.polylines(fine, points, False, 255, max(1, round(width * _OVERSAMPLING) - 1), cv2.LINE_8, _SUBPIXEL_BITS)
    cover = np.zeros(size[::-1], np.float32)
    averaged = cv2.resize(fine, (high - low).tolist(), interpolation=cv2.INTER_AREA)
    cover[low[1] : high[1], low[0] : high[0]] = averaged / 255
    return cover


def fill(size: tuple[int, int], *rings: Array) -> Array:
    """Return the coverage of polygons in an image of `size` (width, height); a ring inside another is a hole."""
    return _coverage(size, rings, None)


def stroke(size: tuple[int, int], points: Array, width: float) -> Array:
    """Return the coverage of an open line through (N, 2) x, y `points`, `width` pixels wide and with round ends."""
    return _coverage(size, [points], width)


def circle(x: float, y: float, radius: float | Array, points: int = 96) -> Array:
    """Return (`points`, 2) x, y points around a centre. The `radius` may be given for each point."""
    turn = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.column_stack([x + radius * np.cos(turn), y + radius * np.sin(turn)])


def blob(random: Generator, side: int, radius: float, roughness: float) -> Array:
    """Return the coverage of a roundish patch in the middle of a square. Its radius varies by about `roughness`."""
    turn = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    waves = sum(random.uniform(0.3, 1) * np.cos(order * turn + random.uniform(0, 7)) for order in (2, 3, 5, 7))
    return fill((side, side), circle(side / 2, side / 2, radius * (1 + roughness * waves / 2)))


def wandering_line(random: Generator, middle: Array, length: float, wander: float) -> Array:
    """Return the points of a line of `length` that turns by about `wander` radians at each of its joints."""
    headings = random.uniform(0, 2 * np.pi) + random.normal(0, wander, 8).cumsum() * 0.7
    steps = np.column_stack([np.cos(headings), np.sin(headings)]) * length / 8
    points = np.vstack([np.zeros(2), steps.cumsum(0)])
    return points - (points.min(0) + points.max(0)) / 2 + middle


def smooth_noise(random: Generator, size: tuple[int, int], grain: float) -> Array:
    """Return noise of about unit spread whose blobs are `grain` pixels across."""
    coarse = random.standard_normal((int(size[1] / grain) + 2, int(size[0] / grain) + 2), np.float32)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def photograph(random: Generator, light: Array, noise: float, blur: float = 0.6) -> Image:
    """Return an 8-bit image of `light`. The standard deviations of `noise` and `blur` are in greys and pixels."""
    soft = cv2.GaussianBlur(light.astype(np.float32), (0, 0), blur)
    return np.clip(soft + noise * random.standard_normal(soft.shape, np.float32) + 0.5, 0, 255).astype(np.uint8)
