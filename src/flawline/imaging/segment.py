"""A defect's own pixels, from the image and a box around it."""

import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled

RIM = 4
"""How many pixels around a box show its background."""


@compiled
def _smoothed(values: Array) -> Array:
    height, width = values.shape
    rows, both = np.empty_like(values), np.empty_like(values)
    for y in range(height):
        for x in range(width):
            rows[y, x] = (values[y, max(x - 1, 0)] + 2 * values[y, x] + values[y, min(x + 1, width - 1)]) / 4
    for y in range(height):
        for x in range(width):
            both[y, x] = (rows[max(y - 1, 0), x] + 2 * rows[y, x] + rows[min(y + 1, height - 1), x]) / 4
    return both


@compiled
def _off_background(window: Array, x0: int, y0: int, x1: int, y1: int) -> tuple[Array, float]:
    """Return each pixel's difference from a plane that fits most of the rim around the box, and the rim's own spread."""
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
def coverage(window: Array, x0: int, y0: int, x1: int, y1: int) -> Array:
    """Return how much of each pixel of a float32 window the defect in the box covers, from 0 to 1.

    Its outline lies where the difference from the background is half its usual height. The less the defect stands out
    from the background's own texture, the more the box has a say: a defect that cannot be seen fills its ellipse,
    so that a limit on size errs towards rejecting.
    """
    apart, spread = _off_background(window, x0, y0, x1, y1)
    height, width = apart.shape
    soft = _smoothed(apart)
    inside = soft[y0:y1, x0:x1]
    sign = np.float32(1 if (inside * inside * inside).sum() > 0 else -1)
    apart, soft = apart * sign, soft * sign
    inside, sharp = soft[y0:y1, x0:x1].ravel(), apart[y0:y1, x0:x1].ravel()
    core = inside > 0.7 * inside.max()
    peak = max(np.percentile(sharp[core], 65.0), 1e-3) if core.any() else 1e-3
    doubt = min(max(DOUBT_A * spread / peak - DOUBT_B, 0.0), 1.0)
    field = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            reach = ((2 * x + 1 - x0 - x1) / (x1 - x0)) ** 2 + ((2 * y + 1 - y0 - y1) / (y1 - y0)) ** 2
            seen = apart[y, x] + min(1.0, 4 * doubt) * (soft[y, x] - apart[y, x])
            field[y, x] = seen / peak - 0.5 + doubt * (LOWER + PRIOR * max(1 - reach, -0.6))
    field[: max(y0 - 1, 0)], field[y1 + 1 :], field[:, : max(x0 - 1, 0)], field[:, x1 + 1 :] = -0.5, -0.5, -0.5, -0.5
    kept = _linked_to((field > 0) & ((soft > 0.6 * soft[y0:y1, x0:x1].max()) | (field >= field.max())), field > 0)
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


DOUBT_A, DOUBT_B, LOWER, PRIOR = 6.0, 0.25, 0.15, 0.8
