"""train(): from labelled images to a detector, within a time limit."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, Progress
from flawline.core.sample import Sample
from flawline.core.types import Image, PathLike
from flawline.datasets.checks import checked
from flawline.datasets.dataset import Dataset, problem_lines
from flawline.datasets.layout import choose_layout
from flawline.datasets.read import read_dataset
from flawline.datasets.splits import for_training
from flawline.datasets.summary import summarise
from flawline.detector.model import Detector, DetectorSettings
from flawline.imaging.decode import read_image
from flawline.imaging.frames import FrameLimits, FrameStats, frame_stats
from flawline.imaging.light import GreyMap
from flawline.learning.calibrate import KNOWN_FRAMES, calibrate
from flawline.learning.crops import CropSampler
from flawline.learning.presets import FAST, Preset
from flawline.modelfile.archive import provenance

if TYPE_CHECKING:
    from flawline.learning.networks.trainer import Trainer

RANDOM = "random"
_FINISH_SECONDS = 2.5
"""Kept back for saving the model and leaving the process."""


class Clock:
    """The time limit of a whole training."""

    def __init__(self, minutes: float, started: float | None) -> None:
        if not 0 < minutes < float("inf"):
            raise FlawlineError(f"minutes {minutes}", "is not a length of time", "Give a number above 0")
        self.start = time.monotonic() if started is None else started
        self.seconds = 60 * minutes
        self.end = self.start + self.seconds

    def done(self) -> float:
        return (time.monotonic() - self.start) / self.seconds


def train(
    data: PathLike | Dataset,
    *,
    minutes: float = 10,
    preset: Preset = FAST,
    weights: PathLike | None = None,
    seed: int = 0,
    steps: int | None = None,
    report: PathLike | None = None,
    progress: Progress = SILENT,
    started: float | None = None,
) -> Detector:
    """Train a detector on a labelled data set, and return it within `minutes`.

    `weights` is a local file with the backbone's ImageNet weights, or "random"; by default they are downloaded once.
    With `steps`, training takes that many steps if time allows, and the same `seed` then gives the same model.
    `started` is the `time.monotonic()` at which the minutes began, if before this call.
    """
    clock = Clock(minutes, started)
    require_train_extra()
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    read, dataset = dataset, checked(dataset, progress, time.monotonic() + max(clock.seconds / 5, 5))
    for line in problem_lines(dataset.problems):
        progress.say(line)
    training, held_out = _split(dataset, seed)
    labelled = Defects.concatenate([sample.defects for sample in training])
    classes = tuple(sorted(set(labelled.labels)))
    layout = choose_layout(labelled, preset.scales)
    layout = replace(layout, ratios=preset.anchor_ratios or layout.ratios, sizes=preset.anchor_sizes or layout.sizes)
    progress.say(f"Training on {len(training)} images and holding out {len(held_out)}. Chose {layout.describe()}.")

    from flawline.learning.networks.backbone import fetch_weights
    from flawline.learning.networks.trainer import Trainer

    file = None if weights == RANDOM else weights or fetch_weights(preset.backbone)
    grey_map = GreyMap.learn(image for _, image in islice(_readable(training, dataset, SILENT), 24))
    trainer = Trainer(preset, layout, len(classes), 3 if grey_map.colour else 1, file, seed)
    sampler = CropSampler(layout, classes, seed)
    with closing(sampler.store):
        used, frames = _load(sampler, training, dataset, grey_map, clock, progress)
        settings = DetectorSettings(
            classes=classes, scales=layout.scales, crop=layout.crop, grey_map=grey_map, frame=FrameLimits.learn(frames)
        )
        reserve = _finishing_seconds(trainer, settings, used[0], len(held_out) + min(KNOWN_FRAMES, len(used)))
        taken, losses = _fit(
            trainer, sampler, preset, clock, clock.end - min(reserve, 0.3 * clock.seconds), steps, progress
        )
    progress.advance("Setting the threshold", clock.done())
    trained_on = sum(len(sample.defects) for sample in used)
    progress.say(f"Trained for {taken} steps on {trained_on} labelled defects.")
    facts = provenance(
        data=dataset.source.name,
        images=len(used),
        defects=trained_on,
        steps=taken,
        seed=seed,
        preset=preset.model_dump(mode="json"),
        layout=asdict(layout),
        losses=losses,
        backbone={"pretrained": file is not None, "licence": trainer.network.backbone.licence},
    )
    model = calibrate(trainer.export(), settings, facts, held_out, used, clock.end - _FINISH_SECONDS, progress)
    if report:
        from flawline.reports.data import write_data_report

        progress.say(f"Report: {write_data_report(Path(report), dataset, summarise(read, dataset), model.provenance)}")
    return model


def require_train_extra() -> None:
    if missing := [name for name in ("torch", "torchvision", "timm", "onnx") if find_spec(name) is None]:
        remedy = 'Install the `train` extra: run pip install ".[train]" in the Flawline folder'
        raise FlawlineError("train", f"needs {', '.join(missing)}", remedy)


def _split(dataset: Dataset, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Return training and held-out samples, each shuffled, so that running out of time drops no particular kind."""
    order = np.random.default_rng(seed).permutation(len(dataset.samples))
    training, held_out = for_training([dataset.samples[index] for index in order], seed)
    if not any(len(sample.defects) for sample in training):
        remedy = "Label some defects, or learn from good parts with `flawline teach`"
        raise FlawlineError(dataset.source, "has no labelled defect to train on", remedy)
    return [sample for sample in training if sample.fully_labelled], held_out


def _readable(samples: Sequence[Sample], dataset: Dataset, progress: Progress) -> Iterator[tuple[Sample, Image]]:
    any_read = False
    for sample in samples:
        try:
            image = read_image(sample.image)
        except FlawlineError as error:
            progress.say(f"Left out, with its {len(sample.defects)} labels: {error}")
        else:
            any_read = True
            yield sample, image
    if not any_read:
        raise FlawlineError(dataset.source, "none of its training images can be read", "Run `flawline check` on it")


def _load(
    sampler: CropSampler,
    samples: Sequence[Sample],
    dataset: Dataset,
    grey_map: GreyMap,
    clock: Clock,
    progress: Progress,
) -> tuple[list[Sample], list[FrameStats]]:
    """Decode each image once into the sampler's store, for at most a third of the time that is left."""
    used, frames = [], []
    limit = time.monotonic() + max((clock.end - time.monotonic()) / 3, 2)
    for sample, image in _readable(samples, dataset, progress):
        working = grey_map.apply(image)
        frames.append(frame_stats(working))
        sampler.add(working, frames[-1].exposure, sample.defects)
        used.append(sample)
        progress.advance("Reading images", clock.done())
        if time.monotonic() > limit and len(used) < len(samples):
            progress.say(
                f"There was time to read only {len(used)} of {len(samples)} training images. Allow more minutes."
            )
            break
    return used, frames


def _finishing_seconds(trainer: "Trainer", settings: DetectorSettings, sample: Sample, images: int) -> float:
    """Return the time to keep back for exporting, validating and saving, from a rehearsal on one image."""
    start = time.monotonic()
    draft = Detector(settings, trainer.export(), np.zeros((0, 0)), {})
    exported = time.monotonic()
    draft.scan(settings.grey_map.apply(read_image(sample.image)), 128)
    return 1.5 * (exported - start) + 1.3 * images * (time.monotonic() - exported) + _FINISH_SECONDS


def _fit(
    trainer: "Trainer",
    sampler: CropSampler,
    preset: Preset,
    clock: Clock,
    stop: float,
    steps: int | None,
    progress: Progress,
) -> tuple[int, list[tuple[int, float]]]:
    """Train until `stop` or for `steps`, and return the steps taken and the loss at some."""
    start, taken, smoothed = time.monotonic(), 0, 0.0
    losses = []
    if start >= stop:
        remedy = "Allow at least half a minute"
        raise FlawlineError(f"minutes {clock.seconds / 60:g}", "ran out before training could start", remedy)
    while (now := time.monotonic()) < stop and taken != steps:
        done = taken / steps if steps else (now - start) / (stop - start)
        crops = sampler.batch(preset.batch)
        loss, mistakes = trainer.step(crops, done)
        for crop, *box in mistakes[:4] if done > 0.1 else ():
            sampler.remember_mistake(crops[int(crop)], np.array(box))
        taken += 1
        smoothed += (loss - smoothed) / min(taken, 50)
        losses += [(taken, round(smoothed, 3))] if taken % 20 == 0 else []
        progress.advance(f"Training, loss {smoothed:.2f}", max(clock.done(), done if steps else 0))
    return taken, losses
