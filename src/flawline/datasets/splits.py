"""Holding out validation images by physical part."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from flawline.core.sample import Sample
from flawline.datasets.formats.names import is_plain_folder, status_named

RARE_PARTS = 5
"""A class on fewer physical parts than this is too rare to score."""
_VALIDATION_SHARE = 0.15
"""This share of the physical parts is held out."""
_MAX_VALIDATION_PARTS = 100
"""More validation parts than this would cost more training time than they add in certainty."""
_CLASS_PREFIX = "class "
"""Keeps a class apart from a status of the same name."""


def group_of(sample: Sample) -> str:
    """Return the key of a sample's physical part; an image with no group is a part of its own."""
    return sample.group or str(sample.image)


def hold_out(samples: Sequence[Sample], seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples that share no physical part.

    Each class, and the good parts, give their share of parts, but no class gives up its last one. A rare class
    gives none unless all are rare: one part would measure little, and teach much.
    """
    strata_by_group: defaultdict[str, set[str]] = defaultdict(set)
    for sample in samples:
        classes = [_CLASS_PREFIX + label for label in sample.defects.labels]
        strata_by_group[group_of(sample)].update(classes or [sample.status])
    held_out = _held_out_groups(strata_by_group, seed)
    training = [sample for sample in samples if group_of(sample) not in held_out]
    validation = [sample for sample in samples if group_of(sample) in held_out]
    return training, validation


def _held_out_groups(strata_by_group: Mapping[str, set[str]], seed: int) -> set[str]:
    """Draw groups for each stratum, a class or a status, from the rarest to the commonest."""
    totals = Counter(stratum for strata in strata_by_group.values() for stratum in strata)
    share = min(_VALIDATION_SHARE, _MAX_VALIDATION_PARTS / max(len(strata_by_group), 1))
    groups = sorted(strata_by_group)
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    classes = [stratum for stratum in sorted(totals) if stratum.startswith(_CLASS_PREFIX)]
    commonest = max(classes, key=totals.__getitem__, default=None)
    held_out: set[str] = set()
    held_counts: Counter[str] = Counter()
    for stratum in sorted(totals, key=lambda stratum: (totals[stratum], stratum)):
        if stratum in classes and stratum != commonest and totals[stratum] < RARE_PARTS:
            continue
        wanted = max(1, round(share * totals[stratum]))
        for group in shuffled:
            if held_counts[stratum] >= wanted:
                break
            strata = strata_by_group[group]
            if stratum not in strata or group in held_out:
                continue
            if all(totals[other] - held_counts[other] > 1 for other in strata):
                held_out.add(group)
                held_counts.update(strata)
    return held_out


def for_training(samples: Sequence[Sample], seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples: the data set's own splits if it has them, and never its test split.

    Only if no other split has a labelled defect, as in MVTec AD, does `test` serve too.
    """
    labelled = [sample for sample in samples if sample.status != "unlabelled"]
    usable = [sample for sample in labelled if sample.split != "test"]
    if not any(len(sample.defects) for sample in usable):
        usable = labelled
    training = [sample for sample in usable if sample.split != "val"]
    if not any(len(sample.defects) for sample in training):
        return hold_out(usable, seed)
    trained = {group_of(sample) for sample in training}
    validation = [sample for sample in usable if sample.split == "val" and group_of(sample) not in trained]
    if not any(sample.status == "defective" for sample in validation):
        return hold_out(usable, seed)
    # Good parts that were added beside the data set's splits must measure false rejects too.
    if not any(sample.status == "good" for sample in validation):
        _, good_validation = hold_out([sample for sample in training if sample.status == "good"], seed)
        moved = set(map(id, good_validation))
        return [sample for sample in training if id(sample) not in moved], validation + good_validation
    return training, validation


def for_evaluation(samples: Sequence[Sample], split: str | None = None) -> list[Sample]:
    """Return one split, or "all". By default it is the test split, else validation, else what is not train."""
    labelled = [sample for sample in samples if sample.status != "unlabelled"]
    if split:
        return [sample for sample in labelled if split in ("all", sample.split)]
    for wanted in ("test", "val", None):
        if any(sample.split == wanted for sample in labelled):
            return [sample for sample in labelled if sample.split in (wanted, None)]
    return labelled


def folds_of(samples: Sequence[Sample], count: int, seed: int = 0) -> dict[str, int]:
    """Return the fold, from 0 to `count` - 1, of each physical part. Each class and status is spread evenly."""
    strata: defaultdict[str, set[str]] = defaultdict(set)
    for sample in samples:
        strata[group_of(sample)].update(_strata_of(sample))
    groups = sorted(strata)
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    return {group: number % count for number, group in enumerate(sorted(shuffled, key=lambda key: sorted(strata[key])))}


def _strata_of(sample: Sample) -> list[str]:
    names = [*sample.defects.labels, *filter(None, [class_of_folder(sample)])]
    return [_CLASS_PREFIX + name for name in names] or [sample.status]


def class_of_folder(sample: Sample) -> str | None:
    """Return the class of a defective image without boxes, if its folder is named for one, as `crack` is."""
    name = sample.image.parent.name
    is_unplaced = sample.status == "defective" and not len(sample.defects)
    return name if is_unplaced and name and status_named(name) is None and not is_plain_folder(name) else None


def for_cross_validation(samples: Sequence[Sample]) -> list[Sample]:
    """Return the labelled samples outside the test split. That serves too only if no other has a defective image."""
    labelled = [sample for sample in samples if sample.status != "unlabelled"]
    usable = [sample for sample in labelled if sample.split != "test"]
    return usable if any(sample.status == "defective" for sample in usable) else labelled
