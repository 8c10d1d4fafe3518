"""Rendered glossy ceramic with the micro-defects paper's six classes, and dust and highlights that are no defects."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.defects import Defects
from flawline.core.masks import Bitmap, mask_box
from flawline.core.types import Array, Image
from flawline.samples.drawing import blob, photograph, smooth_noise, stroke, wandering_line

SIZE = 640, 480
"""Width and height in pixels."""
_CELL = 160
"""Each defect lies in a square of this side of its own, so that no two touch."""
_COLUMNS, _ROWS = SIZE[0] // _CELL, SIZE[1] // _CELL
_MASK_COVERAGE = 0.4
"""A pixel that is covered more belongs to the true mask: under half, so that a hairline's mask is unbroken."""
_PATCH = 112
"""The side of the square that a defect is drawn in."""
_MIDDLE = np.array([_PATCH / 2, _PATCH / 2])


class Mark(NamedTuple):
    """A patch's coverage from 0 to 1, and the share by which the mark changes the light of each pixel."""

    cover: Array
    change: Array


def _relief(cover: Array, depth: float) -> Array:
    """Return the shading of a hollow under light from the upper left."""
    down, across = np.gradient(cv2.GaussianBlur(cover, (0, 0), 1.5))
    return depth * (down + across) * -2.5


def _pinhole(random: Generator) -> Mark:
    cover = blob(random, _PATCH, random.uniform(2.5, 4), 0.05)
    return Mark(cover, -random.uniform(0.55, 0.8) * cover + _relief(cover, 0.15))


def _hard_crack(random: Generator) -> Mark:
    course = wandering_line(random, _MIDDLE, length=random.uniform(45, 90), wander=0.5)
    cover = stroke((_PATCH, _PATCH), course, width=random.uniform(3, 5))
    return Mark(cover, -random.uniform(0.55, 0.75) * cover + _relief(cover, 0.2))


def _crack(random: Generator) -> Mark:
    course = wandering_line(random, _MIDDLE, length=random.uniform(45, 90), wander=0.15)
    cover = stroke((_PATCH, _PATCH), course, width=random.uniform(1, 1.5))
    return Mark(cover, -random.uniform(0.25, 0.45) * cover)


def _spot(random: Generator) -> Mark:
    cover = blob(random, _PATCH, random.uniform(8, 16), 0.15)
    return Mark(cover, -random.uniform(0.15, 0.3) * cv2.GaussianBlur(cover, (0, 0), 2))


def _pit(random: Generator) -> Mark:
    cover = blob(random, _PATCH, random.uniform(6, 12), 0.05)
    return Mark(cover, _relief(cover, random.uniform(0.3, 0.5)) - 0.04 * cover)


def _impurity(random: Generator) -> Mark:
    cover = blob(random, _PATCH, random.uniform(6, 10), 0.45)
    return Mark(cover, -cover * (0.55 + 0.25 * random.uniform(-1, 1, cover.shape)))


_MARKS: dict[str, Callable[[Generator], Mark]] = {
    "pinhole": _pinhole,
    "hard crack": _hard_crack,
    "crack": _crack,
    "spot": _spot,
    "pit": _pit,
    "impurity": _impurity,
}
CLASSES = tuple(_MARKS)


def _glaze(random: Generator) -> Array:
    """Return a curved white surface under uneven light, with the lamps' reflections and some dust."""
    width, height = SIZE
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].astype(np.float32)
    turn = random.uniform(0, np.pi)
    across = x * np.cos(turn) + y * np.sin(turn) + random.uniform(-0.4, 0.4)
    along = x * np.sin(turn) - y * np.cos(turn)
    brightness = random.uniform(150, 195)
    curvature = random.uniform(0.05, 0.16)
    surface = brightness * (1 - curvature * across**2 + 0.04 * smooth_noise(random, SIZE, 200))
    for _ in range(random.integers(3)):
        from_highlight = across - random.uniform(-0.8, 0.8) + random.uniform(-0.2, 0.2) * along**2
        surface += random.uniform(20, 55) * np.exp(-np.square(from_highlight / random.uniform(0.03, 0.12)))
    dust = np.zeros((height, width), np.float32)
    dust[random.integers(height, size=30), random.integers(width, size=30)] = random.uniform(-0.7, 0.5, 30)
    return surface * (1 + 0.004 * smooth_noise(random, SIZE, 5) + cv2.GaussianBlur(dust, (0, 0), 0.8))


def render_ceramic(random: Generator, count: int) -> tuple[Image, Defects]:
    """Return a grey 640x480 image with `count` defects, up to twelve, and those defects with their masks."""
    surface = _glaze(random)
    labels = [CLASSES[index] for index in random.integers(len(CLASSES), size=count)]
    masks = []
    for label, cell in zip(labels, random.permutation(_COLUMNS * _ROWS), strict=False):
        x, y = (
            np.array([cell % _COLUMNS, cell // _COLUMNS]) * _CELL + random.integers(_CELL - _PATCH, size=2)
        ).tolist()
        mark = _MARKS[label](random)
        surface[y : y + _PATCH, x : x + _PATCH] *= 1 + mark.change
        masks.append(Bitmap.from_pixels(mark.cover > _MASK_COVERAGE, x, y))
    return photograph(random, surface, noise=1.5), Defects([mask_box(mask) for mask in masks], labels, masks=masks)
