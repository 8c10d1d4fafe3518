"""What a data set holds, in figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from flawline.core.boxes import box_areas
from flawline.core.defects import Defects
from flawline.core.sample import Sample
from flawline.datasets.dataset import Dataset
from flawline.datasets.layout import choose_layout


def _counts(samples: Sequence[Sample]) -> dict[str, Any]:
    statuses = Counter(sample.status for sample in samples)
    classes = Counter(label for sample in samples for label in sample.defects.labels)
    return {
        "images": len(samples),
        "clean": statuses["good"],
        "defective": statuses["defective"],
        "unlabelled": statuses["unlabelled"],
        "defects": dict(sorted(classes.items())),
    }


def summarise(dataset: Dataset, usable: Dataset) -> dict[str, Any]:
    """Return the object that `flawline check --json` prints: counts as read, the rest from what passed the checks."""
    splits = sorted({sample.split for sample in dataset.samples if sample.split})
    defects = Defects.concatenate([Defects(), *(sample.defects for sample in usable.samples)])
    sizes = np.sqrt(box_areas(defects.boxes))
    return {
        "format": dataset.format,
        **_counts(dataset.samples),
        "usable": _counts(usable.samples) | {"parts": len({sample.group for sample in usable.samples})},
        "splits": {split: _counts([sample for sample in dataset.samples if sample.split == split]) for split in splits},
        "sizes_px": {
            label: np.percentile(sizes[defects.labels == label], (0, 50, 100)).round(1).tolist()
            for label in sorted(set(defects.labels))
        },
        "layout": asdict(choose_layout(usable.samples)) if len(defects) else None,
        "problems": [asdict(problem) for problem in usable.problems],
    }
