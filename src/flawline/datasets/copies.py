"""Finding images of one physical part: other exposures, augmented copies and neighbouring frames."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import to_grey

_FINGERPRINT_SIDE = 16
"""A fingerprint has this many pixels a side: enough to tell parts apart, and too few to show noise."""
_DARK_FLOOR = 0.1
"""This share of the mean grey is added before the logarithm, so that noise in dark pixels does not dominate."""
_LIGHTING_SIGMA = 1.5
"""What is smoother than this, in a fingerprint's pixels, is taken for lighting and removed."""
IDENTICAL_DISTANCE = 1e-5
"""Fingerprints within this cosine distance differ only by rounding."""
_MAX_COPY_DISTANCE = 0.12
"""Fingerprints further apart than this cosine distance are never copies."""
_MAX_COPIES = 12
"""More near-copies of one part than this are taken for different parts that look alike."""
_MAX_CROWD_RATIO = 0.35
"""A copy lies within this share of the distance at which the crowd of look-alikes begins."""
_WINDOW = 2000
"""A fingerprint is compared with about this many to each side of it in sorted order, to bound the time."""
_BLOCK = _WINDOW // 4
"""This many fingerprints are compared with their window at once, to bound the memory."""
_MAX_GROUP_SHARE = 0.1
"""No group grows past this share of all images, or nothing could be held out."""
_COPY_MARK = re.compile(r"(_(jpe?g|png|bmp|tiff?))?\.rf\.[0-9a-f]{8,}$|[ _-]+(copy|aug|flip|rot)[a-z]*[ _-]?\d*$", re.I)
_FRAME = re.compile(r"(.*(?<![a-z])(?:mov|mp4|avi|mkv|frame|video)(?![a-z]).*?)(\d+)$", re.I)


def fingerprint(image: Image) -> Array:
    """Return a tiny picture of an image's detail, of length 1, that gain and gamma hardly change."""
    small = cv2.resize(to_grey(image), (_FINGERPRINT_SIDE, _FINGERPRINT_SIDE), interpolation=cv2.INTER_AREA).astype(
        np.float32
    )
    logs = np.log(small + _DARK_FLOOR * small.mean() + 1e-6)
    detail = logs - cv2.GaussianBlur(logs, (0, 0), _LIGHTING_SIGMA)
    return detail / (np.linalg.norm(detail) + 1e-6)


def alike_by_look(fingerprints: Array) -> list[tuple[float, int, int]]:
    """Return (distance, i, j) for the pairs of (N, side, side) fingerprints that are copies, flipped or turned.

    Parts in a fixture all look alike, so a pair counts only if it is much closer than the crowd around it.
    """
    # Copies have almost the same peakedness whichever way they lie, so after sorting they are near each other.
    order = np.argsort([np.abs(detail).sum() for detail in fingerprints], kind="stable")
    pairs = []
    for start in range(0, len(order), _BLOCK):
        rows = order[start : start + _BLOCK]
        columns = order[max(0, start - _WINDOW) : start + _WINDOW]
        distances = _least_distances(fingerprints[rows], fingerprints[columns])
        rank = min(_MAX_COPIES, len(columns) - 1)
        crowd_distance = np.partition(distances, rank, axis=1)[:, rank, None]
        close = distances < np.clip(_MAX_CROWD_RATIO * crowd_distance, IDENTICAL_DISTANCE, _MAX_COPY_DISTANCE)
        has_few_copies = close.sum(1, keepdims=True) <= _MAX_COPIES
        for row, column in np.argwhere(close & has_few_copies & (rows[:, None] != columns)):
            pairs.append((float(distances[row, column]), int(rows[row]), int(columns[column])))
    return pairs


def _least_distances(queries: Array, others: Array) -> Array:
    """Return (queries, others) cosine distances, each the least over the query's eight flips and quarter turns."""
    flat_others = others.reshape(len(others), -1)
    turns = [np.rot90(side, turn, (1, 2)) for side in (queries, queries[:, ::-1]) for turn in range(4)]
    return 1 - reduce(np.maximum, (turned.reshape(len(queries), -1) @ flat_others.T for turned in turns))


def alike_by_name(images: Sequence[Path]) -> Iterator[tuple[int, int]]:
    """Yield pairs whose names mark them as augmented copies of one image, or as neighbouring frames of a video.

    >>> list(alike_by_name([Path("a.png"), Path("b.png"), Path("a_flip.png")]))
    [(0, 2)]
    """
    names = [_COPY_MARK.subn("", image.stem) for image in images]
    marked = {name for name, marks in names if marks}
    first: dict[object, int] = {}
    frames = {}
    for index, (name, _) in enumerate(names):
        if name in marked and first.setdefault(name, index) != index:
            yield first[name], index
        if frame := _FRAME.match(name):
            frames[frame[1], int(frame[2])] = index
    for (video, number), index in sorted(frames.items()):
        if (video, number + 1) in frames:
            yield index, frames[video, number + 1]


def join(keys: Sequence[str], pairs: Sequence[tuple[int, int]]) -> list[str]:
    """Return the keys of groups, with the two groups of each pair of indices made one unless that grows too large.

    >>> join(["a", "b", "c"], [(0, 2)])
    ['c', 'b', 'c']
    """
    parents: dict[str, str] = {}
    sizes = Counter(keys)

    def root_of(key: str) -> str:
        while key in parents:
            key = parents[key]
        return key

    for pair in pairs:
        small, large = sorted((root_of(keys[index]) for index in pair), key=sizes.__getitem__)
        if small != large and sizes[small] + sizes[large] <= max(_MAX_COPIES, _MAX_GROUP_SHARE * len(keys)):
            parents[small] = large
            sizes[large] += sizes[small]
    return [root_of(key) for key in keys]
