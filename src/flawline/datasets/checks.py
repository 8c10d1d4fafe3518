"""What is wrong with a data set, and the samples that are left fit to use."""

import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

import numpy as np

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.parallel import map_in_order
from flawline.core.progress import SILENT, Progress
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.datasets.copies import alike_by_look, alike_by_name, fingerprint, join
from flawline.datasets.dataset import Dataset, Problem
from flawline.datasets.sound_boxes import with_sound_boxes
from flawline.datasets.splits import RARE_PARTS, group_of
from flawline.imaging.decode import read_image


class _Look(NamedTuple):
    size: tuple[int, int]
    fingerprint: Array
    checksum: int


def _look_at(sample: Sample) -> _Look | Problem:
    try:
        image = read_image(sample.image)
    except FlawlineError as error:
        problem = Problem.of("unreadable image" if sample.image.exists() else "missing image", error)
        lost = f"; its {len(sample.defects)} labels cannot be used" if len(sample.defects) else ""
        return replace(problem, message=problem.message + lost)
    return _Look((image.shape[1], image.shape[0]), fingerprint(image), zlib.crc32(image.data))


def checked(dataset: Dataset, progress: Progress = SILENT, deadline: float = float("inf")) -> Dataset:
    """Return the usable samples, grouped by physical part and with their boxes inside their images, and all problems.

    Images not reached by the `time.monotonic()` deadline are left out, and that is a problem too.
    """
    problems, usable, seen = list(dataset.problems), [], []
    for done, (sample, look) in enumerate(
        zip(dataset.samples, map_in_order(_look_at, dataset.samples), strict=True), 1
    ):
        progress.advance("Checking images", done / len(dataset.samples))
        if isinstance(look, Problem):
            problems.append(look)
        elif sample.size not in (None, look.size) and len(sample.defects):
            problems.append(_size_mismatch(sample, look.size))
        else:
            usable.append(with_sound_boxes(replace(sample, size=look.size), problems))
            seen.append(look)
        if time.monotonic() > deadline and done < len(dataset.samples):
            message = f"there was time for only {done} of its {len(dataset.samples)} images. Allow more minutes"
            problems.append(Problem("out of time", str(dataset.source), message))
            break
    usable = _without_good_twins(usable, seen, problems)
    pairs = [*alike_by_name([sample.image for sample in usable])]
    looks = sorted(alike_by_look(np.array([look.fingerprint for look in seen])))
    pairs += [(i, j) for distance, i, j in looks if _may_be_one_part(usable[i], usable[j], distance)]
    problems += _copies_across_splits(usable, pairs)
    groups = join([group_of(sample) for sample in usable], pairs)
    usable = [replace(sample, group=group) for sample, group in zip(usable, groups, strict=True)]
    problems += _class_problems(dataset, usable)
    return replace(dataset, samples=usable, problems=problems)


def _without_good_twins(samples: Sequence[Sample], looks: Sequence[_Look], problems: list[Problem]) -> list[Sample]:
    """Return the samples, with each good one unlabelled whose very pixels are also those of a defective one."""
    pixels = [(look.checksum, look.fingerprint.tobytes()) for look in looks]
    defective = {key: sample for key, sample in zip(pixels, samples, strict=True) if sample.status == "defective"}
    kept = []
    for key, sample in zip(pixels, samples, strict=True):
        if sample.status == "good" and key in defective:
            message = (
                f"is given as good, but is the same image as {defective[key].image}, which is defective. "
                "It is not used as good. Delete the wrong copy"
            )
            problems.append(Problem("good and bad", str(sample.image), message))
            sample = replace(sample, status="unlabelled")
        kept.append(sample)
    return kept


def _may_be_one_part(one: Sample, other: Sample, distance: float) -> bool:
    """Look-alikes are different parts if the labels say so, or if they have different defects and are not identical."""
    if one.group and other.group:
        return False
    return distance < 1e-5 or (
        one.status == other.status and sorted(one.defects.labels) == sorted(other.defects.labels)
    )


def _size_mismatch(sample: Sample, size: tuple[int, int]) -> Problem:
    stated = sample.size or size
    turned = ", as if the tool had ignored its EXIF orientation" if stated == size[::-1] else ""
    message = (
        f"is {size[0]}x{size[1]} upright, but was labelled at {stated[0]}x{stated[1]}{turned}, so its "
        f"{len(sample.defects)} labels cannot be used. Restore the image that was labelled, or label it again"
    )
    return Problem("size mismatch", str(sample.image), message)


def as_inspected(
    samples: Sequence[Sample], results: Sequence[Inspection], classes: Sequence[str], problems: list[Problem]
) -> list[Sample]:
    """Return samples fit to score results by: with sound boxes, and with classes spelt as the model's.

    A taught model has no `classes`, so its boxes cannot be right or wrong in that: only its verdicts are scored.
    """
    spellings = {name.casefold(): name for name in classes}
    fit = []
    for sample, result in zip(samples, results, strict=True):
        if result.verdict == "error":
            problems.append(
                Problem(
                    "not inspected", str(sample.image), result.reasons[0].removeprefix(f"{sample.image}: ").rstrip(".")
                )
            )
        if result.size and sample.size not in (None, result.size) and len(sample.defects):
            problems.append(_size_mismatch(sample, result.size))
            sample = replace(sample, defects=Defects())
        sample = with_sound_boxes(replace(sample, size=result.size), problems)
        labels = [name if name in classes else spellings.get(name.casefold(), name) for name in sample.defects.labels]
        fit.append(replace(sample, defects=sample.defects.replace(labels=labels) if classes else Defects()))
    for name in sorted({label for sample in fit for label in sample.defects.labels} - set(classes)):
        problems.append(Problem("unknown class", name, "is not a class of the model, so each one counts as missed"))
    return fit


def _copies_across_splits(samples: Sequence[Sample], pairs: Sequence[tuple[int, int]]) -> Iterator[Problem]:
    first: dict[str, int] = {}
    stated = [(first.setdefault(sample.group, index), index) for index, sample in enumerate(samples) if sample.group]
    for pair in sorted({(min(pair), max(pair)) for pair in [*pairs, *stated]}):
        one, other = samples[pair[0]], samples[pair[1]]
        if one.split and other.split and one.split != other.split:
            message = (
                f"in {one.split} seems to show the same part as {other.image} in {other.split}. Keep both in one split"
            )
            yield Problem("copies across splits", str(one.image), message)


def _class_problems(dataset: Dataset, usable: Sequence[Sample]) -> Iterator[Problem]:
    spellings = defaultdict(list)
    for label in sorted({label for sample in dataset.samples for label in sample.defects.labels}):
        spellings[label.casefold()].append(label)
    for names in spellings.values():
        if len(names) > 1:
            yield Problem(
                "class case", " and ".join(names), "differ only in case but count as two classes. Spell them alike"
            )
    parts = Counter(label for label, _ in {(label, s.group) for s in usable for label in s.defects.labels})
    for label, count in sorted(parts.items()):
        if count < RARE_PARTS:
            yield Problem(
                "rare class", label, f"is on only {count} parts, too few to score. Label at least {RARE_PARTS}"
            )
