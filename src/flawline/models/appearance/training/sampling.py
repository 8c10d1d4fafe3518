"""What the appearance method takes from each teaching image, in memory that does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.errors import FlawlineError
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.types import Array, Image
from flawline.datasets.copies import fingerprint
from flawline.imaging.frames import FrameStats, frame_stats
from flawline.imaging.planes import GRID, shrunk
from flawline.models.appearance.features import CELL, FeatureExtractor
from flawline.models.appearance.training.synthetic_defects import spoiled
from flawline.models.options import TeachingImage

_CELLS, _COARSE_PATCHES = 200_000, 16_000
_LEAST_SPOILED, _MOST_SPOILED = 120, 1200
_LEAST_LOOKS = 60
_SPOILED_SIDE = 256
_CELLS_A_DEFECT = 6


class Painted(NamedTuple):
    kind: int
    contrast: float
    cells: Array


class Gleaned(NamedTuple):
    cells: Array
    """(N, D) fine features, as float16."""
    defects: list[Painted]
    coarse: Array
    whole: Array
    """The first row is of the image as it is, and any others of nudged copies."""
    frame: FrameStats
    fingerprint: Array


def for_each[Result](
    work: Callable[[int, Image], Result],
    eyes: FeatureExtractor,
    shots: Sequence[TeachingImage],
    stage: str,
    progress: Progress,
) -> Iterator[Result]:
    """Yield `work` of each shot's number and working image."""

    def on(number: int) -> Result:
        working = shots[number].working()
        if eyes.region is not None and eyes.region.shape != working.shape[:2]:
            cause = "has another size than the image with the marked region"
            raise FlawlineError(shots[number].name, cause, "Teach from one camera")
        return work(number, working)

    for done, result in enumerate(map_in_order(on, range(len(shots)), ahead=1), 1):
        progress.advance(stage, done / len(shots))
        yield result


def _telling(random: Generator, features: Array, count: int) -> Array:
    """Return `count` cells: half of them the most unusual, which are dust and rare detail, and the rest by lot."""
    if len(features) > count:
        some = features[:: max(1, len(features) // 500)]
        apart = (features - some.mean(0)) / (some.std(0) + 0.1 * some.std() + np.float32(1e-6))
        lots = random.random(len(features))
        lots[np.einsum("ij,ij->i", apart, apart).argsort()[::-1][: count // 2]] = -1
        features = features[lots.argsort()[:count]]
    return features.astype(np.float16)


def _made_up(random: Generator, eyes: FeatureExtractor, fitted: Image, exposure: float) -> Iterator[Painted]:
    top, left = (random.integers(max(side - _SPOILED_SIDE, 0) // GRID + 1) * GRID for side in fitted.shape[:2])
    image, defects = spoiled(random, fitted[top : top + _SPOILED_SIDE, left : left + _SPOILED_SIDE], exposure)
    features = eyes.cells(image, exposure)
    for kind, pixels, contrast in defects:
        covered = pixels.reshape(len(features), CELL, -1, CELL).mean((1, 3))
        cells = random.choice(features[covered >= min(0.5, 0.6 * covered.max())], _CELLS_A_DEFECT)
        yield Painted(kind, contrast, cells.astype(np.float16))


def _nudged(random: Generator, fitted: Image) -> Image:
    """Return an image as it would be had the part lain a little differently."""
    size = np.array(fitted.shape[1::-1])
    matrix = cv2.getRotationMatrix2D(size / 2, random.uniform(-5, 5), random.uniform(0.97, 1.05))
    matrix[:, 2] += random.uniform(-1, 1, 2) * size / 40
    return cv2.warpAffine(fitted, matrix, size, borderMode=cv2.BORDER_REFLECT)


def glean(eyes: FeatureExtractor, shots: Sequence[TeachingImage], progress: Progress) -> list[Gleaned]:
    spoilings = np.clip(2 * len(shots), _LEAST_SPOILED, _MOST_SPOILED) / len(shots)
    looks = -(-_LEAST_LOOKS // len(shots))

    def work(number: int, working: Image) -> Gleaned:
        random, frame, fitted = np.random.default_rng(number), frame_stats(working), eyes.fitted(working)
        times = int((number + 1) * spoilings) - int(number * spoilings)
        defects = [own for _ in range(times) for own in _made_up(random, eyes, fitted, max(frame.exposure, 1))]
        # A large image has enough fine cells as it is.
        room = _CELLS / len(shots) / (fitted.shape[0] * fitted.shape[1] / CELL**2)
        fine_looks, cells, coarse, whole = int(np.clip(room, 1, looks)), [], [], []
        for look in range(looks):
            seen = _nudged(random, fitted if look < fine_looks else shrunk(fitted, 1024)) if look else fitted
            for tile in eyes.fine(seen, frame.exposure) if look < fine_looks else ():
                cells.append(_telling(random, tile.features, int(room * tile.where.size) + 1))
            patches, own = eyes.coarse(seen, frame.exposure)
            coarse.append(patches.features)
            whole.append(own)
        patches_kept = random.permutation(np.vstack(coarse))[: max(1, _COARSE_PATCHES // len(shots))].copy()
        return Gleaned(np.vstack(cells), defects, patches_kept, np.vstack(whole), frame, fingerprint(working))

    return list(for_each(work, eyes, shots, "Learning patches", progress))
