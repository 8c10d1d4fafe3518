"""Giving a detector a guard against kinds of defect that it was not trained on."""

from collections.abc import Sequence

from flawline.core.errors import FlawlineError
from flawline.core.sample import Sample
from flawline.datasets.splits import group_of
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.models.detector.model import Detector
from flawline.models.segmenter.guard import GuardSettings
from flawline.models.segmenter.novelty import grid_of
from flawline.models.segmenter.training.good_parts import (
    FALSE_REJECT_RATE,
    LEAST_GOOD_PARTS,
    REMEMBERED_PATCHES,
    GoodParts,
    novelty_limit,
)
from flawline.models.segmenter.training.views import ViewReader

_SHARE_OF_TARGET = 0.1
"""Beside a rate of false rejects that the user has asked for, the guard adds no more than this share of it."""


def check_good_parts(good: Sequence[Sample]) -> None:
    """Raise FlawlineError if the samples show too few physical parts for a guard."""
    if len({group_of(sample) for sample in good}) < LEAST_GOOD_PARTS:
        raise FlawlineError("good parts", f"under {LEAST_GOOD_PARTS} were read", "Add some with --good")


def with_guard(
    detector: Detector,
    graphs: dict[str, bytes],
    reader: ViewReader,
    good: Sequence[Sample],
    target: ThresholdTarget,
    deadline: float,
) -> Detector:
    """Return the detector with a guard, learned from the first `good` samples until the `time.monotonic()` deadline.

    Raises as `check_good_parts` does.
    """
    patches = reader.foundation.patches
    grids, samples = [], []
    for seen in reader.read(good[: REMEMBERED_PATCHES // patches], deadline):
        grids.append(grid_of(seen.features))
        samples.append(seen.view.sample)
    check_good_parts(samples)
    groups = list(map(group_of, samples))
    good_parts = GoodParts(graphs, grids, groups)
    peaks = [good_parts.distances(grid, group).max() for grid, group in zip(grids, groups, strict=True)]
    rate = min(FALSE_REJECT_RATE, _SHARE_OF_TARGET * (target.false_rejects or 1))
    reader.progress.say(
        f"What is unlike {len(samples)} good images is an anomaly. That adds about {rate:.1%} false rejects, and "
        "time to each inspection; --preset fast leaves it out."
    )
    guard = GuardSettings(patches=patches, limit=novelty_limit(peaks, detector.rules.min_score, rate))
    file = detector.contents()
    return Detector(
        detector.settings.model_copy(update={"guard": guard}),
        file.graphs["network"],
        {**file.arrays, **good_parts.memory.arrays()},
        detector.provenance,
        guard_graphs=graphs,
    )
