"""A defect's own pixels, from the image and a box around it.

A `window` is the float32 grey image around the box, and a `residual` its difference from the background. `soft` is the
residual of the slightly blurred window, and `sharp` that of the window itself.
"""

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled
from flawline.imaging.spots import count_spots

RIM = 4
"""How many pixels around a box show its background."""
_VISIBLE_SIGMAS = 3.5
"""A defect whose greatest difference is fewer standard deviations of the smoothed background cannot be seen."""
_CLEAR_SIGMAS = 16.0
"""From so many, noise does not move its outline at half height."""
_MAX_OPPOSITE_SHARE = 0.4
"""A defect that also differs the other way by more than this share is a lit relief, with no one height to halve."""
_CORE_SHARE = 0.7
"""A clear defect's usual height is taken from its pixels above this share of the peak."""
_SEED_SHARE = 0.6
"""Pixels above this share of the peak are surely the defect's."""

_BACKGROUND_STEP_PX = 150
"""The background is sampled one pixel further apart for each such length of the window's width plus height."""
_PLANE_FITS = 3
_SIGMA_PER_MEDIAN = 1.48
"""A normal distribution's standard deviation over its median absolute deviation."""
_INLIER_SIGMAS = 2.5
"""Pixels further from the background's plane belong to some mark, and do not steer the fit."""

_MIN_PIECE_SHARE = 0.25
"""A faint piece with less than this share of the heaviest one's weight is noise."""
_SPANNING_LEVELS = 0.55, 0.45, 0.36, 0.29, 0.23, 0.18
"""The shares of the peak that are tried, each about four fifths of the last."""
_SPANNING_SHARE = 0.88
"""A piece this share of its box's width and height reaches across it: boxes are drawn a little loose."""
_DARK_PREFERENCE = 20
"""Highlights lie beside many a hollow, so a faint defect counts as bright only if that weighs so many times more."""
_FAINT_OUTLINE_SHARE = 0.4
"""A faint defect's outline lies at this share of its usual height: under half, so that noise cuts fewer gaps."""
_THIN_SHARE = 0.15
"""A defect is thin if no disc inside it has a radius over this share of its box's shorter side."""
_ELLIPSE_WEIGHT = 0.4
_ELLIPSE_RADIUS_SQUARED = 0.8
_MAX_ELLIPSE_PENALTY = 0.6
"""The prior for a compact defect: pixels gain within that squared radius of the box, and lose up to this outside."""
_MIN_CLOSING_PX, _MAX_CLOSING_PX = 3, 15
"""The diameter of the disc that fills a faint defect's gaps. For a compact one it is a third of the box."""


@compiled
def _subtract_background(window: Array, x0: int, y0: int, x1: int, y1: int) -> tuple[Array, float]:
    """Return each pixel's difference from a plane that fits most of the rim around the box, and the rim's spread."""
    height, width = window.shape
    step = 1 + (height + width) // _BACKGROUND_STEP_PX
    rimless = (x1 - x0) * (y1 - y0) > height * width - 8 * step**2
    capacity = height * width // step
    xs, ys, greys = np.empty(capacity), np.empty(capacity), np.empty(capacity)
    count = 0
    for y in range(0, height, step):
        for x in range(0, width, step):
            if count < len(xs) and (rimless or count == 0 or not (x0 <= x < x1 and y0 <= y < y1)):
                xs[count], ys[count], greys[count] = x - width / 2, y - height / 2, window[y, x]
                count += 1
    xs, ys, greys = xs[:count], ys[:count], greys[:count]
    level = np.median(greys)
    across = down = spread = 0.0
    for _ in range(_PLANE_FITS):
        errors = greys - level - across * xs - down * ys
        spread = _SIGMA_PER_MEDIAN * np.median(np.abs(errors)) + 1e-6
        inliers = np.abs(errors) < _INLIER_SIGMAS * spread
        level += (errors * inliers).sum() / inliers.sum()
        across += (errors * inliers * xs).sum() / ((inliers * xs * xs).sum() + 1)
        down += (errors * inliers * ys).sum() / ((inliers * ys * ys).sum() + 1)
    residual = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            residual[y, x] = window[y, x] - level - across * (x - width / 2) - down * (y - height / 2)
    return residual, spread


@compiled
def _linked_to(strong: Array, weak: Array) -> Array:
    """Return the weak pixels that hang together with a strong one: hysteresis thresholding."""
    height, width = weak.shape
    kept = strong.copy()
    waiting = [(y, x) for y in range(height) for x in range(width) if strong[y, x]]
    while waiting:
        row, column = waiting.pop()
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                if weak[y, x] and not kept[y, x]:
                    kept[y, x] = True
                    waiting.append((y, x))
    return kept


@compiled
def _at_half_height(residual: Array, soft: Array, peak: float) -> Array:
    """Return the coverage of what is over half the peak, and hangs together with something that clearly is."""
    height, width = residual.shape
    field = residual / np.float32(peak) - np.float32(0.5)
    kept = _linked_to((field > 0) & (soft > _SEED_SHARE * soft.max()), field > 0)
    cover = np.zeros((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            up, down, left, right = max(y - 1, 0), min(y + 1, height - 1), max(x - 1, 0), min(x + 1, width - 1)
            neighbours = ((up, x), (down, x), (y, left), (y, right))
            # Between a pixel inside and one outside, the outline lies where the field passes through zero.
            shift = 0.0
            for row, column in neighbours:
                if kept[row, column] != kept[y, x] and field[row, column] * field[y, x] < 0:
                    shift = max(shift, 0.5 - field[y, x] / (field[y, x] - field[row, column]))
            cover[y, x] = 1 - shift if kept[y, x] else shift
    return cover


def _pieces(field: Array) -> Array:
    """Return the positive pieces of a field, without those that weigh little beside the heaviest."""
    _, labels = cv2.connectedComponents((field > 0).view(np.uint8))
    weights = np.bincount(labels.ravel(), np.maximum(field, 0).ravel())
    return (weights >= max(_MIN_PIECE_SHARE * weights.max(), 1e-9))[labels]


def _spanning(soft: Array) -> Array:
    """Return the largest piece at the highest level at which it reaches across the box, as a boxed defect does."""
    softer = cv2.GaussianBlur(soft, (0, 0), 1)
    peak = softer.max()
    for share in _SPANNING_LEVELS:
        above = softer >= min(share * peak, peak)
        _, labels = cv2.connectedComponents(above.view(np.uint8))
        largest = labels == np.bincount(labels[above]).argmax()
        if (cv2.boundingRect(largest.view(np.uint8))[2:] >= _SPANNING_SHARE * np.array(soft.shape[::-1])).all():
            break
    return largest


def _faint_pixels(soft: Array) -> Array:
    """Return the pixels of a box whose defect hardly stands out. Unless thin, it leans to the box's ellipse."""
    y_squared, x_squared = (np.square((2 * np.arange(side) + 1) / side - 1) for side in soft.shape)
    radius_squared = y_squared[:, None] + x_squared
    cubes = np.exp(-radius_squared) * soft * soft * soft
    bright = cubes[cubes > 0].sum() > -_DARK_PREFERENCE * cubes[cubes < 0].sum()
    if not bright:
        soft = -soft
    if soft.max() <= 0:
        return radius_squared < 1

    field = soft / np.median(soft[soft >= _SEED_SHARE * soft.max()]) - _FAINT_OUTLINE_SHARE
    pixels = _pieces(field)
    closing_px = _MIN_CLOSING_PX
    inner_radius = cv2.distanceTransform(np.pad(pixels, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    if inner_radius > _THIN_SHARE * min(soft.shape):
        prior = np.maximum(_ELLIPSE_RADIUS_SQUARED - radius_squared, -_MAX_ELLIPSE_PENALTY)
        pixels = _pieces(field + _ELLIPSE_WEIGHT * prior)
        closing_px = min(max(_MIN_CLOSING_PX, min(soft.shape) // 3 | 1), _MAX_CLOSING_PX)
    return _closed(pixels, closing_px) | _spanning(soft)


def _closed(pixels: Array, diameter: int) -> Array:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
    padded = cv2.morphologyEx(np.pad(pixels, diameter).view(np.uint8), cv2.MORPH_CLOSE, disc)
    return padded[diameter:-diameter, diameter:-diameter]


def spots_in_box(window: Array, x0: int, y0: int, x1: int, y1: int) -> int:
    """Return how many separate spots stand out in a box of a float32 window; at least 1."""
    residual, spread = _subtract_background(cv2.GaussianBlur(window, (3, 3), 0), x0, y0, x1, y1)
    soft = residual[y0:y1, x0:x1]
    difference = soft if soft.max() > -soft.min() else -soft
    return count_spots(difference, difference > 0.5 * difference.max(), spread)


def coverage(window: Array, x0: int, y0: int, x1: int, y1: int) -> Array:
    """Return how much of each pixel of a float32 window the defect in the box covers, from 0 to 1.

    A clear defect's outline lies where its difference from the background is half its usual height. One that cannot
    be seen at all fills its box's ellipse, so that a limit on size errs towards rejecting.
    """
    smooth = cv2.GaussianBlur(window, (3, 3), 0)
    residual, spread = _subtract_background(smooth, x0, y0, x1, y1)
    box = np.s_[y0:y1, x0:x1]
    soft = residual[box]
    bright_peak, dark_peak = float(soft.max()), -float(soft.min())
    opposite_peak, peak = sorted((bright_peak, dark_peak))
    cover = np.zeros_like(window)
    if peak < _VISIBLE_SIGMAS * spread:
        cover[box] = _faint_pixels(np.zeros_like(soft))
    elif peak < _CLEAR_SIGMAS * spread or opposite_peak > _MAX_OPPOSITE_SHARE * peak:
        cover[box] = _faint_pixels(soft)
    else:
        near = np.s_[max(y0 - 1, 0) : y1 + 1, max(x0 - 1, 0) : x1 + 1]
        sign = np.float32(1 if bright_peak > dark_peak else -1)
        sharp = sign * (residual + window - smooth)[near]
        soft = sign * residual[near]
        core = np.sort(sharp[soft > _CORE_SHARE * peak])
        usual_height = max(float(core[len(core) * 2 // 3]), 1e-3)
        cover[near] = _at_half_height(sharp, soft, usual_height)
    return cover
