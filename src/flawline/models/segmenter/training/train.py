"""From labels of any kind to a segmenter, with its threshold set by cross-validation."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.progress import Progress
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.datasets.dataset import Dataset
from flawline.datasets.splits import class_of_folder, folds_of, for_cross_validation, group_of
from flawline.datasets.tracing import is_shaped
from flawline.evaluation.metrics import measure
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.imaging.decode import read_image
from flawline.imaging.frame_checks import FrameLimits, usual_sharpness
from flawline.imaging.frame_likeness import likeness_limit
from flawline.imaging.light import GreyMap
from flawline.modelfile.archive import provenance
from flawline.modelfile.runtime import open_graph
from flawline.models.advice import doubted_labels, predicted_rate
from flawline.models.segmenter.model import DEFECT, Segmenter, SegmenterSettings
from flawline.models.segmenter.outlines import Outlining
from flawline.models.segmenter.training.bags import bags_of
from flawline.models.segmenter.training.cross_validation import cross_validate
from flawline.models.segmenter.training.examples import Example, Examples, by_priority
from flawline.models.segmenter.training.good_parts import LEAST_GOOD_PARTS
from flawline.models.segmenter.training.head import Bag, train_head
from flawline.models.segmenter.training.outliner import train_outliner
from flawline.models.segmenter.training.reading import Foundation

FOLDS = 5
_HEAD_STEPS = 800
_OUTLINER_STEPS = 500
_READ_BY, _HEAD_BY, _OUTLINER_BY = 0.68, 0.82, 0.92
"""The shares of the time by which each stage ends. The rest is for setting the threshold."""
_GREY_MAP_IMAGES = 40
_KNOWN_FRAMES = 200
"""How many frames show what this model's frames look like."""


class CrossValidated(NamedTuple):
    """A segmenter, and each training sample's result from a head that has not seen its physical part."""

    model: Segmenter
    samples: list[Sample]
    results: list[Inspection]


def train_segmenter(
    dataset: Dataset,
    foundation: Foundation,
    target: ThresholdTarget,
    max_ms: float | None,
    seed: int,
    end: float,
    progress: Progress,
) -> CrossValidated:
    """Learn from a checked data set, and return by the `time.monotonic()` of `end`, or sooner if all is done.

    Raises FlawlineError if the labels cannot tell good from bad, or do not support the `target`, or if the time or
    `max_ms` is too short.
    """
    start = time.monotonic()
    read_by, head_by, outliner_by = (start + share * (end - start) for share in (_READ_BY, _HEAD_BY, _OUTLINER_BY))
    wanted = by_priority(for_cross_validation(dataset.samples), seed)
    target.check(wanted)
    grey_map = GreyMap.learn(read_image(sample.image) for sample in wanted[:_GREY_MAP_IMAGES])
    reader = foundation.reader(wanted, grey_map, read_by, max_ms, progress)
    examples = Examples(reader, foundation.graphs, wanted, read_by)
    originals = examples.originals
    samples = [example.view.sample for example in originals]
    if len(samples) < len(wanted):
        progress.say(f"There was time and memory for {len(samples)} of {len(wanted)} images, of all kinds in turn.")
    if any(sample.split == "test" for sample in samples):
        progress.say("Only the test split has bad images, so it is trained on, and cannot score this model.")
    examples.augment(read_by)

    classes = tuple(sorted({*_boxed(samples).labels, *filter(None, map(class_of_folder, samples))}))
    names, folds = classes or (DEFECT,), folds_of(samples, FOLDS, seed)
    everything = [*originals, *examples.copies]
    bags = _weighted_bags(everything, folds, names)
    is_good_known = any(not bag.is_defective and everything[bag.view].view.sample.fully_labelled for bag in bags)
    if not (is_good_known and any(bag.is_defective for bag in bags)):
        remedy = "Add good images with --good, or allow more minutes"
        raise FlawlineError(dataset.source, "gave no good and bad surfaces to tell apart", remedy)
    features, hints = [example.features for example in everything], list(map(_hints, everything))
    advance = partial(progress.advance, "Learning the defects")
    head = train_head(features, hints, bags, len(names), FOLDS, _HEAD_STEPS, head_by, seed, advance)
    graphs = foundation.graphs | {"head": head.graph()}
    maps = [
        head.blind_logits(example.features, folds[group_of(sample)]).reshape(*example.view.grid, -1)
        for example, sample in zip(originals, samples, strict=True)
    ]
    outliner = None
    if outlined := [number for number, sample in enumerate(samples) if len(sample.defects)]:
        views, their_maps = [originals[number].view for number in outlined], [maps[number] for number in outlined]
        advance = partial(progress.advance, "Learning their outlines")
        graphs["outliner"] = train_outliner(views, their_maps, _OUTLINER_STEPS, outliner_by, seed, advance)
        outliner = open_graph(graphs["outliner"])

    progress.advance("Setting the threshold", 1)
    outlining = Outlining(names, outliner, sorted(set(_boxed(samples).labels)), _masked_classes(samples))
    rules, novelty, results = cross_validate(originals, maps, outlining, target)
    frames, known = [example.view.frame for example in originals], originals[:_KNOWN_FRAMES]
    signatures = np.array([example.signature for example in known])
    settings = SegmenterSettings(
        grey_map=grey_map,
        sharpness=usual_sharpness(frames),
        rules=rules,
        classes=classes,
        outlined=tuple(outlining.outlined),
        masked=tuple(outlining.masked),
        patches=reader.foundation.patches,
        frame=FrameLimits.learn(frames),
        likeness_limit=likeness_limit(signatures, np.array([group_of(sample) for sample in samples[: len(known)]])),
        novelty=novelty,
    )
    arrays = {"centre": examples.centre, "step": examples.step, "signatures": signatures}
    if examples.good_parts:
        arrays |= examples.good_parts.memory.arrays()
    else:
        progress.say(f"With under {LEAST_GOOD_PARTS} good parts, a kind of defect that was never labelled may pass.")
    facts = provenance(
        data=dataset.source.name,
        images=len(samples),
        defects=len(_boxed(samples)),
        seed=seed,
        backbone={"pretrained": foundation.licence is not None, "licence": foundation.licence},
        validation=measure(samples, results).to_dict(),
        predicted={
            "escapes": predicted_rate(samples, results, "defective"),
            "false rejects": predicted_rate(samples, results, "good"),
        },
        doubts=doubted_labels(samples, results),
    )
    _say_rates(facts, rules.min_score, progress)
    return CrossValidated(Segmenter(settings, graphs, arrays, facts), samples, results)


def _say_rates(facts: dict[str, Any], threshold: float, progress: Progress) -> None:
    progress.say(f"The segmenter's threshold is {threshold:.2f}, from cross-validation on {facts['images']} images:")
    for name, rate in facts["predicted"].items():
        wording = "{rate:.1%} (95% bounds {low:.1%} to {high:.1%}, from {parts} parts)"
        progress.say(f"  {name} {wording.format(**rate) if rate else 'unmeasured'}")
    for name, key in (("AUROC", "auroc"), ("mAP", "map")):
        if (value := facts["validation"][key]) is not None:
            progress.say(f"  {name} {value:.3f}")


def _boxed(samples: Sequence[Sample]) -> Defects:
    return Defects.concatenate([Defects(), *(sample.defects for sample in samples)])


def _masked_classes(samples: Sequence[Sample]) -> list[str]:
    """Return the classes that are mostly labelled by their true shape."""
    defects = _boxed(samples)
    shaped = is_shaped(defects)
    return [label for label in sorted(set(defects.labels)) if shaped[defects.labels == label].mean() > 0.5]


def _weighted_bags(examples: Sequence[Example], folds: dict[str, int], names: Sequence[str]) -> list[Bag]:
    """Return all bags, weighted so that each physical part is drawn equally often, however many images it has."""
    keys = [(group_of(example.view.sample), example.view.sample.status) for example in examples]
    counts = Counter(keys)
    return [
        bag
        for number, (example, (group, status)) in enumerate(zip(examples, keys, strict=True))
        for bag in bags_of(example.view, _hints(example), number, folds[group], 1 / counts[group, status], names)
    ]


def _hints(example: Example) -> Array:
    """Return how likely each patch is to be a defect before anything is learned: by how unusual it is."""
    if example.distances is not None:
        return example.distances.ravel()
    return np.abs(example.features - example.features.mean(0, np.float32)).mean(1)
