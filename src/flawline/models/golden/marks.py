"""From a map of differences to named defects in the scene."""

from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.defects import MISPLACED_PART, UNKNOWN_OBJECT, Defects, score_of
from flawline.core.masks import Bitmap
from flawline.core.types import Array
from flawline.imaging.regions import regions_above
from flawline.imaging.spots import count_spots
from flawline.models.golden.template import Difference, Template, grey_of

MISSING = "missing material"
EXTRA = "extra material"
DISPLACED = "displaced feature"
DEFORMED = "deformed outline"
SURFACE = "surface mark"
COLOUR = "wrong colour"
SHADE = "wrong shade"
STRAY = UNKNOWN_OBJECT
LABELS = (MISSING, EXTRA, DISPLACED, DEFORMED, SURFACE, COLOUR, SHADE, STRAY, MISPLACED_PART)

_CONTEXT_CELLS = 10
"""A defect's pixels are sought this many cells of the strength map around its region. A cell is 2 px square."""
_SEED_SHARE = 0.5
"""A pixel with this share of the region's greatest excess surely belongs to the defect."""
_PEAK_SHARE, _PEAK_SEED_SHARE = 0.9, 0.2
"""Where the strength has this share of its peak, this smaller share of the excess will do, as on a faint line."""
_SEED_PERCENTILE = 80
"""A defect ends where it differs by half of what this percentile of its seeds does."""
_MIN_SIDE_SHARE = 0.2
"""The brighter or darker side of a defect counts by itself if it has this share of the pixels."""
_MEDIAN_TO_SIGMA = 0.675
"""The median of a normal noise's size, in standard deviations."""
_MISSING_AT_OUTLINE, _MISSING_INSIDE, _EXTRA_OUTSIDE = 0.4, 0.6, 0.35
"""The shares of the way between the part's and the background's grey from which a change is one of material."""
_MIN_DEFORMED_PX = 24
"""A change of material that hugs the outline for longer is a deformation, and not a nick or burr."""
_DISPLACED_AREA_RATIOS = 0.6, 1.67
"""Extra material within these multiples of the missing may be the same feature..."""
_DISPLACED_REACH = 3
"""...if it lies within this many of the feature's lengths."""


@dataclass
class _Mark:
    label: str
    strength: float
    points: Array
    """(N, 2) x, y of its pixels in the template."""
    count: int
    """How many separate spots those pixels form."""


def find_marks(
    strength: Array,
    difference: Difference,
    template: Template,
    to_scene: Array,
    size: tuple[int, int],
    min_strength: float,
) -> Defects:
    """Return the places whose strength reaches `min_strength`, or else the strongest, in a scene of `size`.

    `strength` is a map from `Variation.strength`, and `to_scene` the (2, 3) map from the template into the scene.
    """
    peak = float(strength.max())
    if peak <= 0:
        return Defects()
    marks = []
    for x, y, pixels, _ in regions_above(strength, min(min_strength, 0.99 * peak), 3):
        height, width = pixels.shape
        left, top = max(x - _CONTEXT_CELLS, 0), max(y - _CONTEXT_CELLS, 0)
        cells = np.s_[top : y + height + _CONTEXT_CELLS, left : x + width + _CONTEXT_CELLS]
        region = np.zeros(strength[cells].shape, bool)
        region[y - top : y - top + height, x - left : x - left + width] = pixels
        marks += _marks_in(cells, region, strength[cells], difference, template)
    return Defects.concatenate([_in_scene(mark, to_scene, size) for mark in _with_displacements(marks)])


def _marks_in(
    cells: tuple[slice, slice], region: Array, strength: Array, difference: Difference, template: Template
) -> list[_Mark]:
    """Return the marks of one `region` within some `cells` of the strength map: two if material has moved."""
    window = tuple(slice(2 * span.start, 2 * span.stop) for span in cells)
    corner = window[1].start, window[0].start
    plain = difference.plain[window]
    contrast = np.abs(plain).max(2)
    pixels = _defect_pixels(
        region, strength, contrast, difference.excess[window], template.zone[window], template.tolerance
    )
    noise = 0.0 if pixels.all() else float(np.median(contrast[~pixels])) / _MEDIAN_TO_SIGMA
    peak = float(strength[region].max())
    brighter = grey_of(plain) >= 0
    marks = []
    for side in (pixels & brighter, pixels & ~brighter):
        if side.any() and side.sum() >= _MIN_SIDE_SHARE * pixels.sum():
            label = _label(side, plain, template.solid[window], template)
            marks.append(_Mark(label, peak, np.argwhere(side)[:, ::-1] + corner, count_spots(contrast, side, noise)))
    if len(marks) == 2 and {mark.label for mark in marks} != {MISSING, EXTRA}:
        label = max(marks, key=lambda mark: len(mark.points)).label
        # A dent's highlight and its shadow are one spot.
        count = max(mark.count for mark in marks)
        return [_Mark(label, peak, np.argwhere(pixels)[:, ::-1] + corner, count)]
    return marks


def _defect_pixels(
    region: Array, strength: Array, contrast: Array, excess: Array, zone: Array, tolerance: int
) -> Array:
    """Wide filters blur a defect, so its pixels are those that differ by a good share of what it does at most.

    `region` and `strength` are at half the size of the other maps.
    """
    height, width = contrast.shape
    region, strength = (np.repeat(np.repeat(cells, 2, 0), 2, 1)[:height, :width] for cells in (region, strength))
    excess = np.abs(excess).max(2) * region
    at_peak = strength >= max(_PEAK_SHARE * strength[region].max(), 1e-6)
    seeds = region & (excess >= _SEED_SHARE * excess.max())
    seeds |= at_peak & (excess > _PEAK_SEED_SHARE * excess.max())
    near_seeds = cv2.dilate(seeds.astype(np.uint8), np.ones((2 * tolerance + 3,) * 2, np.uint8)) > 0
    # Beyond the zone a defect is followed as far as it goes; inside, an edge within its tolerance is no part of it.
    allowed = near_seeds | ~zone | (excess > 0)
    differing = contrast >= 0.5 * np.percentile(contrast[seeds], _SEED_PERCENTILE)
    _, pieces = cv2.connectedComponents((differing & allowed | seeds).astype(np.uint8))
    return np.isin(pieces, pieces[seeds])


def _label(pixels: Array, plain: Array, solid: Array, template: Template) -> str:
    change = plain[pixels].mean(0)
    if np.ptp(change) > abs(change.mean()):
        return COLOUR
    if not template.solid.any():
        return SURFACE
    part_grey, background_grey = template.tones
    towards_background = grey_of(plain)[pixels] / (background_grey - part_grey or 1)
    low, high = np.percentile(towards_background, (20, 80))
    outline = cv2.morphologyEx(solid.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    share_at_outline = outline[pixels].mean()
    on_part = solid[pixels].mean() > 0.5
    if on_part:
        is_material = high > (_MISSING_AT_OUTLINE if share_at_outline else _MISSING_INSIDE)
    else:
        is_material = low < -_EXTRA_OUTSIDE
    if not is_material:
        return SURFACE
    if share_at_outline > 0.5 and np.ptp(np.argwhere(pixels), axis=0).max() > _MIN_DEFORMED_PX:
        return DEFORMED
    return MISSING if on_part else EXTRA


def _with_displacements(marks: list[_Mark]) -> list[_Mark]:
    """Join missing and extra material of like amount, close together: that is one feature out of its place."""
    min_ratio, max_ratio = _DISPLACED_AREA_RATIOS
    for missing in [mark for mark in marks if mark.label == MISSING]:
        reach = _DISPLACED_REACH * np.ptp(missing.points, axis=0).max()
        for index, extra in enumerate(marks):
            alike = extra.label == EXTRA and min_ratio < len(extra.points) / len(missing.points) < max_ratio
            if alike and np.linalg.norm(extra.points.mean(0) - missing.points.mean(0)) < reach:
                missing.label = DISPLACED
                missing.strength = max(missing.strength, extra.strength)
                missing.points = np.vstack([missing.points, marks.pop(index).points])
                break
    return marks


def _in_scene(mark: _Mark, to_scene: Array, size: tuple[int, int]) -> Defects:
    corner = mark.points.min(0) - 1
    pixels = np.zeros((mark.points.max(0) + 2 - corner)[::-1], np.uint8)
    columns, rows = (mark.points - corner).T
    pixels[rows, columns] = 255
    linear, shift = to_scene[:, :2], to_scene[:, 2]
    placed = np.clip(mark.points @ linear.T + shift, 0, np.subtract(size, 1))
    x0, y0 = np.round(placed.min(0)).astype(int).tolist()
    x1, y1 = (np.round(placed.max(0)).astype(int) + 1).tolist()
    warped = cv2.warpAffine(pixels, np.column_stack([linear, linear @ corner + shift - (x0, y0)]), (x1 - x0, y1 - y0))
    mask = Bitmap.from_pixels(warped >= min(128, max(warped.max(), 1)), x0, y0)
    return Defects([(x0, y0, x1, y1)], [mark.label], [score_of(mark.strength)], [mask], counts=[mark.count])
