"""From a map of differences to named defects in the scene."""

from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.defects import UNKNOWN_OBJECT, Defects, score_of
from flawline.core.masks import Bitmap
from flawline.core.types import Array
from flawline.imaging.regions import regions_above
from flawline.imaging.spots import count_spots
from flawline.models.golden.template import Difference, Template, grey_of

MISSING, EXTRA, DISPLACED, DEFORMED = "missing material", "extra material", "displaced feature", "deformed outline"
SURFACE, COLOUR, SHADE, STRAY = "surface mark", "wrong colour", "wrong shade", UNKNOWN_OBJECT
LABELS = (MISSING, EXTRA, DISPLACED, DEFORMED, SURFACE, COLOUR, SHADE, STRAY)
_AROUND = 10


@dataclass
class _Mark:
    label: str
    strength: float
    points: Array
    """(N, 2) x, y of its pixels in the template."""
    count: int
    """How many separate spots those pixels form."""


def find_marks(
    strength: Array, difference: Difference, template: Template, to_scene: Array, size: tuple[int, int], least: float
) -> Defects:
    """Return the places whose strength reaches `least`, or else the strongest, in a scene of `size`."""
    peak = float(strength.max())
    if peak <= 0:
        return Defects()
    marks = []
    for x, y, pixels, _ in regions_above(strength, min(least, 0.99 * peak), 3):
        left, top = max(x - _AROUND, 0), max(y - _AROUND, 0)
        cells = np.s_[top : y + pixels.shape[0] + _AROUND, left : x + pixels.shape[1] + _AROUND]
        own = np.zeros(strength[cells].shape, bool)
        own[y - top : y - top + pixels.shape[0], x - left : x - left + pixels.shape[1]] = pixels
        marks += _marks_in(cells, own, strength[cells], difference, template)
    return Defects.concatenate([_in_scene(mark, to_scene, size) for mark in _with_displacements(marks)])


def _marks_in(
    cells: tuple[slice, slice], own: Array, strength: Array, difference: Difference, template: Template
) -> list[_Mark]:
    """Wide filters blur a defect, so its pixels are those that differ by a good share of what it does at most."""
    window = tuple(slice(2 * span.start, 2 * span.stop) for span in cells)
    plain, excess = difference.plain[window], difference.excess[window]
    height, width = plain.shape[:2]
    inside, strengths = (np.repeat(np.repeat(cell, 2, 0), 2, 1)[:height, :width] for cell in (own, strength))
    sizes, excesses = np.abs(plain).max(2), np.abs(excess).max(2) * inside
    seeds = (excesses >= 0.5 * excesses.max()) & inside | (strengths >= max(0.9 * strengths[inside].max(), 1e-6)) & (
        excesses > 0.2 * excesses.max()
    )
    near = cv2.dilate(seeds.astype(np.uint8), np.ones((2 * template.tolerance + 3,) * 2, np.uint8)) > 0
    # Beyond the zone a defect is followed as far as it goes; inside, an edge within its tolerance is no part of it.
    allowed = near | ~template.zone[window] | (excesses > 0)
    _, pieces = cv2.connectedComponents(
        ((sizes >= 0.5 * np.percentile(sizes[seeds], 80)) & allowed | seeds).astype(np.uint8)
    )
    pixels = np.isin(pieces, pieces[seeds])
    grey, corner = grey_of(plain), (window[1].start, window[0].start)
    # The median of a normal noise's size is 0.675 of its standard deviation.
    noise = float(np.median(sizes[~pixels])) / 0.675 if not pixels.all() else 0.0
    marks = []
    for side in (pixels & (grey >= 0), pixels & (grey < 0)):
        if side.any() and side.sum() >= 0.2 * pixels.sum():
            label = _label(side, plain, template.solid[window], template)
            points = np.argwhere(side)[:, ::-1] + corner
            marks.append(_Mark(label, float(strength[own].max()), points, count_spots(sizes, side, noise)))
    if len(marks) == 2 and {mark.label for mark in marks} != {MISSING, EXTRA}:
        label = max(marks, key=lambda mark: len(mark.points)).label
        # A dent's highlight and its shadow are one spot.
        count = max(mark.count for mark in marks)
        return [_Mark(label, marks[0].strength, np.argwhere(pixels)[:, ::-1] + corner, count)]
    return marks


def _label(pixels: Array, plain: Array, solid: Array, template: Template) -> str:
    change = plain[pixels].mean(0)
    if np.ptp(change) > abs(change.mean()):
        return COLOUR
    if template.solid.any():
        part, ground = template.tones
        towards_ground = np.percentile(grey_of(plain)[pixels] / (ground - part or 1), (20, 80))
        on_part = solid[pixels].mean() > 0.5
        at_outline = cv2.morphologyEx(solid.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))[
            pixels
        ].mean()
        if towards_ground[1] > (0.4 if at_outline else 0.6) if on_part else towards_ground[0] < -0.35:
            return (
                DEFORMED
                if at_outline > 0.5 and np.ptp(np.argwhere(pixels), axis=0).max() > 24
                else MISSING
                if on_part
                else EXTRA
            )
    return SURFACE


def _with_displacements(marks: list[_Mark]) -> list[_Mark]:
    """Join missing and extra material of like amount, close together: that is one feature out of its place."""
    for gone in [mark for mark in marks if mark.label == MISSING]:
        reach = 3 * np.ptp(gone.points, axis=0).max()
        for index, extra in enumerate(marks):
            alike = extra.label == EXTRA and 0.6 < len(extra.points) / len(gone.points) < 1.67
            if alike and np.linalg.norm(extra.points.mean(0) - gone.points.mean(0)) < reach:
                gone.label, gone.strength = DISPLACED, max(gone.strength, extra.strength)
                gone.points = np.vstack([gone.points, marks.pop(index).points])
                break
    return marks


def _in_scene(mark: _Mark, to_scene: Array, size: tuple[int, int]) -> Defects:
    low = mark.points.min(0) - 1
    pixels = np.zeros((mark.points.max(0) + 2 - low)[::-1], np.uint8)
    pixels[tuple((mark.points - low).T[::-1])] = 255
    placed = np.clip(mark.points @ to_scene[:, :2].T + to_scene[:, 2], 0, np.subtract(size, 1))
    (x0, y0), (x1, y1) = (
        np.round(placed.min(0)).astype(int).tolist(),
        (np.round(placed.max(0)).astype(int) + 1).tolist(),
    )
    matrix = np.column_stack([to_scene[:, :2], to_scene[:, :2] @ low + to_scene[:, 2] - (x0, y0)])
    turned = cv2.warpAffine(pixels, matrix, (x1 - x0, y1 - y0))
    mask = Bitmap.from_pixels(turned >= min(128, max(turned.max(), 1)), x0, y0)
    return Defects([(x0, y0, x1, y1)], [mark.label], [score_of(mark.strength)], [mask], counts=[mark.count])
