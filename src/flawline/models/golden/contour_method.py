"""Finding a part as the centroid-distance paper does, and taking its pose from the matched contours."""

from collections.abc import Iterator, Sequence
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

_TIE_DISTANCE = 0.15
"""Descriptors that are this near to being the nearest all match, since a part may repeat a shape."""
_MAX_CODE_BITS = 3
"""Ring codes may differ in this many bits: equality is too fragile under noise."""
_MAX_SIZE_RATIO = 1.2
"""Matched contours' mean radii differ by less than this factor."""
_EDGE_ERROR_PX = 2
"""Segmentation may move a contour this far, which matters for small ones."""
_MAX_WINDOW_MATCHES = 60
"""The window search is cubic in the matches, so it looks at only the nearest."""
_LARGEST_CONTOURS = 4
"""Only the largest contours in a window propose poses: small ones give poor turns."""
_MIN_BASELINE_PX, _MAX_BASELINE_ERROR = 8, 0.05
"""Two centroids give a turn if they lie this far apart, and as far as the taught ones to within this share."""


class Shapes(NamedTuple):
    """An image's closed contours, and the segmented image that they were traced in."""

    outlines: list[Outline]
    segmented: Image

    @property
    def descriptors(self) -> Array:
        """One row for each outline."""
        return np.array([outline.descriptor for outline in self.outlines])


class ContourMatch(NamedTuple):
    """A contour of the taught part, and one like it in the scene."""

    taught: Outline
    seen: Outline


def shapes_in(grey: Image) -> Shapes:
    """Return the described contours of a uint8 image."""
    stages = extract_contours(grey)
    return Shapes([describe(contour) for contour in stages.contours], stages.segmented)


def taught_shapes(part: GoldenPart) -> Shapes:
    """Return the contours of a part's template that start in its compared zone."""
    shapes = shapes_in(cv2.convertScaleAbs(part.template.grey))

    def is_compared(outline: Outline) -> bool:
        x, y = np.round(outline.centroid + outline.points[0]).astype(int)
        return bool(part.template.zone[y, x])

    return shapes._replace(outlines=list(filter(is_compared, shapes.outlines)))


def matches(taught: Shapes, seen: Shapes) -> list[ContourMatch]:
    """Return the pairs that agree in descriptor, in texture and, which the paper leaves free, in size."""

    def agrees(match: ContourMatch) -> bool:
        ratio = (match.seen.distances.mean() + _EDGE_ERROR_PX) / (match.taught.distances.mean() + _EDGE_ERROR_PX)
        if abs(np.log(ratio)) >= np.log(_MAX_SIZE_RATIO):
            return False
        codes = texture_codes(taught.segmented, match.taught), texture_codes(seen.segmented, match.seen)
        return code_distance(*codes) <= _MAX_CODE_BITS

    pairs = two_way_matches(taught.descriptors, seen.descriptors, ties=_TIE_DISTANCE)
    return list(filter(agrees, (ContourMatch(taught.outlines[i], seen.outlines[j]) for i, j in pairs)))


def _windows(all_matches: Sequence[ContourMatch], side: float) -> Iterator[list[ContourMatch]]:
    """Share the matches out among square windows, each of which may hold one part."""
    remaining = list(all_matches)
    while remaining:
        distances = [np.abs(match.seen.centroid - remaining[0].seen.centroid).max() for match in remaining]
        near = [remaining[index] for index in np.argsort(distances, kind="stable")[:_MAX_WINDOW_MATCHES]]
        centroids = np.array([match.seen.centroid for match in near])
        inside = best_window(centroids, np.array([id(match.taught) for match in near]), (side, side))
        window = [near[index] for index in np.flatnonzero(inside)]
        remaining = [match for match in remaining if not any(match is taken for taken in window)]
        yield window


def _turns(window: Sequence[ContourMatch]) -> Iterator[tuple[ContourMatch, float]]:
    """Yield a match and a turn about it in radians: from each large contour's shape, and from pairs of centroids."""
    contours = {id(match.taught): match.taught for match in window}
    largest = sorted(contours, key=lambda key: -contours[key].distances.mean())[:_LARGEST_CONTOURS]
    window = [match for match in window if id(match.taught) in largest]
    for match in window:
        for turn in turns_between(match.taught, match.seen):
            yield match, turn
    for first, second in combinations(window, 2):
        taught_baseline = complex(*(second.taught.centroid - first.taught.centroid))
        seen_baseline = complex(*(second.seen.centroid - first.seen.centroid))
        length = abs(taught_baseline)
        if (
            length > _MIN_BASELINE_PX
            and abs(abs(seen_baseline) - length) < _EDGE_ERROR_PX + _MAX_BASELINE_ERROR * length
        ):
            yield first, float(np.angle(seen_baseline / taught_baseline))


def locate_by_contours(
    variants: Sequence[GoldenPart], taught: Sequence[Shapes], levels: list[Image], min_score: float
) -> list[list[Pose]]:
    """Return each variant's poses in a pyramid, given its `taught_shapes`.

    Contours propose the poses. The edges then refine and score them, as for `aligned`.
    """
    seen = shapes_in(levels[0])
    poses = []
    for part, shapes in zip(variants, taught, strict=True):
        middle = part.settings.anchor - part.locator.anchor
        guesses = [
            (*(match.seen.centroid + turned(middle - match.taught.centroid, turn)), turn, 0)
            for window in _windows(matches(shapes, seen), float(np.hypot(*part.template.size)))
            for match, turn in _turns(window)
        ]
        poses.append(part.locator.settle(levels, np.array(guesses, float).reshape(-1, 4), min_score))
    return poses
