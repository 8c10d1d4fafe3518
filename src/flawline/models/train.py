"""train(): from labels of any kind to a model, within a time limit."""

import os
import time
from functools import partial
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.extras import require_extra
from flawline.core.progress import SILENT, Progress
from flawline.core.report_files import check_report_folder
from flawline.core.types import PathLike
from flawline.datasets.checks import checked
from flawline.datasets.dataset import Dataset, problem_lines
from flawline.datasets.read import read_dataset
from flawline.datasets.splits import for_cross_validation
from flawline.datasets.summary import summarise
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.models.advice import scarce_classes
from flawline.models.base import Model
from flawline.models.detector.training.presets import FAST, PAPER, Preset
from flawline.models.detector.training.train import DetectorOptions, train_detector
from flawline.nn.weights import RANDOM

USUAL_MINUTES = 10.0
"""The time limit when none is given."""
_DETECTOR_PRESETS = {"auto": FAST, "segmenter": FAST, "fast": FAST, "paper": PAPER}
_CHECKING_SHARE = 1 / 5
_MIN_CHECKING_SECONDS = 5
"""Checking the data may take that share of the time, or these seconds if they are more."""
_REPORT_SECONDS = 4
"""Kept back for drawing a report."""


def train(
    data: PathLike | Dataset,
    *,
    minutes: float | None = None,
    preset: str | Preset = "auto",
    max_ms: float | None = None,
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
) -> Model:
    """Train a model on good and bad images, and return it within `minutes`.

    The labels may be folders of good and bad images, folders named by class, boxes and masks, in any mix. There are
    two kinds of model: the detector, a small Faster R-CNN, and the segmenter, a head on a foundation model's features.
    Only the detector has `reference`, `start_from`, `steps` and `resume`, so they choose it.

    Args:
        data: A data set, or the folder or label file of one.
        minutes: The wall time of the whole call. Without it, up to ten, and less if validation stops improving.
        preset: "auto" chooses the kind. Or "segmenter"; or the detector's "fast", "paper", or settings themselves.
        max_ms: The most milliseconds that an inspection may take on this machine.
        reference: A folder with each image's good twin under the same name, or one golden image.
        max_escapes: The expected share of defective parts that may pass, between 0 and 1.
        max_false_rejects: The expected share of good parts that may be rejected. Give one rate at most.
        start_from: An earlier model of the same preset, whose weights are trained on from.
        weights: A folder with the backbones' weights, or "random". By default they are downloaded once.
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
    for name, length in (("minutes", minutes), ("max_ms", max_ms)):
        if length is not None and not 0 < length < float("inf"):
            raise FlawlineError(f"{name} {length}", "is not a length of time", "Give a number above 0")
    seconds = 60 * (minutes or USUAL_MINUTES)
    end = (time.monotonic() if started is None else started) + seconds - (_REPORT_SECONDS if report else 0)
    require_extra("train", "train")
    if isinstance(preset, str) and preset not in _DETECTOR_PRESETS:
        raise FlawlineError(preset, "is not a preset", "Choose auto, segmenter, fast or paper")
    options = DetectorOptions(
        preset=_DETECTOR_PRESETS[preset] if isinstance(preset, str) else preset,
        reference=reference,
        start_from=start_from,
        weights=weights,
        seed=seed,
        steps=steps,
        checkpoint=checkpoint,
        resume=resume,
        may_stall=minutes is None and steps is None,
        max_ms=max_ms,
    )
    if preset == "segmenter" and (option := _detectors_option(options)):
        raise FlawlineError(option, "is for the detector only", "Leave it out, or pass --preset fast")
    target = ThresholdTarget(max_escapes, max_false_rejects, options.preset.threshold)

    unchecked = data if isinstance(data, Dataset) else read_dataset(data)
    dataset = checked(unchecked, progress, time.monotonic() + max(_CHECKING_SHARE * seconds, _MIN_CHECKING_SECONDS))
    for line in problem_lines(dataset.problems):
        progress.say(line)
    if not any(sample.status == "defective" for sample in dataset.samples):
        remedy = "See `flawline check`; add bad images, or learn from good parts with `flawline teach`"
        raise FlawlineError(dataset.source, "has no usable labelled defect to train on", remedy)
    model = _trained(dataset, preset, options, target, end, progress)
    model.provenance["advice"] = [
        *model.provenance.pop("doubts", []),
        *scarce_classes(for_cross_validation(dataset.samples)),
    ]
    for line in model.provenance["advice"]:
        progress.say(line)
    if report:
        from flawline.reports.data import write_data_report

        page = write_data_report(Path(report), dataset, summarise(unchecked, dataset), model.provenance)
        progress.say(f"Report: {page}")
    return model


def _detectors_option(options: DetectorOptions) -> str | None:
    """Return the name of an option that was given and that only the detector has."""
    given = {
        "--reference": options.reference,
        "--from": options.start_from,
        "--resume": options.resume,
        "--steps": options.steps,
        "torchrun": os.environ.get("WORLD_SIZE", "1") != "1",
    }
    return next((name for name, value in given.items() if value), None)


def _trained(
    dataset: Dataset,
    preset: str | Preset,
    options: DetectorOptions,
    target: ThresholdTarget,
    end: float,
    progress: Progress,
) -> Model:
    """Return the model of the kind that the preset names or chooses. A choice is said, and kept in its provenance."""
    from flawline.models.train_choice import Chooser

    detector = partial(train_detector, dataset, options, target, progress)
    chooser = Chooser(dataset, detector, target, options.weights, options.max_ms, options.seed, end, progress)
    if preset == "segmenter":
        return chooser.segmenter()
    # Frozen features are of little use if they are random, and the detector learns its own.
    is_from_scratch = options.weights == RANDOM and any(len(sample.defects) for sample in dataset.samples)
    if preset != "auto" or is_from_scratch:
        return chooser.bare_detector(end)
    option = _detectors_option(options)
    model, reason = chooser.detector(f"only it has {option}") if option else chooser.best()
    model.provenance["choice"] = f"Chose the {model.KIND}: {reason}."
    progress.say(model.provenance["choice"])
    return model
