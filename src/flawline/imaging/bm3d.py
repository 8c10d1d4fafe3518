"""BM3D denoising (Dabov et al., 2007), with groups of eight 8x8 blocks and the DCT on each axis.

All groups of a row of reference blocks are filtered together, with the group as the innermost axis, so that every
loop runs on vectors. A stack is (block, y, x, group).
"""

import math

import cv2
import numpy as np

from flawline.core.parallel import map_in_order, usable_cores
from flawline.core.types import Array, Image
from flawline.imaging.jit import compiled

_SIDE = 8
"""A block's side in pixels, and the number of blocks in a group. The loops are unrolled for it."""
_STEP = 4
"""The pixels from one reference block to the next: the side of a cell, of which a block has four."""
_REACH = 7
"""How many pixels from a reference block similar ones are looked for."""
_LANES = 16
"""The offsets along a row that are compared at once, from -_REACH on."""
_GROUPS = 32
"""The groups that are filtered at once."""
_HARD_SIGMAS = 2.7
"""The hard threshold in standard deviations of the noise: the paper's lambda 3D."""
_PAD = 12
"""The mirrored pixels around the image, which hold the search around its outermost blocks."""
_BAND_ROWS = 128
"""About so many rows of reference blocks make one job for a thread, or fewer if that leaves a core idle."""
_DCT = cv2.dct(np.eye(_SIDE, dtype=np.float32), flags=cv2.DCT_ROWS).T.copy()
_WINDOW = np.outer(np.kaiser(_SIDE, 2), np.kaiser(_SIDE, 2)).astype(np.float32)


@compiled
def _cell_distances(image: Array, top: int, cells: Array) -> None:
    """Fill (offset, column) with the squared differences between a row of 4x4 cells and their shifted selves."""
    width = 4 * cells.shape[1]
    sums = np.empty(width, np.float32)
    row0, row1, row2, row3 = image[top, _PAD:], image[top + 1, _PAD:], image[top + 2, _PAD:], image[top + 3, _PAD:]
    for offset in range(len(cells)):
        y = top + offset // _LANES - _REACH
        x = _PAD + offset % _LANES - _REACH
        shifted0, shifted1, shifted2, shifted3 = image[y, x:], image[y + 1, x:], image[y + 2, x:], image[y + 3, x:]
        for k in range(width):
            d0, d1, d2, d3 = row0[k] - shifted0[k], row1[k] - shifted1[k], row2[k] - shifted2[k], row3[k] - shifted3[k]
            sums[k] = d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
        distances = cells[offset]
        for k in range(len(distances)):
            distances[k] = sums[4 * k] + sums[4 * k + 1] + sums[4 * k + 2] + sums[4 * k + 3]


@compiled
def _match_blocks(upper: Array, lower: Array, keys: Array) -> None:
    """Fill (8, column) with the nearest blocks' keys: the bits of the distance, with the offset in the lowest eight."""
    count = keys.shape[1]
    keys[:] = 2**31 - 1
    distances = np.empty(count, np.float32)
    new = distances.view(np.int32)
    for offset in range(len(upper)):
        above, below = upper[offset], lower[offset]
        for k in range(count):
            distances[k] = above[k] + above[k + 1] + below[k] + below[k + 1] + np.float32(1)
        # The reference block itself must come first, also where all distances are nil.
        mask = np.int32(0 if offset == _REACH * _LANES + _REACH else ~255)
        for k in range(count):
            new[k] = (new[k] & mask) | np.int32(offset)
        for rank in range(_SIDE):
            kept = keys[rank]
            for k in range(count):
                kept[k], new[k] = min(kept[k], new[k]), max(kept[k], new[k])


@compiled
def _transform_axis(source: Array, target: Array, matrix: Array, outer: int) -> None:
    """Multiply one axis of a flat stack, the one that has `outer` places before it, by an 8x8 matrix."""
    before, after = source.reshape(outer, _SIDE, -1), target.reshape(outer, _SIDE, -1)
    for place in range(outer):
        rows = before[place]
        s0, s1, s2, s3, s4, s5, s6, s7 = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]
        for row in range(_SIDE):
            m0, m1, m2, m3, m4, m5, m6, m7 = matrix[row]
            products = after[place, row]
            for k in range(len(products)):
                products[k] = (
                    m0 * s0[k]
                    + m1 * s1[k]
                    + m2 * s2[k]
                    + m3 * s3[k]
                    + m4 * s4[k]
                    + m5 * s5[k]
                    + m6 * s6[k]
                    + m7 * s7[k]
                )


@compiled
def _transform(source: Array, target: Array, matrix: Array) -> None:
    """Transform all three axes into `target`; `source` is overwritten."""
    _transform_axis(source, target, matrix, 1)
    _transform_axis(target, source, matrix, _SIDE)
    _transform_axis(source, target, matrix, _SIDE * _SIDE)


@compiled
def _gather(image: Array, corners: Array, stack: Array) -> None:
    """Copy the blocks whose corners lie at these (block, group) flat indices of the image into a stack."""
    flat = image.reshape(-1)
    width = np.uint32(image.shape[1])
    for block in range(_SIDE):
        for group in range(_GROUPS):
            for y in range(_SIDE):
                start = np.uint32(corners[block, group] + y * width)
                place = np.uint32((block * _SIDE + y) * _SIDE * _GROUPS + group)
                for x in range(_SIDE):
                    stack[np.uint32(place + x * _GROUPS)] = flat[np.uint32(start + x)]


@compiled
def _aggregate(stack: Array, corners: Array, group_weights: Array, sums: Array, weights: Array) -> None:
    """Add the blocks to `sums`, and their weights at their corners alone: those get their window once, later."""
    flat = sums.reshape(-1)
    width = np.uint32(sums.shape[1])
    for block in range(_SIDE):
        for group in range(_GROUPS):
            weight = group_weights[group]
            weights.reshape(-1)[corners[block, group]] += weight
            for y in range(_SIDE):
                start = np.uint32(corners[block, group] + y * width)
                place = np.uint32((block * _SIDE + y) * _SIDE * _GROUPS + group)
                for x in range(_SIDE):
                    flat[np.uint32(start + x)] += weight * _WINDOW[y, x] * stack[np.uint32(place + x * _GROUPS)]


@compiled
def _shrink(spectrum: Array, pilot: Array, sigma: float, wiener: bool, group_weights: Array) -> None:
    """Threshold or Wiener-filter the groups' spectra, bar their means; one that keeps less noise weighs more."""
    values, guides = spectrum.reshape(-1, _GROUPS), pilot.reshape(-1, _GROUPS)
    kept = np.ones(_GROUPS, np.float32)
    threshold = np.float32(_HARD_SIGMAS * sigma)
    variance = np.float32(sigma * sigma)
    for row in range(1, len(values)):
        coefficients, guide = values[row], guides[row]
        for k in range(len(coefficients)):
            power = guide[k] * guide[k]
            share = power / (power + variance) if wiener else np.float32(abs(coefficients[k]) > threshold)
            coefficients[k] *= share
            kept[k] += share * share
    group_weights[:] = 1 / kept


@compiled
def _filter_rows(
    noisy: Array, guide: Array, sigma: float, wiener: bool, first: int, last: int, stride: int
) -> tuple[Array, Array]:
    """Filter the reference blocks in the rows of cells from `first` to before `last`, every `stride` cells."""
    sums, weights = np.zeros_like(noisy), np.zeros_like(noisy)
    cells = (noisy.shape[1] - 2 * _PAD) // _STEP
    offsets = (2 * _REACH + 1) * _LANES
    upper = np.empty((offsets, cells), np.float32)
    lower = np.empty((offsets, cells), np.float32)
    keys = np.empty((_SIDE, cells - 1), np.int32)
    corners = np.empty((_SIDE, _GROUPS), np.int64)
    group_weights = np.empty(_GROUPS, np.float32)
    stacks = np.zeros((3, _SIDE**3 * _GROUPS), np.float32)
    stack, spectrum, pilot = stacks[0], stacks[1], stacks[2]
    forward, inverse = _DCT.copy(), _DCT.T.copy()
    for row in range(first, last, stride):
        top = _PAD + _STEP * row
        upper, lower = lower, upper
        if row == first or stride > 1:
            _cell_distances(guide, top, upper)
        _cell_distances(guide, top + _STEP, lower)
        _match_blocks(upper, lower, keys)
        for start in range(0, cells - 1, _GROUPS * stride):
            for group in range(_GROUPS):
                column = min(start + group * stride, cells - 2)
                for block in range(_SIDE):
                    offset = keys[block, column] & 255
                    y = top + offset // _LANES - _REACH
                    x = _PAD + _STEP * column + offset % _LANES - _REACH
                    corners[block, group] = y * noisy.shape[1] + x
            if wiener:
                _gather(guide, corners, stack)
                _transform(stack, pilot, forward)
            _gather(noisy, corners, stack)
            _transform(stack, spectrum, forward)
            _shrink(spectrum, pilot, sigma, wiener, group_weights)
            _transform(spectrum, stack, inverse)
            _aggregate(stack, corners, group_weights, sums, weights)
    return sums, weights


def _estimate(noisy: Array, guide: Array, sigma: float, wiener: bool, stride: int) -> Array:
    """Return the estimate of one step, hard thresholding or Wiener filtering, with blocks matched on `guide`."""
    rows = (noisy.shape[0] - 2 * _PAD) // _STEP - 1
    bands = max(usable_cores(), rows // _BAND_ROWS)
    rows_per_band = 2 * math.ceil(rows / (2 * bands))  # Even, so that a stride of two goes on across bands.

    def filter_band(first: int) -> tuple[slice, tuple[Array, Array]]:
        last = min(first + rows_per_band, rows)
        band = slice(_STEP * first, _STEP * (last + 1) + 2 * _PAD)
        return band, _filter_rows(noisy[band], guide[band], sigma, wiener, 0, last - first, stride)

    sums, weights = np.zeros_like(noisy), np.zeros_like(noisy)
    for band, (band_sums, band_weights) in map_in_order(filter_band, range(0, rows, rows_per_band), ahead=1):
        sums[band] += band_sums
        weights[band] += band_weights
    weights = cv2.filter2D(weights, -1, _WINDOW, anchor=(_SIDE - 1, _SIDE - 1), borderType=cv2.BORDER_CONSTANT)
    return np.divide(sums, weights, out=noisy.copy(), where=weights > 1e-5)


def _both_steps(grey: Array, sigma: float, stride: int) -> Array:
    height, width = grey.shape
    noisy = np.pad(grey, ((_PAD, _PAD + -height % _SIDE), (_PAD, _PAD + -width % _SIDE)), "symmetric")
    basic = _estimate(noisy, noisy, sigma, False, stride)
    return _estimate(noisy, basic, max(sigma, 1e-3), True, stride)[_PAD : _PAD + height, _PAD : _PAD + width]


def bm3d(grey: Image, sigma: float, *, quick: bool = False) -> Array:
    """Return a grey image with white noise of standard deviation `sigma` removed, as float32.

    The first step thresholds the groups' spectra; the second Wiener-filters them, guided by the first. Blocks this
    small leave blotches, so the lowest frequencies are taken from a copy denoised at half the size.
    `quick` takes a quarter of the reference blocks.
    """
    noisy = grey.astype(np.float32)
    stride = 2 if quick else 1
    fine = _both_steps(noisy, float(sigma), stride)

    def halved(image: Array) -> Array:
        return cv2.resize(np.pad(image, [(0, side % 2) for side in image.shape], "edge"), None, fx=0.5, fy=0.5)

    blotches = cv2.GaussianBlur(_both_steps(halved(noisy), sigma / 2, stride) - halved(fine), (0, 0), 1)
    return fine + cv2.resize(blotches, None, fx=2, fy=2)[: fine.shape[0], : fine.shape[1]]
