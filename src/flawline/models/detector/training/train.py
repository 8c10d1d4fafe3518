"""train(): from labelled images to a detector, within a time limit."""

import hashlib
import time
from contextlib import ExitStack, closing
from copy import replace
from dataclasses import asdict
from pathlib import Path

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.extras import require_extra
from flawline.core.progress import SILENT, Progress
from flawline.core.sample import Sample
from flawline.core.types import PathLike
from flawline.datasets.checks import checked
from flawline.datasets.dataset import Dataset, problem_lines
from flawline.datasets.layout import Layout, choose_layout
from flawline.datasets.read import read_dataset
from flawline.datasets.splits import for_training
from flawline.datasets.summary import summarise
from flawline.evaluation.thresholds import Aim
from flawline.modelfile.archive import provenance
from flawline.models.detector.model import Detector
from flawline.models.detector.training.crops import CropSampler
from flawline.models.detector.training.loader import Feed
from flawline.models.detector.training.loop import Fitting, History
from flawline.models.detector.training.presets import Preset, preset_named
from flawline.models.detector.training.validation import KNOWN_FRAMES, calibrate
from flawline.models.load import load_model
from flawline.nn.weights import backbone_weights

USUAL_MINUTES = 10.0
_FINISH_SECONDS = 2.5
"""Kept back for saving the model and leaving the process."""
_HELD_OUT_IMAGES, _HELD_OUT_CROPS = 32, 48


def train(
    data: PathLike | Dataset,
    *,
    minutes: float | None = None,
    preset: str | Preset = "fast",
    reference: PathLike | None = None,
    max_escapes: float | None = None,
    max_false_rejects: float | None = None,
    start_from: PathLike | None = None,
    weights: PathLike | None = None,
    seed: int = 0,
    steps: int | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    report: PathLike | None = None,
    progress: Progress = SILENT,
    started: float | None = None,
) -> Detector:
    """Train a detector on a labelled data set, and return it within `minutes`. docs/train.md explains the options.

    Without `minutes` it takes up to ten, and less if validation stops improving.
    `started` is the `time.monotonic()` at which the minutes began, if before this call.
    """
    if minutes is not None and not 0 < minutes < float("inf"):
        raise FlawlineError(f"minutes {minutes}", "is not a length of time", "Give a number above 0")
    seconds = 60 * (minutes or USUAL_MINUTES)
    end = (time.monotonic() if started is None else started) + seconds
    require_extra("train", "train")
    preset = preset_named(preset) if isinstance(preset, str) else preset
    aim = Aim(max_escapes, max_false_rejects, preset.threshold)
    earlier = None if start_from is None else _earlier_model(start_from, preset)
    read = data if isinstance(data, Dataset) else read_dataset(data)
    dataset = checked(read, progress, time.monotonic() + max(seconds / 5, 5))
    for line in problem_lines(dataset.problems):
        progress.say(line)
    training, held_out = _split(dataset, seed, progress)
    aim.check(held_out)
    classes = tuple(sorted({label for sample in training for label in sample.defects.labels}))
    layout = _layout(training, preset, reference is not None)
    progress.say(f"Training on {len(training)} images and holding out {len(held_out)}. Chose {layout.describe()}.")

    from flawline.models.detector.training.trainer import Trainer

    file = None if earlier else backbone_weights(preset.backbone, weights)
    if file is None and not (earlier and earlier.provenance["backbone"]["pretrained"]):
        preset = preset.model_copy(update={"backbone_rate": 1.0})
    feed = Feed(dataset.source, training, classes, layout, reference, progress)
    with ExitStack() as stack:
        colours = 3 if feed.settings.grey_map.colour else 1
        trainer = stack.enter_context(
            closing(Trainer(preset, layout, len(classes), colours, feed.settings.twin, file, seed))
        )
        if earlier:
            learned = {name.removeprefix(Detector.LEARNED): array for name, array in earlier.arrays.items()}
            trainer.take_over(learned, earlier.classes == classes)
        sampler = stack.enter_context(closing(CropSampler(layout, classes)))
        used = feed.fill(sampler, training, time.monotonic() + max((end - time.monotonic()) / 3, 2))
        with closing(CropSampler(layout, classes)) as validator:
            known = feed.fill(validator, [s for s in held_out if s.fully_labelled][:_HELD_OUT_IMAGES], learn=False)
            crops = validator.draw(np.random.default_rng(seed), _HELD_OUT_CROPS) if known else []
        described = (
            preset,
            layout,
            seed,
            steps,
            feed.settings,
            [(s.image.name, s.defects.boxes.tolist()) for s in used],
        )
        identity = hashlib.sha256(repr(described).encode(errors="replace")).hexdigest()
        history = History(last_step=steps or preset.steps)
        fitting = Fitting(trainer, sampler, crops, history, Path(checkpoint) if checkpoint else None, identity)
        if resume and checkpoint:
            fitting.resume()
            progress.say(f"Resuming after step {fitting.history.steps}.")
        reserve = _finishing_seconds(fitting, feed, used[0], len(held_out) + min(KNOWN_FRAMES, len(used))) + 4 * bool(
            report
        )
        if (stop := end - min(reserve, 0.3 * seconds)) <= time.monotonic():
            raise FlawlineError(f"minutes {seconds / 60:g}", "ran out before training could start", "Allow more")
        fitting.run(stop, minutes is None and steps is None, progress)

    defects = sum(len(sample.defects) for sample in used)
    progress.say(f"Trained for {fitting.history.steps} steps on {defects} labelled defects.")
    progress.advance("Setting the threshold", 1)
    origin = {"pretrained": file is not None, "licence": trainer.network.backbone.licence}
    facts = provenance(
        data=dataset.source.name,
        images=len(used),
        defects=defects,
        seed=seed,
        preset=preset.model_dump(mode="json"),
        layout=asdict(layout),
        backbone=earlier.provenance["backbone"] if earlier else origin,
        steps=fitting.history.steps,
        losses=fitting.history.losses,
        validations=fitting.history.validations,
    )
    arrays = feed.arrays | {Detector.LEARNED + name: array for name, array in trainer.learned().items()}
    model = calibrate(trainer.export(), feed, arrays, facts, held_out, used, aim, end - _FINISH_SECONDS, progress)
    if report:
        from flawline.reports.data import write_data_report

        progress.say(f"Report: {write_data_report(Path(report), dataset, summarise(read, dataset), model.provenance)}")
    return model


def _earlier_model(path: PathLike, preset: Preset) -> Detector:
    model = load_model(path, threads=1)
    if not isinstance(model, Detector) or model.provenance.get("preset", {}).get("backbone") != preset.backbone:
        raise FlawlineError(path, "is not a detector of this preset", "Name a model that `flawline train` made with it")
    return model


def _split(dataset: Dataset, seed: int, progress: Progress) -> tuple[list[Sample], list[Sample]]:
    """Return training and held-out samples, each shuffled, so that running out of time drops no particular kind."""
    order = np.random.default_rng(seed).permutation(len(dataset.samples))
    training, held_out = for_training([dataset.samples[index] for index in order], seed)
    if not any(len(sample.defects) for sample in training):
        remedy = "See `flawline check`; label some defects, or learn from good parts with `flawline teach`"
        raise FlawlineError(dataset.source, "has no usable labelled defect to train on", remedy)
    if any(sample.split == "test" for sample in training):
        progress.say("Only the test split has labelled defects, so it is trained on, and cannot score this model.")
    if unplaced := sum(not sample.fully_labelled for sample in training):
        progress.say(f"{unplaced} defective images have no boxes, and are not trained on.")
    return [sample for sample in training if sample.fully_labelled], held_out


def _layout(samples: list[Sample], preset: Preset, twin: bool) -> Layout:
    layout = choose_layout(samples, preset.scales, twin)
    ratios, sizes = preset.anchor_ratios or layout.ratios, preset.anchor_sizes or layout.sizes
    return replace(layout, ratios=ratios, sizes=sizes, crop=preset.crop or layout.crop)


def _finishing_seconds(fitting: Fitting, feed: Feed, sample: Sample, images: int) -> float:
    """Return the time to keep back for exporting, validating and saving, from a rehearsal on one image."""
    start = time.monotonic()
    draft = Detector(feed.settings, fitting.trainer.export(), {}, {})
    exported = time.monotonic()
    for shown in feed.shown([sample]):
        draft.scan(shown.stacked, shown.frame.exposure)
    return 1.5 * (exported - start) + 1.2 * images * (time.monotonic() - exported) + _FINISH_SECONDS
