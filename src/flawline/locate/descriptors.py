"""Describing and matching closed contours, as in the centroid-distance paper, sections 2.3 and 2.4."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image

POINTS = 128
"""The number of points that stand for a contour."""
BINS = 4
"""The length of the descriptor (equation 6)."""
RING_SAMPLES = 8
"""The number of bits in a local binary pattern (equation 10)."""
_OVERSAMPLING = 4
"""The centroid and the descriptor are taken from this many times `POINTS`, so that they vary less with the start."""
_RING_INSET_PX = 2
"""A ring's centre lies this far inside the contour, so that it is on the part and not on its blurred edge."""
_MIN_RING_RADIUS_PX = 4.0
_RING_RADIUS_SHARE = 0.12
"""A ring's radius as a share of the contour's, so that the code does not change with size."""
_HALF_CONTRAST = 127
"""Grey levels: half the step between the two sides of a segmented image."""
_NEAR_BEST_FIT = 0.9
"""A turn that fits this share as well as the best may be the true one of a nearly symmetric contour."""


class Outline(NamedTuple):
    """A closed contour, described about its centroid. Lengths are in pixels."""

    centroid: Array
    points: Array
    """(POINTS, 2), evenly spaced, from the centroid."""
    distances: Array
    """(POINTS,) distances of those points from the centroid."""
    descriptor: Array
    """(BINS,) centroid-distance histogram."""


def evenly_spaced(contour: Array, count: int = POINTS) -> Array:
    """Return `count` points at equal distances along a closed (N, 2) contour, which equation 4's centroid needs."""
    ring = np.vstack([contour, contour[:1]])
    arc_lengths = np.concatenate([[0], np.hypot(*np.diff(ring, axis=0).T).cumsum()])
    wanted = np.linspace(0, arc_lengths[-1], count, endpoint=False)
    return np.column_stack([np.interp(wanted, arc_lengths, ring[:, axis]) for axis in (0, 1)])


def centroid_distance_descriptor(distances: Array) -> Array:
    """Return the shares of the distances in four equal bins up to the largest (equation 6, normalised).

    >>> centroid_distance_descriptor(np.array([1.0, 3, 7, 8])).tolist()
    [0.25, 0.25, 0.0, 0.5]
    """
    bins = np.minimum(distances / max(distances.max(), 1e-9) * BINS, BINS - 1).astype(int)
    return np.bincount(bins, minlength=BINS) / len(distances)


def describe(contour: Array) -> Outline:
    """Return the centroid and descriptor of a closed contour of (N, 2) pixel positions."""
    # Pixel steps are longer on slants than the curve that they follow, so they are smoothed first.
    smooth = (np.roll(contour, 1, 0) + contour + np.roll(contour, -1, 0)) / 3
    points = evenly_spaced(smooth, _OVERSAMPLING * POINTS)
    centroid = points.mean(0)
    distances = np.hypot(*(points - centroid).T)
    descriptor = centroid_distance_descriptor(distances)
    return Outline(centroid, points[::_OVERSAMPLING] - centroid, distances[::_OVERSAMPLING], descriptor)


def two_way_matches(
    first: Array, second: Array, ratio: float = 0.8, *, ties: float | None = None
) -> list[tuple[int, int]]:
    """Return the pairs of rows that pass the nearest-neighbour ratio test in both directions (equations 7 to 9).

    The ratio is undefined for one candidate, which passes, and 0/0 for repeated shapes, which fail. With `ties`,
    every pair also passes that is within that distance of being the nearest both ways.

    >>> two_way_matches(np.array([[0.0], [1.0]]), np.array([[1.1], [0.1]]))
    [(0, 1), (1, 0)]
    """
    if not len(first) or not len(second):
        return []
    distances = np.linalg.norm(first[:, None] - second, axis=2)

    def passes_ratio_test(rows: Array) -> Array:
        ranked = np.sort(np.pad(rows, ((0, 0), (0, 1)), constant_values=np.inf), axis=1)
        nearest, second_nearest = ranked[:, :1], ranked[:, 1:2]
        passed = (rows == nearest) & (nearest < ratio * second_nearest)
        return passed if ties is None else passed | (rows <= nearest + ties)

    mutual = passes_ratio_test(distances) & passes_ratio_test(distances.T).T
    return [(int(row), int(column)) for row, column in np.argwhere(mutual)]


def ring_code(grey: Image, centre: Array, radius: float, start: float = 0.0, min_contrast: float = 0.0) -> int:
    """Return the rotation-invariant local binary pattern of a ring (equations 10 and 11).

    Samples are bilinear, the first at the angle `start` in radians. A bit is set where one is at least as bright as
    the centre. With `min_contrast` it is set where one differs by more either way: a ring on a silhouette has only
    brighter or only darker samples.
    """
    turns = start + np.arange(RING_SAMPLES) * 2 * np.pi / RING_SAMPLES
    points = np.vstack([centre, centre + radius * np.column_stack([np.cos(turns), np.sin(turns)])]).astype(np.float32)
    samples = cv2.remap(grey, points[None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0].astype(float)
    differences = samples[1:] - samples[0]
    bits = np.abs(differences) > min_contrast if min_contrast else differences >= 0
    return min(int(np.roll(bits, shift) @ 2 ** np.arange(RING_SAMPLES)) for shift in range(RING_SAMPLES))


def texture_codes(segmented: Image, outline: Outline) -> tuple[int, ...]:
    """Return the codes of rings about a contour's nearest and farthest points from its centroid (section 2.4, step 5).

    Each ring starts half a step off the line to the centroid, so that no sample grazes the edge.
    """
    radius = max(_MIN_RING_RADIUS_PX, _RING_RADIUS_SHARE * outline.distances.max())
    codes = []
    for point in outline.points[[outline.distances.argmin(), outline.distances.argmax()]]:
        start = float(np.arctan2(point[1], point[0])) + np.pi / RING_SAMPLES
        centre = outline.centroid + point * (1 - _RING_INSET_PX / max(np.hypot(*point), _RING_INSET_PX))
        codes.append(ring_code(segmented, centre, radius, start, _HALF_CONTRAST))
    return tuple(codes)


def code_distance(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    """Return the most bits in which two contours' ring codes differ, each at its best turn.

    >>> code_distance((0b00000111,), (0b11000011,))
    1
    """

    def rotations(code: int) -> list[int]:
        return [((code << shift) | (code >> (RING_SAMPLES - shift))) % 2**RING_SAMPLES for shift in range(RING_SAMPLES)]

    return max(
        min((rotated ^ second_code).bit_count() for rotated in rotations(first_code))
        for first_code, second_code in zip(first, second, strict=True)
    )


def best_window(centroids: Array, owners: Array, size: tuple[float, float]) -> Array:
    """Return which matches lie in the window of `size` pixels that holds matches of the most template contours.

    `centroids` are the matches' (N, 2) places in the scene, and `owners` numbers the template contour of each.
    The window stops wherever a centroid enters it, which finds what every stride would.
    """
    across, down = (
        (positions[None] - positions[:, None] >= 0) & (positions[None] - positions[:, None] <= side)
        for positions, side in zip(centroids.T, size, strict=True)
    )
    windows = (across[:, None] & down).reshape(-1, len(centroids))
    membership = np.equal.outer(owners, np.unique(owners)).astype(np.float32)
    return windows[((windows @ membership) > 0).sum(1).argmax()]


def turns_between(taught: Outline, seen: Outline, max_turns: int = 4) -> Array:
    """Return the clockwise turns, in radians, that best lay `taught` on `seen`; several if it is symmetric."""
    taught_spectrum, seen_spectrum = (np.fft.fft(outline.points @ (1, 1j)) for outline in (taught, seen))
    correlation = np.fft.ifft(seen_spectrum * taught_spectrum.conj())
    fits = np.abs(correlation)
    is_peak = (fits >= np.roll(fits, 1)) & (fits > np.roll(fits, -1))
    peaks = np.flatnonzero(is_peak & (fits > _NEAR_BEST_FIT * fits.max()))
    return np.angle(correlation[peaks[np.argsort(-fits[peaks])[:max_turns]]])
