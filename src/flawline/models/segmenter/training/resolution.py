"""Choosing how many patches a frame is resized to."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from flawline.core.boxes import box_areas
from flawline.core.sample import Sample
from flawline.core.types import Image
from flawline.models.foundation import PATCH, FoundationFeatures
from flawline.models.segmenter.patches import MAX_PATCHES, patch_features

USUAL_PATCHES = 640
_LADDER = MAX_PATCHES, 1600, 1024, USUAL_PATCHES, 440, 300, 200, 120
_LEAST_DEFECT = 10
"""Resized pixels. A class whose usual defect is smaller fills too little of a patch."""
_UNLABELLED_ZOOM = 0.5
"""Where no label says how large the defects are, frames are shrunk no further than this, if there is time."""
_WHOLE_INSPECTION = 1.5
"""A whole inspection takes up to this many times what the foundation model does."""
_TIMINGS = 3


def patches_needed(samples: Sequence[Sample]) -> dict[str, float]:
    """Return for each class with boxes how many patches a frame needs for its usual defect to be seen well."""
    needs: dict[str, list[float]] = {}
    for sample in samples:
        for label, area in zip(sample.defects.labels, box_areas(sample.defects.boxes), strict=True):
            needs.setdefault(label, []).append(_pixels(sample) / area * (_LEAST_DEFECT / PATCH) ** 2)
    return {label: float(np.median(counts)) for label, counts in needs.items()}


def choose_patches(
    samples: Sequence[Sample], ms_of: Callable[[int], float], affordable_ms: float, max_ms: float | None
) -> int | None:
    """Return the patches for checked samples, or None if even the fewest take over `max_ms` to inspect.

    `ms_of` times the foundation model. More than the usual are taken only if it then stays within `affordable_ms`.
    """
    unlabelled_need = np.median([_pixels(sample) for sample in samples]) * (_UNLABELLED_ZOOM / PATCH) ** 2
    needed = max([USUAL_PATCHES, *(patches_needed(samples).values() or [unlabelled_need])])
    enough = min((patches for patches in _LADDER if patches >= needed), default=MAX_PATCHES)
    for patches in _LADDER[_LADDER.index(enough) :]:
        limit = min(affordable_ms if patches > USUAL_PATCHES else np.inf, (max_ms or np.inf) / _WHOLE_INSPECTION)
        if limit == np.inf or ms_of(patches) <= limit:
            return patches
    return None


def foundation_ms(graph: bytes, working: Image, patches: int) -> float:
    """Return the least of a few timings of the foundation model on a working image, on every core."""
    foundation = FoundationFeatures(graph, patches, 128, None)
    timings = []
    for _ in range(_TIMINGS):
        start = time.perf_counter()
        patch_features(foundation, foundation.resized(working), 128)
        timings.append(time.perf_counter() - start)
    return 1000 * min(timings)


def _pixels(sample: Sample) -> int:
    assert sample.size
    return sample.size[0] * sample.size[1]
