"""Measuring defects, in one way for every method: a mask at full resolution, then length, width and area."""

import heapq
import math

import cv2
import numpy as np

from flawline.core.defects import SIZE_NAMES, Defects
from flawline.core.masks import Bitmap, Mask, mask_pixels
from flawline.core.types import Array, Image
from flawline.imaging.jit import compiled
from flawline.imaging.light import to_grey
from flawline.imaging.lines import hairline_pixels
from flawline.metrology.calibration import Scale
from flawline.metrology.segmentation import RIM, coverage, spots_in_box

_MAX_PIECES = 20
"""A broken defect's length is summed over so many of its largest pieces; the rest are crumbs."""
_MIN_HAIRLINE_PX = 100
"""A shorter box is not traced: noise does not average out along so short a path."""
_WIDE_BOX_PX = 50
_FLOODED_SHARE = 0.3
"""A mask that fills over this share of a box of over that width may be the ground around a hairline."""
_FULL_LENGTH_SHARE = 0.9
"""A mask over this share of its box's length is the whole defect already."""
_SLENDER_ASPECT = 3.0
"""From this many widths a defect is measured along its centre line; a squatter one, across its hull."""
_MIN_SOLIDITY = 0.6
"""A defect that fills less of its convex hull is a curled line, however squat the hull is."""
_TIP_PX = 0.3
"""How far a defect reaches beyond the centre of its last pixel: under half a pixel, since ends are round."""
_SIDES_PX = 0.8
"""What the two sides add to the width between the outermost pixels' centres."""
_MIN_STEP_PX = 6.0
_STEP_WIDTHS = 1.5
"""A centre line's points lie so many pixels and widths apart at least, so that a ragged edge adds no length."""


@compiled
def _geodesic_distances(pixels: Array, row: int, column: int) -> Array:
    """Return each pixel's distance from a start, walking only on `pixels`; -1 where none leads."""
    height, width = pixels.shape
    distances = np.full((height, width), -1.0)
    waiting = [(0.0, row, column)]
    distances[row, column] = 0
    while waiting:
        distance, row, column = heapq.heappop(waiting)
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                further = distance + (1.0 if y == row or x == column else math.sqrt(2))
                if pixels[y, x] and not 0 <= distances[y, x] <= further:
                    distances[y, x] = further
                    heapq.heappush(waiting, (further, y, x))
    return distances


@compiled
def centre_line(pixels: Array) -> Array:
    """Return (N, 2) x, y points from end to end of one connected piece of boolean `pixels`."""
    width = pixels.shape[1]
    anywhere = pixels.argmax()
    start = _geodesic_distances(pixels, anywhere // width, anywhere % width).argmax()
    distances = _geodesic_distances(pixels, start // width, start % width)
    rows, columns = np.nonzero(distances >= 0)
    longest = distances.max() + 1
    steps = max(1, int(longest / max(_MIN_STEP_PX, _STEP_WIDTHS * len(rows) / longest)))
    sums = np.zeros((steps, 3))
    for row, column in zip(rows, columns):  # noqa: B905 (Numba's zip has no strict)
        step = int(distances[row, column] / longest * steps)
        sums[step, 0] += column
        sums[step, 1] += row
        sums[step, 2] += 1
    line = np.empty((steps + 2, 2))
    line[1:-1] = sums[:, :2] / sums[:, 2:]
    # Each end lies on the line's own heading, as far out as the farthest pixel, so that a blunt end adds no slant.
    for end, near, inner, tip in ((0, 1, 2, start), (steps + 1, steps, steps - 1, distances.argmax())):
        to_tip = np.array([tip % width, tip // width]) - line[near]
        heading = line[near] - line[inner] if steps > 1 else to_tip + 1e-9
        heading = heading / np.sqrt((heading * heading).sum())
        line[end] = line[near] + heading * ((to_tip * heading).sum() + _TIP_PX)
    return line


def _length(line: Array) -> float:
    return float(np.hypot(*(line[1:] - line[:-1]).T).sum())


def sizes_of(cover: Array) -> tuple[list[Array], float, float]:
    """Return the lines that a defect's length is taken along, its width and its area, from its pixels' coverage.

    Each line is (N, 2) x, y points, and all is in pixels. Some pixel must be at least half covered.
    """
    pixels = cover >= 0.5
    area = float(cover.sum())
    hull = cv2.convexHull(cv2.findNonZero(pixels.view(np.uint8))).reshape(-1, 2).astype(np.float32)
    chord, diameter = _longest_chord(hull.astype(float))
    if diameter**2 < _SLENDER_ASPECT * area and area > _MIN_SOLIDITY * cv2.contourArea(hull):
        width = min(cv2.minAreaRect(hull)[1]) + _SIDES_PX
        return [chord], min(width, _length(chord)), area
    lines = _centre_lines(pixels)
    length = sum(map(_length, lines))
    # A crack that fades here and there is at least as long as its ends are apart.
    return lines if length > _length(chord) else [chord], area / max(length, 1), area


def _longest_chord(hull: Array) -> tuple[Array, float]:
    """Return the two tips of a hull of pixel centres, and the distance between the centres: its Feret diameter."""
    squared_distances = np.square(hull[:, None] - hull).sum(2)
    ends = hull[list(divmod(int(squared_distances.argmax()), len(hull)))]
    diameter = math.sqrt(squared_distances.max())
    if diameter == 0:
        return ends + np.array([(-0.5, 0), (0.5, 0)]), diameter
    return ends + np.outer((-_TIP_PX, _TIP_PX), (ends[1] - ends[0]) / diameter), diameter


def _centre_lines(pixels: Array) -> list[Array]:
    """Return the centre line of each piece, the largest first."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8))
    lines = []
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:_MAX_PIECES]:
        x, y, width, height, _ = stats[label]
        lines.append(centre_line(labels[y : y + height, x : x + width] == label) + np.array((x, y)))
    return lines


def _with_hairline(cover: Array, window: Array, box: tuple[int, int, int, int]) -> Array:
    """Where no pixel stands out, a hairline comes out as its darkest piece, or as its whole box. Trace it instead."""
    across, along = sorted((box[2] - box[0], box[3] - box[1]))
    if along < _MIN_HAIRLINE_PX:
        return cover
    flooded = across > _WIDE_BOX_PX and cover.sum() > _FLOODED_SHARE * across * along
    if not flooded and max(cv2.boundingRect((cover >= 0.5).view(np.uint8))[2:]) > _FULL_LENGTH_SHARE * along:
        return cover
    line = hairline_pixels(window, box)
    if line is None:
        return cover
    return np.maximum(line, 0 if flooded else cover, dtype=np.float32)


def _cover(image: Image, box: Array, mask: Mask | None) -> tuple[Array, int, int, int]:
    """Return a defect's coverage, the x and y of that window's corner, and the spots seen if it came with no mask."""
    height, width = image.shape[:2]
    x0, y0 = min(max(round(box[0]), 0), width - 1), min(max(round(box[1]), 0), height - 1)
    x1, y1 = max(min(round(box[2]), width), x0 + 1), max(min(round(box[3]), height), y0 + 1)
    left, top, right, bottom = max(x0 - RIM, 0), max(y0 - RIM, 0), min(x1 + RIM, width), min(y1 + RIM, height)
    if mask is None:
        window = to_grey(image[top:bottom, left:right]).astype(np.float32)
        inside = x0 - left, y0 - top, x1 - left, y1 - top
        cover = _with_hairline(coverage(window, *inside), window, inside)
        spots = spots_in_box(window, *inside)
    else:
        spots = 1
        cover = mask_pixels(mask, left, top, right, bottom).astype(np.float32)
    if cover.max() < 0.5:
        cover[y0 - top : y1 - top, x0 - left : x1 - left] = 1
    return cover, left, top, spots


def _sizes_in_mm(lines: list[Array], width: float, area: float, scale: Scale) -> tuple[float, float, float]:
    """Return length, width and area from `sizes_of`, with its lines moved into the image's coordinates."""
    length_px = sum(map(_length, lines))
    length_mm = sum(_length(scale.to_mm(line)) for line in lines)
    origin, right, below = scale.to_mm(lines[0].mean(0) + np.array([(0, 0), (1, 0), (0, 1)]))
    pixel_mm2 = abs(np.linalg.det([right - origin, below - origin]))
    return length_mm, width * pixel_mm2 * length_px / length_mm, area * pixel_mm2


def measured(image: Image, defects: Defects, least_score: float = 0.0, scale: Scale | None = None) -> Defects:
    """Return the defects with masks, sizes and counts, as far as they reach `least_score`.

    Millimetres need a `scale`. A defect keeps the mask that it has, and is not measured a second time.

    >>> image = np.full((40, 60), 200, np.uint8)
    >>> image[18:22, 10:50] = 80
    >>> scratch = measured(image, Defects([(8, 16, 52, 24)], ["scratch"]), scale=Scale.uniform(0.5))[0]
    >>> round(scratch.length_mm), round(scratch.width_mm)
    (20, 2)
    """
    masks, sizes, counts = defects.masks.copy(), defects.sizes.copy(), defects.counts.copy()
    unmeasured = np.isnan(sizes[:, SIZE_NAMES.index("length_mm" if scale else "length_px")])
    for index in np.flatnonzero((defects.scores >= least_score) & unmeasured):
        cover, left, top, spots = _cover(image, defects.boxes[index], masks[index])
        counts[index] = max(counts[index], spots)
        masks[index] = masks[index] or Bitmap.from_pixels(cover >= 0.5, left, top)
        lines, width, area = sizes_of(cover)
        sizes[index, :3] = sum(map(_length, lines)), width, area
        if scale:
            sizes[index, 3:] = _sizes_in_mm([np.add(line, (left, top)) for line in lines], width, area, scale)
    return defects.replace(masks=masks, sizes=sizes, counts=counts)
