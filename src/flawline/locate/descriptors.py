"""Describing and matching closed contours, as in the centroid-distance paper, sections 2.3 and 2.4."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image

POINTS = 128
BINS = 4
RING_SAMPLES = 8


class Outline(NamedTuple):
    centroid: Array
    points: Array
    """(POINTS, 2), evenly spaced, from the centroid."""
    distances: Array
    descriptor: Array


def evenly_spaced(contour: Array, count: int = POINTS) -> Array:
    """Return points at equal distances along a closed contour, which equation 4's centroid needs."""
    ring = np.vstack([contour, contour[:1]])
    along = np.concatenate([[0], np.hypot(*np.diff(ring, axis=0).T).cumsum()])
    places = np.linspace(0, along[-1], count, endpoint=False)
    return np.column_stack([np.interp(places, along, ring[:, axis]) for axis in (0, 1)])


def centroid_distance_descriptor(distances: Array) -> Array:
    """Return the shares of the distances in four equal bins up to the largest (equation 6, normalised)."""
    bins = np.minimum(distances / max(distances.max(), 1e-9) * BINS, BINS - 1).astype(int)
    return np.bincount(bins, minlength=BINS) / len(distances)


def describe(contour: Array) -> Outline:
    # Pixel steps are longer on slants than the curve that they follow, so they are smoothed first.
    smooth = (np.roll(contour, 1, 0) + contour + np.roll(contour, -1, 0)) / 3
    points = evenly_spaced(smooth, 4 * POINTS)
    centroid = points.mean(0)
    distances = np.hypot(*(points - centroid).T)
    return Outline(centroid, points[::4] - centroid, distances[::4], centroid_distance_descriptor(distances))


def two_way_matches(
    first: Array, second: Array, ratio: float = 0.8, *, ties: float | None = None
) -> list[tuple[int, int]]:
    """Return the pairs of descriptors that pass the nearest-neighbour ratio test in both directions (equations 7 to 9).

    The ratio is undefined for one candidate, which passes, and 0/0 for repeated shapes, which fail. With `ties`,
    every pair passes that is within that distance, and within it of being the nearest both ways.
    """
    if not len(first) or not len(second):
        return []
    distances = np.linalg.norm(first[:, None] - second, axis=2)

    def clear(rows: Array) -> Array:
        ranked = np.sort(np.pad(rows, ((0, 0), (0, 1)), constant_values=np.inf), axis=1)
        passed = (rows == ranked[:, :1]) & (ranked[:, :1] < ratio * ranked[:, 1:2])
        return passed if ties is None else passed | (rows <= ranked[:, :1] + ties)

    return [(int(i), int(j)) for i, j in np.argwhere(clear(distances) & clear(distances.T).T)]


def ring_code(grey: Image, centre: Array, radius: float, start: float = 0.0, least: float = 0.0) -> int:
    """Return the rotation-invariant local binary pattern of a ring (equations 10 and 11).

    Samples are bilinear, the first at the angle `start`. A bit is set where one is brighter than the centre by over
    `least`, or darker by as much: a ring on a silhouette has only the one or the other.
    """
    turns = start + np.arange(RING_SAMPLES) * 2 * np.pi / RING_SAMPLES
    places = np.vstack([centre, centre + radius * np.column_stack([np.cos(turns), np.sin(turns)])]).astype(np.float32)
    middle, *ring = cv2.remap(grey, places[None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0].astype(
        float
    )
    differences = np.array(ring) - middle
    bits = np.abs(differences) > least if least else differences >= 0
    return min(int(np.roll(bits, shift) @ 2 ** np.arange(RING_SAMPLES)) for shift in range(RING_SAMPLES))


def texture_codes(segmented: Image, outline: Outline) -> tuple[int, ...]:
    """Return the codes of rings about a contour's nearest and farthest points from its centroid (section 2.4, step 5).

    Each ring starts half a step off the line to the centroid, so that no sample grazes the edge.
    """
    codes = []
    for point in outline.points[[outline.distances.argmin(), outline.distances.argmax()]]:
        start = float(np.arctan2(point[1], point[0])) + np.pi / RING_SAMPLES
        inside = outline.centroid + point * (1 - 2 / max(np.hypot(*point), 2))
        codes.append(ring_code(segmented, inside, max(4.0, 0.12 * outline.distances.max()), start, 127))
    return tuple(codes)


def code_distance(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    """Return the most bits in which two contours' rings differ, each at its best turn."""

    def turns(code: int) -> list[int]:
        return [((code << shift) | (code >> (RING_SAMPLES - shift))) % 2**RING_SAMPLES for shift in range(RING_SAMPLES)]

    return max(
        min((turned ^ other).bit_count() for turned in turns(one)) for one, other in zip(first, second, strict=True)
    )


def best_window(centroids: Array, owners: Array, size: tuple[float, float]) -> Array:
    """Return which matches lie in the window of `size` that holds those of the most template contours, their `owners`.

    The window stops wherever a centroid enters it, which finds what every stride would.
    """
    across, down = (
        (own[None] - own[:, None] >= 0) & (own[None] - own[:, None] <= side)
        for own, side in zip(centroids.T, size, strict=True)
    )
    windows = (across[:, None] & down).reshape(-1, len(centroids))
    owned = np.equal.outer(owners, np.unique(owners)).astype(np.float32)
    return windows[((windows @ owned) > 0).sum(1).argmax()]


def turns_between(taught: Outline, seen: Outline, most: int = 4) -> Array:
    """Return the clockwise turns, in radians, that best lay one contour on another; several if it is symmetric."""
    first, second = (np.fft.fft(outline.points @ (1, 1j)) for outline in (taught, seen))
    fits = np.fft.ifft(second * first.conj())
    sizes = np.abs(fits)
    peaks = np.flatnonzero((sizes >= np.roll(sizes, 1)) & (sizes > np.roll(sizes, -1)) & (sizes > 0.9 * sizes.max()))
    return np.angle(fits[peaks[np.argsort(-sizes[peaks])[:most]]])
