"""How well inspections agree with the truth, for boxes and for whole parts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self, override

import numpy as np

from flawline.core.boxes import box_areas
from flawline.core.defects import Defects
from flawline.core.inspection import Inspection
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.evaluation.matching import MIN_IOU, UNMATCHED, match_defects
from flawline.evaluation.pieces import in_labelled_pieces
from flawline.evaluation.statistics import auroc, average_precision, coco_average_precision, wilson_interval

NOTHING = "(none)"
"""In the confusion table, the class of a missed defect's call and of a false alarm's truth."""
_SIZE_STEPS = (0, 8, 16, 32, 64, 128, 256, np.inf)
"""The bounds of the sizes that recall is given for: roots of boxes' areas, in pixels."""
_ERROR_RANK = 2.0
"""An error holds a part back at any threshold, so it ranks above every score."""
_COCO_IOUS = np.linspace(0.5, 0.95, 10) - 1e-9
"""Just under COCO's overlaps, since it counts one that is exactly reached."""


@dataclass(frozen=True)
class Rate:
    """`count` of `total`, with its 95% interval; the rate is None where there was nothing to count."""

    count: int
    total: int
    rate: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, count: int, total: int) -> Self:
        """Return the rate of two counts.

        >>> print(Rate.of(1, 50))
        1 of 50 (2.0%; 95% interval 0.4% to 10.5%)
        """
        return cls(count, total, count / total, wilson_interval(count, total)) if total else cls(0, 0, None, None)

    @override
    def __str__(self) -> str:
        if self.interval is None:
            return "unmeasured"
        low, high = self.interval
        return f"{self.count} of {self.total} ({self.rate:.1%}; 95% interval {low:.1%} to {high:.1%})"


@dataclass(frozen=True)
class ClassMetrics:
    """How well the boxes of one class were found: two counts of boxes, and figures from 0 to 1."""

    truths: int
    found: int
    precision: float
    recall: float
    f: float
    ap: float | None
    """None for a class with no true box."""

    @classmethod
    def of(cls, truths: int, found: int, hits: int, ap: float | None) -> Self:
        """Return the figures for the counts of true boxes, of found ones, and of the found ones that are right."""
        precision = hits / max(found, 1)
        recall = hits / max(truths, 1)
        return cls(truths, found, precision, recall, 2 * hits / max(found + truths, 1), ap)


@dataclass(frozen=True)
class Evaluation:
    """Precision, recall and F are at the model's own threshold; AP uses every candidate."""

    images: int
    errors: int
    precision: float | None
    recall: float | None
    f: float | None
    map: float | None
    map_50: float | None
    map_50_95: float | None
    """These two are COCO's, at an IoU of 0.5 and over 0.5 to 0.95, and give no credit for a line found whole."""
    classes: dict[str, ClassMetrics]
    confusion: dict[str, dict[str, int]]
    """Counts by true class, then by the class it was called."""
    recall_by_size: dict[str, Rate]
    escapes: Rate
    """Defective images that passed."""
    false_rejects: Rate
    """Good images that did not pass, whether `ng` or `error`."""
    auroc: float | None
    min_iou: float

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as `evaluate --json` prints them."""
        return asdict(self)


def measure(samples: Sequence[Sample], results: Sequence[Inspection], min_iou: float = MIN_IOU) -> Evaluation:
    """Compare each sample with its result. Unlabelled images are left out; boxes count only where all are known.

    A found box is right if it overlaps a true one of its class by more than `min_iou`. A line that was labelled in
    pieces and found whole counts as each of its pieces.
    """
    pairs = [(sample, result) for sample, result in zip(samples, results, strict=True) if sample.status != "unlabelled"]
    as_found = [(sample.defects, result) for sample, result in pairs if sample.fully_labelled]
    boxed = [(truth, in_labelled_pieces(result, truth, min_iou)) for truth, result in as_found]
    classes, total = _class_metrics(boxed, min_iou)
    good = [result for sample, result in pairs if sample.status == "good"]
    bad = [result for sample, result in pairs if sample.status == "defective"]
    scored = total.truths > 0
    coco = [list(_average_precisions(as_found, iou, coco_average_precision).values()) for iou in _COCO_IOUS]
    return Evaluation(
        images=len(pairs),
        errors=sum(result.verdict == "error" for _, result in pairs),
        precision=total.precision if scored else None,
        recall=total.recall if scored else None,
        f=total.f if scored else None,
        map=total.ap,
        map_50=float(np.mean(coco[0])) if scored else None,
        map_50_95=float(np.mean(coco)) if scored else None,
        classes=classes if scored else {},
        confusion=_confusion(boxed, min_iou) if scored else {},
        recall_by_size=_recall_by_size(boxed, min_iou),
        escapes=Rate.of(sum(result.verdict == "ok" for result in bad), len(bad)),
        false_rejects=Rate.of(sum(result.verdict != "ok" for result in good), len(good)),
        auroc=auroc(_ranks(good), _ranks(bad)) if good and bad else None,
        min_iou=min_iou,
    )


def _ranks(results: Sequence[Inspection]) -> Array:
    return np.array([_ERROR_RANK if result.verdict == "error" else result.score for result in results])


def _class_metrics(
    pairs: Sequence[tuple[Defects, Inspection]], min_iou: float
) -> tuple[dict[str, ClassMetrics], ClassMetrics]:
    truths = Counter(label for truth, _ in pairs for label in truth.labels)
    found = Counter(label for _, result in pairs for label in result.defects.labels)
    hits = Counter(
        label
        for truth, result in pairs
        for label in result.defects.labels[match_defects(result.defects, truth, min_iou) != UNMATCHED]
    )
    precisions = _average_precisions(pairs, min_iou, average_precision)
    classes = {
        label: ClassMetrics.of(truths[label], found[label], hits[label], precisions.get(label))
        for label in sorted(truths | found)
    }
    mean = float(np.mean(list(precisions.values()))) if precisions else None
    return classes, ClassMetrics.of(truths.total(), found.total(), hits.total(), mean)


def _average_precisions(
    pairs: Sequence[tuple[Defects, Inspection]], min_iou: float, area: Callable[[Array, Array, int], float]
) -> dict[str, float]:
    """Return the `area` under the curve of precision and recall, for each class that has a true box."""
    truths = Counter(label for truth, _ in pairs for label in truth.labels)
    candidates = Defects.concatenate([Defects(), *(result.candidates for _, result in pairs)])
    matches = [match for truth, result in pairs for match in match_defects(result.candidates, truth, min_iou)]
    right = np.array(matches, int) != UNMATCHED
    return {
        label: area(candidates.scores[candidates.labels == label], right[candidates.labels == label], count)
        for label, count in truths.items()
    }


def _confusion(pairs: Sequence[tuple[Defects, Inspection]], min_iou: float) -> dict[str, dict[str, int]]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for truth, result in pairs:
        matches = match_defects(result.defects, truth, min_iou, same_class=False)
        for called, match in zip(result.defects.labels, matches, strict=True):
            counts[NOTHING if match == UNMATCHED else truth.labels[match]][called] += 1
        for missed in np.delete(truth.labels, matches[matches != UNMATCHED]):
            counts[missed][NOTHING] += 1
    return {label: dict(sorted(counts[label].items())) for label in sorted(counts)}


def _recall_by_size(pairs: Sequence[tuple[Defects, Inspection]], min_iou: float) -> dict[str, Rate]:
    sizes = np.array([size for truth, _ in pairs for size in np.sqrt(box_areas(truth.boxes))])
    matched = [(truth, set(match_defects(result.defects, truth, min_iou).tolist())) for truth, result in pairs]
    found = np.array([index in matches for truth, matches in matched for index in range(len(truth))], bool)
    rates = {}
    for low, high in pairwise(_SIZE_STEPS):
        if (inside := (sizes >= low) & (sizes < high)).any():
            name = f"{low}-{high} px" if np.isfinite(high) else f"{low}+ px"
            rates[name] = Rate.of(int(found[inside].sum()), int(inside.sum()))
    return rates
