"""Made-up defects, painted on good images to show a network which differences matter."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array
from flawline.models.appearance.features import BROAD, LINE, SPOT

_VISIBLE = {BROAD: 0.02, LINE: 0.05, SPOT: 0.05}
"""The least share of the exposure by which a made-up defect changes its pixels."""
_MARKS = 6


class MadeUp(NamedTuple):
    kind: int
    pixels: Array
    contrast: float


def _between(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _place(random: Generator, image: Array) -> Array:
    """Return an x and y: sometimes at the border, where parts chip, and often on detail, which is seldom background."""
    size = np.array(image.shape[1::-1])
    places = (random.random((3 if random.random() < 0.5 else 1, 2)) * size).astype(int)
    place = max(places, key=lambda own: image[own[1] :, own[0] :][:12, :12].std())
    if random.random() < 0.15:
        axis = random.integers(2)
        place[axis] = random.integers(2) * size[axis]
    return place


def _shape(random: Generator, kind: int, image: Array) -> Array:
    """Return a defect's soft mask."""
    mask, centre = np.zeros(image.shape[:2], np.uint8), _place(random, image)
    if kind == LINE:
        turns = random.uniform(0, 2 * np.pi) + random.normal(0, random.uniform(0, 0.2), 32).cumsum()
        turns += random.normal(0, random.uniform(0, 0.6), 32)
        line = (np.column_stack([np.cos(turns), np.sin(turns)]) * _between(random, 0.8, 5)).cumsum(0)
        points = ((line - line[16] + centre) * 16).astype(np.int32)
        cv2.polylines(mask, [points], False, 255, max(1, int(random.integers(-2, 4))), cv2.LINE_AA, 4)
    elif kind == BROAD and random.random() < 0.4:
        across = random.integers(2)
        (mask if across else mask.T)[centre[across] :][: round(_between(random, 30, 300))] = 255
    else:
        angles, radius = np.linspace(0, 2 * np.pi, 24), _between(random, *((20, 150) if kind == BROAD else (3, 16)))
        ripple = sum(random.normal(0, 0.3 / k) * np.cos(k * angles + random.uniform(0, 7)) for k in range(2, 7))
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * (radius * np.exp(ripple))[:, None]
        cv2.fillPoly(mask, [((ring + centre) * 16).astype(np.int32)], 255, cv2.LINE_AA, 4)
    return cv2.GaussianBlur(mask, (0, 0), _between(random, 0.3, 4 if kind == BROAD else 1))


def _filling(random: Generator, broad: bool, image: Array, window: tuple[slice, slice], exposure: float) -> Array:
    """Return a window darker, in another colour, with another grain, or as another place looks."""
    choice, own = random.random(), image[window]
    if choice < (0.15 if broad else 0.6):
        return own * np.float32(1 - _between(random, 0.15, 0.7))
    if choice < (0.25 if broad else 0.8):
        colour = random.uniform(0, 1.5 * exposure, image.shape[2:]).astype(np.float32)
        return own + np.float32(_between(random, 0.2, 1)) * (colour - own)
    if broad and choice < 0.8:
        smooth = cv2.blur(image, (9, 9))
        grain = np.roll(image - smooth, random.integers(0, 100, 2), (0, 1))[window]
        roughness = random.uniform(0, 0.5) if random.random() < 0.4 else random.uniform(1.3, 3)
        return (smooth[window] + np.float32(roughness) * grain) * np.float32(random.uniform(0.85, 1.15))
    turn = cv2.getRotationMatrix2D(random.random(2) * image.shape[1::-1], random.uniform(20, 340), 1)
    moved = cv2.warpAffine(image, turn, own.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return moved * np.float32(random.uniform(0.6, 1.4))


def spoiled(random: Generator, good: Array, exposure: float) -> tuple[Array, list[MadeUp]]:
    """Return a working image with one broad defect and some small ones, and those of them that can be seen."""
    image, defects = good.astype(np.float32), []
    for kind in (BROAD, *(LINE, SPOT) * (_MARKS // 2)):
        mask = _shape(random, kind, image)
        if not (pixels := mask > 100).any():
            continue
        x, y, width, height = cv2.boundingRect(mask)
        window = slice(y, y + height), slice(x, x + width)
        share = (mask[window] / np.float32(255)).reshape(height, width, *[1] * (image.ndim - 2))
        change = share * (np.clip(_filling(random, kind == BROAD, image, window, exposure), 0, 255) - image[window])
        image[window] += change
        if (contrast := float(np.abs(change[pixels[window]]).mean()) / exposure) > _VISIBLE[kind]:
            defects.append(MadeUp(kind, pixels, contrast))
    return image.round(), defects
