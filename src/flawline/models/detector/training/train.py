"""train(): from labelled images to a detector, within a time limit."""

import hashlib
import time
from contextlib import closing
from copy import replace
from dataclasses import asdict
from pathlib import Path

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.extras import require_extra
from flawline.core.progress import SILENT, Progress
from flawline.core.report_files import check_report_folder
from flawline.core.sample import Sample
from flawline.core.types import PathLike
from flawline.datasets.checks import checked
from flawline.datasets.dataset import Dataset, problem_lines
from flawline.datasets.layout import Layout, choose_layout
from flawline.datasets.read import read_dataset
from flawline.datasets.splits import for_training
from flawline.datasets.summary import summarise
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.modelfile.archive import provenance
from flawline.models.detector.model import Detector
from flawline.models.detector.training.crops import Crop, CropSampler
from flawline.models.detector.training.loader import ImageLoader
from flawline.models.detector.training.loop import History, TrainingLoop
from flawline.models.detector.training.presets import Preset, preset_named
from flawline.models.detector.training.validation import KNOWN_FRAMES, calibrate
from flawline.models.detector.training.weight_names import learned_weights
from flawline.models.load import load_model
from flawline.nn.weights import backbone_weights

USUAL_MINUTES = 10.0
"""The time limit when none is given."""
_CHECKING_SHARE = 1 / 5
_MIN_CHECKING_SECONDS = 5
"""Checking the data may take that share of the time, or these seconds if they are more."""
_READING_SHARE = 1 / 3
_MIN_READING_SECONDS = 2
"""Reading the images may take that share of the time left, or these seconds if they are more."""
_MAX_FINISHING_SHARE = 0.3
"""The most of the time that is kept back from training, for exporting and setting the threshold."""
_EXPORT_ALLOWANCE = 1.5
_SCAN_ALLOWANCE = 1.2
"""Factors on the rehearsed times, since one rehearsal may have been lucky."""
_REPORT_SECONDS = 4
"""Kept back for drawing a report."""
_SAVING_SECONDS = 2.5
"""Kept back for saving the model and leaving the process."""
_HELD_OUT_IMAGES = 32
_HELD_OUT_CROPS = 48
"""The loss is validated on this many crops of that many images, which costs about as much as a few steps."""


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
    """Train a detector on a labelled data set, and return it within `minutes`.

    Args:
        data: A data set, or the folder or label file of one.
        minutes: The wall time of the whole call. Without it, up to ten, and less if validation stops improving.
        preset: "fast", "paper", or the settings themselves.
        reference: A folder with each image's good twin under the same name, or one golden image.
        max_escapes: The expected share of defective parts that may pass, between 0 and 1.
        max_false_rejects: The expected share of good parts that may be rejected. Give one rate at most.
        start_from: An earlier model of the same preset, whose weights are trained on from.
        weights: A file or folder with the backbone's weights, or "random". By default they are downloaded once.
        seed: Together with `steps`, it gives the same model again on one machine's CPU.
        steps: The most batches to learn from.
        checkpoint: A file that the training's state is written to as it goes.
        resume: Whether to go on from `checkpoint`.
        report: A folder for a report on the data and the training.
        progress: Hears the messages, and how far the work has come.
        started: The `time.monotonic()` at which the minutes began, if before this call.

    Raises:
        FlawlineError: If the data, an option or the report's folder cannot be used, or the time is too short.

    >>> train("labels", minutes=0)
    Traceback (most recent call last):
    flawline.core.errors.FlawlineError: minutes 0: is not a length of time. Give a number above 0.
    """
    if report:
        check_report_folder(report)
    if minutes is not None and not 0 < minutes < float("inf"):
        raise FlawlineError(f"minutes {minutes}", "is not a length of time", "Give a number above 0")
    seconds = 60 * (minutes or USUAL_MINUTES)
    end = (time.monotonic() if started is None else started) + seconds
    require_extra("train", "train")
    preset = preset_named(preset) if isinstance(preset, str) else preset
    target = ThresholdTarget(max_escapes, max_false_rejects, preset.threshold)
    earlier = None if start_from is None else _earlier_model(start_from, preset)

    unchecked = data if isinstance(data, Dataset) else read_dataset(data)
    dataset = checked(unchecked, progress, time.monotonic() + max(_CHECKING_SHARE * seconds, _MIN_CHECKING_SECONDS))
    for line in problem_lines(dataset.problems):
        progress.say(line)
    training, held_out = _split(dataset, seed, progress)
    target.check(held_out)
    classes = tuple(sorted({label for sample in training for label in sample.defects.labels}))
    layout = _layout(training, preset, reference is not None)
    progress.say(f"Training on {len(training)} images and holding out {len(held_out)}. Chose {layout.describe()}.")

    from flawline.models.detector.training.trainer import Trainer

    weights_file = None if earlier else backbone_weights(preset.backbone, weights)
    pretrained = earlier.provenance["backbone"]["pretrained"] if earlier else weights_file is not None
    if not pretrained:
        preset = preset.model_copy(update={"backbone_rate": 1.0})
    loader = ImageLoader(dataset.source, training, classes, layout, reference, progress)
    colours = 3 if loader.settings.grey_map.colour else 1
    with (
        closing(Trainer(preset, layout, len(classes), colours, loader.settings.twin, weights_file, seed)) as trainer,
        closing(CropSampler(layout, classes)) as sampler,
    ):
        if earlier:
            trainer.take_over(learned_weights(earlier.arrays, preset.backbone), earlier.classes == classes)
        reading_seconds = max(_READING_SHARE * (end - time.monotonic()), _MIN_READING_SECONDS)
        used = loader.fill(sampler, training, time.monotonic() + reading_seconds)
        loop = TrainingLoop(
            trainer,
            sampler,
            _held_out_crops(loader, held_out, layout, seed),
            History(last_step=steps or preset.steps),
            Path(checkpoint) if checkpoint else None,
            _identity(used, preset, layout, seed, steps, loader.settings),
        )
        if resume and checkpoint:
            loop.resume()
            progress.say(f"Resuming after step {loop.history.steps}.")
        reserve = _finishing_seconds(loop, loader, used[0], len(held_out) + min(KNOWN_FRAMES, len(used)))
        if report:
            reserve += _REPORT_SECONDS
        stop = end - min(reserve, _MAX_FINISHING_SHARE * seconds)
        if stop <= time.monotonic():
            raise FlawlineError(f"minutes {seconds / 60:g}", "ran out before training could start", "Allow more")
        loop.run(stop, minutes is None and steps is None, progress)

    defects = sum(len(sample.defects) for sample in used)
    progress.say(f"Trained for {loop.history.steps} steps on {defects} labelled defects.")
    progress.advance("Setting the threshold", 1)
    origin = {"pretrained": pretrained, "licence": trainer.network.backbone.licence}
    facts = provenance(
        data=dataset.source.name,
        images=len(used),
        defects=defects,
        seed=seed,
        preset=preset.model_dump(mode="json"),
        layout=asdict(layout),
        backbone=earlier.provenance["backbone"] if earlier else origin,
        steps=loop.history.steps,
        losses=loop.history.losses,
        validations=loop.history.validations,
    )
    arrays = loader.arrays | {Detector.LEARNED + name: array for name, array in trainer.learned().items()}
    model = calibrate(trainer.export(), loader, arrays, facts, held_out, used, target, end - _SAVING_SECONDS, progress)
    if report:
        from flawline.reports.data import write_data_report

        page = write_data_report(Path(report), dataset, summarise(unchecked, dataset), model.provenance)
        progress.say(f"Report: {page}")
    return model


def _held_out_crops(loader: ImageLoader, held_out: list[Sample], layout: Layout, seed: int) -> list[Crop]:
    """Return the crops that the loss is validated on; none, if no held-out image has all its boxes."""
    boxed = [sample for sample in held_out if sample.fully_labelled][:_HELD_OUT_IMAGES]
    with closing(CropSampler(layout, loader.settings.classes)) as sampler:
        if not loader.fill(sampler, boxed, learn=False):
            return []
        return sampler.draw(np.random.default_rng(seed), _HELD_OUT_CROPS)


def _identity(samples: list[Sample], *settings: object) -> str:
    """Return a digest that differs for trainings on other labels or with other settings."""
    labels = [(sample.image.name, sample.defects.boxes.tolist()) for sample in samples]
    return hashlib.sha256(repr((*settings, labels)).encode(errors="replace")).hexdigest()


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
    return replace(
        layout,
        ratios=preset.anchor_ratios or layout.ratios,
        sizes=preset.anchor_sizes or layout.sizes,
        crop=preset.crop or layout.crop,
    )


def _finishing_seconds(loop: TrainingLoop, loader: ImageLoader, sample: Sample, images: int) -> float:
    """Return the time to keep back for exporting, scanning `images` and saving, from a rehearsal on one image."""
    start = time.monotonic()
    draft = Detector(loader.settings, loop.trainer.export(), {}, {})
    exported = time.monotonic()
    for loaded in loader.load([sample]):
        draft.scan(loaded.stacked, loaded.frame.exposure)
    scan_seconds = time.monotonic() - exported
    return _EXPORT_ALLOWANCE * (exported - start) + _SCAN_ALLOWANCE * images * scan_seconds + _SAVING_SECONDS
