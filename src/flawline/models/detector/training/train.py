"""From labelled images to a detector, within a time limit."""

import hashlib
import math
import time
from contextlib import closing
from copy import replace
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, Progress
from flawline.core.sample import Sample
from flawline.core.types import PathLike
from flawline.datasets.dataset import Dataset
from flawline.datasets.layout import Layout, choose_layout
from flawline.datasets.splits import for_training
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.modelfile.archive import provenance
from flawline.models.detector.model import Detector
from flawline.models.detector.training.crops import Crop, CropSampler
from flawline.models.detector.training.loader import ImageLoader
from flawline.models.detector.training.loop import History, TrainingLoop
from flawline.models.detector.training.presets import Preset
from flawline.models.detector.training.validation import KNOWN_FRAMES, calibrate
from flawline.models.detector.training.weight_names import learned_weights
from flawline.models.load import load_model
from flawline.nn.weights import backbone_weights

_READING_SHARE = 1 / 3
_MIN_READING_SECONDS = 2
"""Reading the images may take that share of the time left, or these seconds if they are more."""
_MAX_FINISHING_SHARE = 0.3
"""The most of the time that is kept back from training, for exporting and setting the threshold."""
_EXPORT_ALLOWANCE = 1.5
_SCAN_ALLOWANCE = 1.2
"""Factors on the rehearsed times, since one rehearsal may have been lucky."""
_WHOLE_INSPECTION = 1.5
"""A whole inspection of a defective part takes up to this many times what the network does."""
_LEAST_SCALE = 1 / 16
_LEAST_SHRINK = 0.8
"""To meet a time limit, each try shrinks the images at least by this factor, down to that scale."""
_TIMINGS = 3
_SAVING_SECONDS = 2.5
"""Kept back for saving the model and leaving the process."""
_HELD_OUT_IMAGES = 32
_HELD_OUT_CROPS = 48
"""The loss is validated on this many crops of that many images, which costs about as much as a few steps."""


@dataclass(frozen=True)
class DetectorOptions:
    """The arguments of `flawline.train` that the detector takes. With `may_stall` it ends once it stops improving."""

    preset: Preset
    reference: PathLike | None
    start_from: PathLike | None
    weights: PathLike | None
    seed: int
    steps: int | None
    checkpoint: PathLike | None
    resume: bool
    may_stall: bool
    max_ms: float | None


def train_detector(
    dataset: Dataset, options: DetectorOptions, target: ThresholdTarget, progress: Progress, end: float
) -> Detector:
    """Train a detector on a checked data set, and return it by the `time.monotonic()` of `end`.

    Raises FlawlineError if the data or an option cannot be used, or the time is too short.
    """
    seconds = end - time.monotonic()
    preset, reference, seed, steps = options.preset, options.reference, options.seed, options.steps
    earlier = None if options.start_from is None else _earlier_model(options.start_from, preset)
    training, held_out = _split(dataset, seed, progress)
    target.check(held_out)
    classes = tuple(sorted({label for sample in training for label in sample.defects.labels}))
    layout = _layout(training, preset, reference is not None)
    if options.max_ms:
        layout = _fast_enough(dataset, training, classes, options, options.max_ms)
    progress.say(f"Training on {len(training)} images and holding out {len(held_out)}. Chose {layout.describe()}.")

    from flawline.models.detector.training.trainer import Trainer

    weights_file = None if earlier else backbone_weights(preset.backbone, options.weights)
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
            Path(options.checkpoint) if options.checkpoint else None,
            _identity(used, preset, layout, seed, steps, loader.settings),
        )
        if options.resume and options.checkpoint:
            loop.resume()
            progress.say(f"Resuming after step {loop.history.steps}.")
        reserve = _finishing_seconds(loop, loader, used[0], len(held_out) + min(KNOWN_FRAMES, len(used)))
        stop = end - min(reserve, _MAX_FINISHING_SHARE * seconds)
        if stop <= time.monotonic():
            raise FlawlineError("the minutes", "ran out before training could start", "Allow more")
        loop.run(stop, options.may_stall, progress)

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
    return calibrate(trainer.export(), loader, arrays, facts, held_out, used, target, end - _SAVING_SECONDS, progress)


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
        remedy = "The detector needs boxes or masks; --preset auto also learns from sorted folders"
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


def _fast_enough(
    dataset: Dataset, samples: list[Sample], classes: tuple[str, ...], options: DetectorOptions, max_ms: float
) -> Layout:
    """Return the layout, with its scales shrunk until an untrained network promises an inspection within `max_ms`."""
    from flawline.models.detector.training.trainer import Trainer

    preset = options.preset
    while (layout := _layout(samples, preset, options.reference is not None)).scales[0] >= _LEAST_SCALE:
        loader = ImageLoader(dataset.source, samples, classes, layout, options.reference, SILENT)
        colours = 3 if loader.settings.grey_map.colour else 1
        with closing(Trainer(preset, layout, len(classes), colours, loader.settings.twin, None, 0)) as trainer:
            draft = Detector(loader.settings, trainer.export(), {}, {})
        scans = (
            partial(draft.scan, loaded.stacked, loaded.frame.exposure) for loaded in loader.load(samples[:_TIMINGS])
        )
        ms = _WHOLE_INSPECTION * 1000 * median([min(repeat(scan, number=1, repeat=_TIMINGS)) for scan in scans] or [0])
        if ms <= max_ms:
            return layout
        shrink = min(math.sqrt(max_ms / ms), _LEAST_SHRINK)
        preset = preset.model_copy(update={"scales": tuple(scale * shrink for scale in layout.scales)})
    raise FlawlineError(f"--max-ms {max_ms:g}", "is too short for the detector on this machine", "Allow more")


def _finishing_seconds(loop: TrainingLoop, loader: ImageLoader, sample: Sample, images: int) -> float:
    """Return the time to keep back for exporting, scanning `images` and saving, from a rehearsal on one image."""
    start = time.monotonic()
    draft = Detector(loader.settings, loop.trainer.export(), {}, {})
    exported = time.monotonic()
    for loaded in loader.load([sample]):
        draft.scan(loaded.stacked, loaded.frame.exposure)
    scan_seconds = time.monotonic() - exported
    return _EXPORT_ALLOWANCE * (exported - start) + _SCAN_ALLOWANCE * images * scan_seconds + _SAVING_SECONDS
