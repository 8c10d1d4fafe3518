"""Finding a part as the centroid-distance paper does, and taking its pose from the matched contours."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.boxes import turned
from flawline.core.inspection import Pose
from flawline.core.types import Array, Image
from flawline.imaging.contours import extract_contours
from flawline.locate.descriptors import (
    Outline,
    best_window,
    code_distance,
    describe,
    texture_codes,
    turns_between,
    two_way_matches,
)
from flawline.models.golden.part import GoldenPart

_TIES = 0.15
_MOST_BITS = 3
_SIZE_RATIO = 1.2
_MOST_IN_A_WINDOW = 60
_LARGEST = 4


class Shapes(NamedTuple):
    outlines: list[Outline]
    segmented: Image


def shapes_in(grey: Image) -> Shapes:
    stages = extract_contours(grey)
    return Shapes([describe(contour) for contour in stages.contours], stages.segmented)


def taught_shapes(part: GoldenPart) -> Shapes:
    shapes = shapes_in(cv2.convertScaleAbs(part.template.grey))
    inside = [
        own
        for own in shapes.outlines
        if part.template.zone[tuple(np.round(own.centroid + own.points[0]).astype(int)[::-1])]
    ]
    return shapes._replace(outlines=inside)


def matches(taught: Shapes, seen: Shapes) -> list[tuple[Outline, Outline]]:
    """Return the pairs that agree in descriptor, in texture and, which the paper leaves free, in size."""
    first, second = (np.array([outline.descriptor for outline in own.outlines]) for own in (taught, seen))
    pairs = [(taught.outlines[i], seen.outlines[j]) for i, j in two_way_matches(first, second, ties=_TIES)]
    return [
        (one, other)
        for one, other in pairs
        if abs(np.log((other.distances.mean() + 2) / (one.distances.mean() + 2))) < np.log(_SIZE_RATIO)
        and code_distance(texture_codes(taught.segmented, one), texture_codes(seen.segmented, other)) <= _MOST_BITS
    ]


def _guesses(pairs: Sequence[tuple[Outline, Outline]], middle: Array, side: float) -> Array:
    """Return placements of the part's `middle`, window by window, from contours' turns and from centroid pairs."""
    guesses, left = [], list(pairs)
    while left:
        near = sorted(left, key=lambda pair: float(np.abs(pair[1].centroid - left[0][1].centroid).max()))[
            :_MOST_IN_A_WINDOW
        ]
        inside = best_window(
            np.array([seen.centroid for _, seen in near]), np.array([id(one) for one, _ in near]), (side, side)
        )
        window = [pair for pair, own in zip(near, inside, strict=True) if own]
        left = [pair for pair in left if not any(pair is other for other in window)]
        largest = sorted({id(one): one for one, _ in window}.values(), key=lambda one: -one.distances.mean())[:_LARGEST]
        window = [pair for pair in window if any(pair[0] is one for one in largest)]
        turns = [(one, seen, turn) for one, seen in window for turn in turns_between(one, seen)]
        for (one, seen), (other, also) in combinations(window, 2):
            taught, found = complex(*(other.centroid - one.centroid)), complex(*(also.centroid - seen.centroid))
            if abs(taught) > 8 and abs(abs(found) - abs(taught)) < 2 + 0.05 * abs(taught):
                turns.append((one, seen, np.angle(found / taught)))
        guesses += [(*(seen.centroid + turned(middle - one.centroid, turn)), turn, 0) for one, seen, turn in turns]
    return np.array(guesses, float).reshape(-1, 4)


def locate_by_contours(
    variants: Sequence[GoldenPart], taught: Sequence[Shapes], levels: list[Image], least: float
) -> list[list[Pose]]:
    """Return each variant's poses. The edges then refine and score them, as for `aligned`."""
    seen, poses = shapes_in(levels[0]), []
    for part, shapes in zip(variants, taught, strict=True):
        guesses = _guesses(
            matches(shapes, seen), part.settings.anchor - part.locator.anchor, float(np.hypot(*part.template.size))
        )
        poses.append(part.locator.settle(levels, guesses, least))
    return poses
