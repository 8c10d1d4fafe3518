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
from flawline.datasets.copies import IDENTICAL_DISTANCE, alike_by_look, alike_by_name, fingerprint, join
from flawline.datasets.dataset import Dataset, Problem
from flawline.datasets.formats.names import folded
from flawline.datasets.sound_boxes import with_sound_boxes
from flawline.datasets.splits import RARE_PARTS, group_of
from flawline.imaging.decode import read_image


class _ImageFacts(NamedTuple):
    size: tuple[int, int]
    fingerprint: Array
    checksum: int


def _image_facts(sample: Sample) -> _ImageFacts | Problem:
    try:
        image = read_image(sample.image)
    except FlawlineError as error:
        problem = Problem.of("unreadable image" if sample.image.exists() else "missing image", error)
        lost = f"; its {len(sample.defects)} labels cannot be used" if len(sample.defects) else ""
        return replace(problem, message=problem.message + lost)
    return _ImageFacts((image.shape[1], image.shape[0]), fingerprint(image), zlib.crc32(image.data))


def checked(dataset: Dataset, progress: Progress = SILENT, deadline: float = float("inf")) -> Dataset:
    """Return the usable samples, grouped by physical part and with their boxes inside their images, and all problems.

    Images not reached by the `time.monotonic()` deadline are left out, and that is a problem too.
    """
    problems = list(dataset.problems)
    usable, facts = _readable_samples(dataset, progress, deadline, problems)
    usable = _without_good_twins(usable, facts, problems)
    copies = _copies(usable, facts)
    problems += _copies_across_splits(usable, copies)
    groups = join([group_of(sample) for sample in usable], copies)
    usable = [replace(sample, group=group) for sample, group in zip(usable, groups, strict=True)]
    problems += _class_problems(dataset, usable)
    return replace(dataset, samples=usable, problems=problems)


def _readable_samples(
    dataset: Dataset, progress: Progress, deadline: float, problems: list[Problem]
) -> tuple[list[Sample], list[_ImageFacts]]:
    """Return the samples whose images can be read and fit their labels, and the facts of those images."""
    samples, kept_facts = [], []
    total = len(dataset.samples)
    all_facts = map_in_order(_image_facts, dataset.samples)
    for done, (sample, facts) in enumerate(zip(dataset.samples, all_facts, strict=True), 1):
        progress.advance("Checking images", done / total)
        if isinstance(facts, Problem):
            problems.append(facts)
        elif sample.size not in (None, facts.size) and len(sample.defects):
            problems.append(_size_mismatch(sample, facts.size))
        else:
            samples.append(with_sound_boxes(replace(sample, size=facts.size), problems))
            kept_facts.append(facts)
        if time.monotonic() > deadline and done < total:
            message = f"there was time for only {done} of its {total} images. Allow more minutes"
            problems.append(Problem("out of time", str(dataset.source), message))
            break
    return samples, kept_facts


def _copies(samples: Sequence[Sample], facts: Sequence[_ImageFacts]) -> list[tuple[int, int]]:
    """Return the pairs of indices that seem to show one physical part, the surest first."""
    pairs = list(alike_by_name([sample.image for sample in samples]))
    look_alikes = sorted(alike_by_look(np.array([image.fingerprint for image in facts])))
    return pairs + [(i, j) for distance, i, j in look_alikes if _may_be_one_part(samples[i], samples[j], distance)]


def _without_good_twins(
    samples: Sequence[Sample], facts: Sequence[_ImageFacts], problems: list[Problem]
) -> list[Sample]:
    """Return the samples, with each good one unlabelled whose very pixels are also those of a defective one."""
    pixels = [(image.checksum, image.fingerprint.tobytes()) for image in facts]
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


def _may_be_one_part(first: Sample, second: Sample, distance: float) -> bool:
    """Look-alikes are different parts if the labels say so, or if they have different defects and are not identical."""
    if first.group and second.group:
        return False
    same_labels = first.status == second.status and sorted(first.defects.labels) == sorted(second.defects.labels)
    return same_labels or distance < IDENTICAL_DISTANCE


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
    What is wrong is appended to `problems`.
    """
    spellings = {folded(name): name for name in classes}
    scorable = []
    for sample, result in zip(samples, results, strict=True):
        if result.verdict == "error":
            reason = result.reasons[0].removeprefix(f"{sample.image}: ").rstrip(".")
            problems.append(Problem("not inspected", str(sample.image), reason))
        if result.size and sample.size not in (None, result.size) and len(sample.defects):
            problems.append(_size_mismatch(sample, result.size))
            sample = replace(sample, defects=Defects())
        sample = with_sound_boxes(replace(sample, size=result.size), problems)
        labels = [name if name in classes else spellings.get(folded(name), name) for name in sample.defects.labels]
        scorable.append(replace(sample, defects=sample.defects.replace(labels=labels) if classes else Defects()))
    for name in sorted({label for sample in scorable for label in sample.defects.labels} - set(classes)):
        problems.append(Problem("unknown class", name, "is not a class of the model, so each one counts as missed"))
    return scorable


def _copies_across_splits(samples: Sequence[Sample], pairs: Sequence[tuple[int, int]]) -> Iterator[Problem]:
    first_of_group: dict[str, int] = {}
    stated_pairs = [
        (first_of_group.setdefault(sample.group, index), index) for index, sample in enumerate(samples) if sample.group
    ]
    for i, j in sorted({(min(pair), max(pair)) for pair in [*pairs, *stated_pairs]}):
        first, second = samples[i], samples[j]
        if first.split and second.split and first.split != second.split:
            message = f"in {first.split} seems to show the same part as {second.image} in {second.split}"
            yield Problem("copies across splits", str(first.image), f"{message}. Keep both in one split")


def _class_problems(dataset: Dataset, usable: Sequence[Sample]) -> Iterator[Problem]:
    spellings = defaultdict(list)
    for label in sorted({label for sample in dataset.samples for label in sample.defects.labels}):
        spellings[label.casefold()].append(label)
    for names in spellings.values():
        if len(names) > 1:
            yield Problem(
                "class case", " and ".join(names), "differ only in case but count as two classes. Spell them alike"
            )
    labelled_parts = {(label, sample.group) for sample in usable for label in sample.defects.labels}
    parts = Counter(label for label, _ in labelled_parts)
    for label, count in sorted(parts.items()):
        if count < RARE_PARTS:
            yield Problem(
                "rare class", label, f"is on only {count} parts, too few to score. Label at least {RARE_PARTS}"
            )
