"""Synthetic defects, painted on good images to show a discriminator which differences matter.

The ranges here are wide on purpose: they span what real defects do, and none is fitted to a product.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array
from flawline.models.appearance.levels.maps import BROAD, LINE, SPOT

_VISIBLE = {BROAD: 0.02, LINE: 0.05, SPOT: 0.05}
"""The least share of the exposure by which a synthetic defect changes its pixels."""
_KINDS_IN_ONE_IMAGE = BROAD, LINE, SPOT, LINE, SPOT, LINE, SPOT
_RADII = {BROAD: (20, 150), SPOT: (3, 16)}
"""Pixels."""
_AT_BORDER = 0.15
"""The share of defects that lie at the image's border, where parts chip."""
_BANDS = 0.4
"""The share of broad defects that cross the whole image, as a tool's mark does."""
_SUBPIXEL_BITS = 4

type Window = tuple[slice, slice]


class SyntheticDefect(NamedTuple):
    """A defect's kind, its boolean pixels, and their mean change as a share of the exposure."""

    kind: int
    pixels: Array
    contrast: float


def with_synthetic_defects(random: Generator, good: Array, exposure: float) -> tuple[Array, list[SyntheticDefect]]:
    """Return a working image with one broad defect and some small ones, and those of them that can be seen."""
    image, defects = good.astype(np.float32), []
    for kind in _KINDS_IN_ONE_IMAGE:
        mask = _soft_mask(random, kind, image)
        if not (pixels := mask > 100).any():
            continue
        x, y, width, height = cv2.boundingRect(mask)
        window = slice(y, y + height), slice(x, x + width)
        cover = (mask[window] / np.float32(255)).reshape(height, width, *[1] * (image.ndim - 2))
        change = cover * (np.clip(_filling(random, kind == BROAD, image, window, exposure), 0, 255) - image[window])
        image[window] += change
        if (contrast := float(np.abs(change[pixels[window]]).mean()) / exposure) > _VISIBLE[kind]:
            defects.append(SyntheticDefect(kind, pixels, contrast))
    return image.round(), defects


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _place(random: Generator, image: Array) -> Array:
    """Return an x and y, half of the time on detail, which is seldom background."""
    size = np.array(image.shape[1::-1])
    places = (random.random((3 if random.random() < 0.5 else 1, 2)) * size).astype(int)
    place = max(places, key=lambda corner: image[corner[1] :, corner[0] :][:12, :12].std())
    if random.random() < _AT_BORDER:
        axis = random.integers(2)
        place[axis] = random.integers(2) * size[axis]
    return place


def _soft_mask(random: Generator, kind: int, image: Array) -> Array:
    mask, centre = np.zeros(image.shape[:2], np.uint8), _place(random, image)
    if kind == LINE:
        points = ((_crack(random) + centre) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.polylines(mask, [points], False, 255, max(1, int(random.integers(-2, 4))), cv2.LINE_AA, _SUBPIXEL_BITS)
    elif kind == BROAD and random.random() < _BANDS:
        across = random.integers(2)
        (mask if across else mask.T)[centre[across] :][: round(_log_uniform(random, 30, 300))] = 255
    else:
        points = ((_blob(random, _log_uniform(random, *_RADII[kind])) + centre) * 2**_SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(mask, [points], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    return cv2.GaussianBlur(mask, (0, 0), _log_uniform(random, 0.3, 4 if kind == BROAD else 1))


def _crack(random: Generator) -> Array:
    """Return the points of a line through the origin that bends and zigzags."""
    headings = random.uniform(0, 2 * np.pi) + random.normal(0, random.uniform(0, 0.2), 32).cumsum()
    headings += random.normal(0, random.uniform(0, 0.6), 32)
    line = (np.column_stack([np.cos(headings), np.sin(headings)]) * _log_uniform(random, 0.8, 5)).cumsum(0)
    return line - line[16]


def _blob(random: Generator, radius: float) -> Array:
    """Return the outline of a rippled disc about the origin."""
    angles = np.linspace(0, 2 * np.pi, 24)
    ripple = sum(random.normal(0, 0.3 / order) * np.cos(order * angles + random.uniform(0, 7)) for order in range(2, 7))
    return np.column_stack([np.cos(angles), np.sin(angles)]) * (radius * np.exp(ripple))[:, None]


def _filling(random: Generator, broad: bool, image: Array, window: Window, exposure: float) -> Array:
    """Return a window darker, in another colour, with another grain, or as another place looks."""
    choice, good = random.random(), image[window]
    if choice < (0.15 if broad else 0.6):
        return good * np.float32(1 - _log_uniform(random, 0.15, 0.7))
    if choice < (0.25 if broad else 0.8):
        colour = random.uniform(0, 1.5 * exposure, image.shape[2:]).astype(np.float32)
        return good + np.float32(_log_uniform(random, 0.2, 1)) * (colour - good)
    if broad and choice < 0.8:
        return _other_grain(random, image, window)
    turn = cv2.getRotationMatrix2D(random.random(2) * image.shape[1::-1], random.uniform(20, 340), 1)
    elsewhere = cv2.warpAffine(image, turn, good.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return elsewhere * np.float32(random.uniform(0.6, 1.4))


def _other_grain(random: Generator, image: Array, window: Window) -> Array:
    smooth = cv2.blur(image, (9, 9))
    grain = np.roll(image - smooth, random.integers(0, 100, 2), (0, 1))[window]
    roughness = random.uniform(0, 0.5) if random.random() < 0.4 else random.uniform(1.3, 3)
    return (smooth[window] + np.float32(roughness) * grain) * np.float32(random.uniform(0.85, 1.15))
