"""What a cross-validation says of the model's errors, and of the labels that would help."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from flawline.core.inspection import Inspection
from flawline.core.sample import Sample
from flawline.datasets.splits import class_of_folder, group_of
from flawline.evaluation.matching import UNMATCHED, match_defects
from flawline.evaluation.statistics import wilson_interval

ENOUGH_PARTS = 10
"""A class on fewer physical parts than this is learned poorly."""
_DOUBTS = 5
_SURE = 0.8
"""A label is doubted if a head that has not seen its part contradicts it with this score."""


def predicted_rate(samples: Sequence[Sample], results: Sequence[Inspection], status: str) -> dict[str, float] | None:
    """Return the `rate` of wrong verdicts on images of this status, its 95% bounds `low` and `high`, and the `parts`.

    Images of one physical part are no independent trials, so the bounds are those of the number of parts.
    """
    pairs = [(sample, result) for sample, result in zip(samples, results, strict=True) if sample.status == status]
    if not pairs:
        return None
    rate = float(np.mean([(result.verdict == "ok") != (status == "good") for _, result in pairs]))
    parts = len({group_of(sample) for sample, _ in pairs})
    low, high = wilson_interval(rate * parts, parts)
    return {"rate": rate, "low": low, "high": high, "parts": parts}


def scarce_classes(samples: Sequence[Sample]) -> list[str]:
    """Return a sentence on the classes that lie on too few physical parts, if there are any."""
    parts = defaultdict(set)
    for sample in samples:
        for name in filter(None, [*sample.defects.labels, class_of_folder(sample)]):
            parts[name].add(group_of(sample))
    if not parts:
        parts["bad"] = {group_of(sample) for sample in samples if sample.status == "defective"}
    scarce = sorted((len(groups), name) for name, groups in parts.items() if len(groups) < ENOUGH_PARTS)
    listed = ", ".join(f"{name} ({count})" for count, name in scarce)
    return [f"More parts would help most in these classes, which have under {ENOUGH_PARTS}: {listed}."] * bool(scarce)


def doubted_labels(samples: Sequence[Sample], results: Sequence[Inspection]) -> list[str]:
    """Return a sentence on each of the few labels that the results contradict most, one for each physical part."""
    doubts = [
        (strength, group_of(sample), f"Check {sample.image}: {doubt}.")
        for sample, result in zip(samples, results, strict=True)
        for strength, doubt in _doubts(sample, result)
        if strength >= _SURE
    ]
    by_part: dict[str, str] = {}
    for _, part, sentence in sorted(doubts, reverse=True):
        by_part.setdefault(part, sentence)
    return list(by_part.values())[:_DOUBTS]


def _doubts(sample: Sample, result: Inspection) -> Iterator[tuple[float, str]]:
    if sample.status == "defective" and result.verdict == "ok":
        yield 1 - result.score, f"it is labelled as defective, but scores only {result.score:.2f}"
    if not sample.fully_labelled:
        return
    matches = match_defects(result.defects, sample.defects, min_iou=0, same_class=False)
    for defect, match in zip(result.defects, matches.tolist(), strict=True):
        x0, y0, x1, y1 = defect.box
        seen = f"{defect.label} ({defect.score:.2f}) at {(x0 + x1) / 2:.0f}, {(y0 + y1) / 2:.0f}"
        if sample.status == "good":
            yield defect.score, f"it is labelled as good, but seems to show {seen}"
        elif match != UNMATCHED and sample.defects.labels[match] != defect.label:
            # The score says that it is a defect, and less of which class, so these come after wrong verdicts.
            yield min(defect.score, _SURE), f"what is labelled as {sample.defects.labels[match]} looks like {seen}"
