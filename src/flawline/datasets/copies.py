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

_SIDE = 16
_CLOSE = 0.12
_CROWD = 12
"""More near-copies of one part than this are taken for different parts that look alike."""
_STANDS_OUT = 0.35
_WINDOW = 2000
_COPY_MARK = re.compile(r"(_(jpe?g|png|bmp|tiff?))?\.rf\.[0-9a-f]{8,}$|[ _-]+(copy|aug|flip|rot)[a-z]*[ _-]?\d*$", re.I)
_FRAME = re.compile(r"(.*(?<![a-z])(?:mov|mp4|avi|mkv|frame|video)(?![a-z]).*?)(\d+)$", re.I)


def fingerprint(image: Image) -> Array:
    """Return a tiny picture of an image's detail, of length 1, that gain and gamma hardly change."""
    small = cv2.resize(to_grey(image), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    logs = np.log(small + 0.1 * small.mean() + 1e-6)
    detail = logs - cv2.GaussianBlur(logs, (0, 0), 1.5)
    return detail / (np.linalg.norm(detail) + 1e-6)


def alike_by_look(prints: Array) -> list[tuple[float, int, int]]:
    """Return (distance, i, j) for the pairs of (N, side, side) fingerprints that are copies, flipped or turned.

    Parts in a fixture all look alike, so a pair counts only if it is much closer than the crowd around it.
    """
    # Copies have almost the same peakedness whichever way they lie, so after sorting they are near each other.
    order = np.argsort([np.abs(one).sum() for one in prints], kind="stable")
    pairs = []
    for start in range(0, len(order), _WINDOW // 4):
        rows, columns = order[start : start + _WINDOW // 4], order[max(0, start - _WINDOW) : start + _WINDOW]
        own, others = prints[rows], prints[columns].reshape(len(columns), -1)
        turns = [np.rot90(side, turn, (1, 2)) for side in (own, own[:, ::-1]) for turn in range(4)]
        distances = 1 - reduce(np.maximum, (turned.reshape(len(rows), -1) @ others.T for turned in turns))
        rank = min(_CROWD, len(columns) - 1)
        crowd = np.partition(distances, rank, axis=1)[:, rank, None]
        close = distances < np.clip(_STANDS_OUT * crowd, 1e-5, _CLOSE)
        for row, column in np.argwhere(close & (rows[:, None] != columns) & (close.sum(1, keepdims=True) <= _CROWD)):
            pairs.append((float(distances[row, column]), int(rows[row]), int(columns[column])))
    return pairs


def alike_by_name(images: Sequence[Path]) -> Iterator[tuple[int, int]]:
    """Yield pairs whose names mark them as augmented copies of one image, or as neighbouring frames of a video."""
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
    """Return the keys with each pair's made one. No group grows past a tenth of all, or nothing could be held out."""
    parents: dict[str, str] = {}
    sizes = Counter(keys)

    def top(key: str) -> str:
        while key in parents:
            key = parents[key]
        return key

    for pair in pairs:
        small, large = sorted((top(keys[index]) for index in pair), key=sizes.__getitem__)
        if small != large and sizes[small] + sizes[large] <= max(_CROWD, len(keys) / 10):
            parents[small] = large
            sizes[large] += sizes[small]
    return [top(key) for key in keys]
