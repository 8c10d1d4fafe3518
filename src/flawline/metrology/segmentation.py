"""A defect's own pixels, from the image and a box around it."""

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled
from flawline.imaging.spots import count_spots

RIM = 4
"""How many pixels around a box show its background."""
_VISIBLE, _CLEAR = 3.5, 16.0
"""A defect's greatest difference, in standard deviations of the smoothed background."""
_DARK_FIRST = 20


@compiled
def _off_background(window: Array, x0: int, y0: int, x1: int, y1: int) -> tuple[Array, float]:
    """Return each pixel's difference from a plane that fits most of the rim around the box, and the rim's spread."""
    height, width = window.shape
    step = 1 + (height + width) // 150
    count, whole = 0, (x1 - x0) * (y1 - y0) > height * width - 8 * step**2
    xs, ys, greys = np.empty(height * width // step), np.empty(height * width // step), np.empty(height * width // step)
    for y in range(0, height, step):
        for x in range(0, width, step):
            if count < len(xs) and (whole or count == 0 or not (x0 <= x < x1 and y0 <= y < y1)):
                xs[count], ys[count], greys[count] = x - width / 2, y - height / 2, window[y, x]
                count += 1
    xs, ys, greys = xs[:count], ys[:count], greys[:count]
    level, across, down, spread = np.median(greys), 0.0, 0.0, 0.0
    for _ in range(3):
        errors = greys - level - across * xs - down * ys
        spread = 1.48 * np.median(np.abs(errors)) + 1e-6
        near = np.abs(errors) < 2.5 * spread
        level += (errors * near).sum() / near.sum()
        across += (errors * near * xs).sum() / ((near * xs * xs).sum() + 1)
        down += (errors * near * ys).sum() / ((near * ys * ys).sum() + 1)
    apart = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            apart[y, x] = window[y, x] - level - across * (x - width / 2) - down * (y - height / 2)
    return apart, spread


@compiled
def _linked_to(strong: Array, weak: Array) -> Array:
    """Return the weak pixels that hang together with a strong one."""
    height, width = weak.shape
    kept, waiting = strong.copy(), [(y, x) for y in range(height) for x in range(width) if strong[y, x]]
    while waiting:
        row, column = waiting.pop()
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                if weak[y, x] and not kept[y, x]:
                    kept[y, x] = True
                    waiting.append((y, x))
    return kept


@compiled
def _at_half_height(apart: Array, soft: Array, peak: float) -> Array:
    """Return the coverage of what is over half the peak, and hangs together with something that clearly is."""
    height, width = apart.shape
    field = apart / np.float32(peak) - np.float32(0.5)
    kept = _linked_to((field > 0) & (soft > 0.6 * soft.max()), field > 0)
    cover = np.zeros((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            up, down, left, right = max(y - 1, 0), min(y + 1, height - 1), max(x - 1, 0), min(x + 1, width - 1)
            neighbours = ((up, x), (down, x), (y, left), (y, right))
            # Between a pixel inside and one outside, the outline lies where the field passes through zero.
            own, shift = np.float32(kept[y, x]), 0.0
            for row, column in neighbours:
                if kept[row, column] != kept[y, x] and field[row, column] * field[y, x] < 0:
                    shift = max(shift, 0.5 - field[y, x] / (field[y, x] - field[row, column]))
            cover[y, x] = own - shift if kept[y, x] else shift
    return cover


def _pieces(field: Array) -> Array:
    """Return the positive pieces of a field that have at least a quarter of the weight of the heaviest."""
    _, numbers = cv2.connectedComponents((field > 0).view(np.uint8))
    weights = np.bincount(numbers.ravel(), np.maximum(field, 0).ravel())
    return (weights >= max(0.25 * weights.max(), 1e-9))[numbers]


def _spanning(soft: Array) -> Array:
    """Return the largest piece at the highest level at which it reaches across the box, as a boxed defect does."""
    softer = cv2.GaussianBlur(soft, (0, 0), 1)
    peak = softer.max()
    for share in (0.55, 0.45, 0.36, 0.29, 0.23, 0.18):
        above = softer >= min(share * peak, peak)
        _, numbers = cv2.connectedComponents(above.view(np.uint8))
        largest = numbers == np.bincount(numbers[above]).argmax()
        if (cv2.boundingRect(largest.view(np.uint8))[2:] >= 0.88 * np.array(soft.shape[::-1])).all():
            break
    return largest


def _in_doubt(soft: Array) -> Array:
    """Return the pixels of a box whose defect hardly stands out. Unless thin, it leans to the box's ellipse."""
    y, x = (np.square((2 * np.arange(side) + 1) / side - 1) for side in soft.shape)
    reach = y[:, None] + x
    cubes = np.exp(-reach) * soft * soft * soft
    # Highlights lie beside many a hollow, so a defect is taken for bright only if there is little that is dark.
    soft = soft if cubes[cubes > 0].sum() > -_DARK_FIRST * cubes[cubes < 0].sum() else -soft
    if soft.max() <= 0:
        return reach < 1
    field = soft / np.median(soft[soft >= 0.6 * soft.max()]) - 0.4
    pixels, side = _pieces(field), 3
    if cv2.distanceTransform(np.pad(pixels, 1).view(np.uint8), cv2.DIST_L2, 3).max() > 0.15 * min(soft.shape):
        pixels, side = _pieces(field + 0.4 * np.maximum(0.8 - reach, -0.6)), min(max(3, min(soft.shape) // 3 | 1), 15)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    closed = cv2.morphologyEx(np.pad(pixels, side).view(np.uint8), cv2.MORPH_CLOSE, disc)[side:-side, side:-side]
    return closed | _spanning(soft)


def spots_in_box(window: Array, x0: int, y0: int, x1: int, y1: int) -> int:
    """Return how many separate spots stand out in a box of a float32 window; at least 1."""
    apart, spread = _off_background(cv2.GaussianBlur(window, (3, 3), 0), x0, y0, x1, y1)
    soft = apart[y0:y1, x0:x1]
    difference = soft if soft.max() > -soft.min() else -soft
    return count_spots(difference, difference > 0.5 * difference.max(), spread)


def coverage(window: Array, x0: int, y0: int, x1: int, y1: int) -> Array:
    """Return how much of each pixel of a float32 window the defect in the box covers, from 0 to 1.

    A clear defect's outline lies where its difference from the background is half its usual height. One that cannot
    be seen at all fills its box's ellipse, so that a limit on size errs towards rejecting.
    """
    smooth = cv2.GaussianBlur(window, (3, 3), 0)
    apart, spread = _off_background(smooth, x0, y0, x1, y1)
    box, cover = np.s_[y0:y1, x0:x1], np.zeros_like(window)
    soft = apart[box]
    low, high = float(soft.min()), float(soft.max())
    if max(high, -low) < _VISIBLE * spread:
        cover[box] = _in_doubt(np.zeros_like(soft))
    elif max(high, -low) < _CLEAR * spread or min(high, -low) > 0.4 * max(high, -low):
        cover[box] = _in_doubt(soft)
    else:
        near, sign = np.s_[max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1], np.float32(1 if high > -low else -1)
        sharp, soft = sign * (apart + window - smooth)[near], sign * apart[near]
        core = np.sort(sharp[soft > 0.7 * max(high, -low)])
        cover[near] = _at_half_height(sharp, soft, max(float(core[len(core) * 2 // 3]), 1e-3))
    return cover
