"""Holding out validation images by physical part."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from flawline.core.sample import Sample

RARE_PARTS = 5
_SHARE = 0.15
_MOST_PARTS = 100
"""More validation parts than this would cost more training time than they add in certainty."""


def group_of(sample: Sample) -> str:
    return sample.group or str(sample.image)


def hold_out(samples: Sequence[Sample], seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples that share no physical part.

    Each class, and the good parts, give their share of parts, but no class gives up its last one. A rare class
    gives none unless all are rare: one part would measure little, and teach much.
    """
    kinds: defaultdict[str, set[str]] = defaultdict(set)
    for sample in samples:
        kinds[group_of(sample)].update([f"class {label}" for label in sample.defects.labels] or [sample.status])
    totals = Counter(kind for own in kinds.values() for kind in own)
    share = min(_SHARE, _MOST_PARTS / max(len(kinds), 1))
    groups = sorted(kinds)
    order = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    held: set[str] = set()
    counts: Counter[str] = Counter()
    commonest = max(
        (kind for kind in sorted(totals) if kind.startswith("class ")), key=totals.__getitem__, default=None
    )
    for kind in sorted(totals, key=lambda kind: (totals[kind], kind)):
        rare = kind.startswith("class ") and kind != commonest and totals[kind] < RARE_PARTS
        for group in order:
            if rare or counts[kind] >= max(1, round(share * totals[kind])):
                break
            if kind in kinds[group] and group not in held and all(totals[k] - counts[k] > 1 for k in kinds[group]):
                held.add(group)
                counts.update(kinds[group])
    return [s for s in samples if group_of(s) not in held], [s for s in samples if group_of(s) in held]


def for_training(samples: Sequence[Sample], seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples: the data set's own splits if it has them, and never its test split.

    Only if no other split has a labelled defect, as in MVTec AD, does `test` serve too.
    """
    labelled = [sample for sample in samples if sample.status != "unlabelled"]
    usable = [sample for sample in labelled if sample.split != "test"]
    if not any(len(sample.defects) for sample in usable):
        usable = labelled
    own = [sample for sample in usable if sample.split != "val"]
    if not any(len(sample.defects) for sample in own):
        return hold_out(usable, seed)
    trained = {group_of(sample) for sample in own}
    validation = [sample for sample in usable if sample.split == "val" and group_of(sample) not in trained]
    if not any(sample.status == "defective" for sample in validation):
        return hold_out(usable, seed)
    # Good parts that were added beside the data set's splits must measure false rejects too.
    if not any(sample.status == "good" for sample in validation):
        held = {id(sample) for sample in hold_out([sample for sample in own if sample.status == "good"], seed)[1]}
        return [s for s in own if id(s) not in held], validation + [s for s in own if id(s) in held]
    return own, validation


def for_evaluation(samples: Sequence[Sample], split: str | None = None) -> list[Sample]:
    """Return one split, or "all". By default it is the test split, else validation, else what is not train."""
    labelled = [sample for sample in samples if sample.status != "unlabelled"]
    if split:
        return [sample for sample in labelled if split in ("all", sample.split)]
    for wanted in ("test", "val", None):
        if any(sample.split == wanted for sample in labelled):
            return [sample for sample in labelled if sample.split in (wanted, None)]
    return labelled
