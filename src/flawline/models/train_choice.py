"""How `train --preset auto` chooses between the detector and the segmenter."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.sample import Sample
from flawline.core.types import PathLike
from flawline.datasets.dataset import Dataset
from flawline.datasets.splits import for_cross_validation, for_training
from flawline.evaluation.metrics import measure
from flawline.evaluation.thresholds import ThresholdTarget
from flawline.imaging.decode import read_image
from flawline.models.base import Model
from flawline.models.detector.model import Detector
from flawline.models.segmenter.patches import MAX_PATCHES
from flawline.models.segmenter.training.examples import by_priority
from flawline.models.segmenter.training.guarding import check_good_parts, with_guard
from flawline.models.segmenter.training.reading import Foundation
from flawline.models.segmenter.training.resolution import USUAL_PATCHES, patches_needed
from flawline.models.segmenter.training.train import CrossValidated, train_segmenter

_PLENTY_OF_DEFECTS = 1000
"""From so many boxes the detector learns its own features, and is some ten times as fast."""
_SEGMENTER_SHARE = 0.35
"""The most of the time that the segmenter gets when both are tried. It often needs less."""
_GUARD_SHARE, _MAX_GUARD_SECONDS = 0.15, 35
"""Kept back from the detector, for learning what good parts look like."""
_AUROC_WEIGHT = 4
"""What is lost of AUROC counts so many times what is lost of mAP: a wrong verdict is worse than a wrong box."""
_TIMED_IMAGES = 5


class Choice(NamedTuple):
    """A model, and why it was chosen, as the end of a sentence."""

    model: Model
    reason: str


@dataclass
class Chooser:
    """Trains on a checked data set until the `time.monotonic()` of `end`. `train_detector` takes such a time too."""

    dataset: Dataset
    train_detector: Callable[[float], Detector]
    target: ThresholdTarget
    weights: PathLike | None
    max_ms: float | None
    seed: int
    end: float
    progress: Progress

    @cached_property
    def _samples(self) -> list[Sample]:
        return for_cross_validation(self.dataset.samples)

    @cached_property
    def _foundation(self) -> Foundation:
        return Foundation.exported(self.weights)

    def best(self) -> Choice:
        """Return the kind of model that the labels call for, or else the better one on held-out parts."""
        bad = [sample for sample in self._samples if sample.status == "defective"]
        defects, needs = sum(len(sample.defects) for sample in bad), patches_needed(bad)
        if not defects:
            return Choice(self.segmenter(), "no defect has a box or a mask, which the detector needs")
        if defects >= _PLENTY_OF_DEFECTS:
            return self.detector(f"{defects} labelled defects are plenty for it, and it is much the faster")
        is_mostly_unplaced = 2 * sum(sample.fully_labelled for sample in bad) < len(bad)
        # Tiles are slow, so they are worth it only if the detector would have to leave out most of the bad images.
        patches = MAX_PATCHES if is_mostly_unplaced else USUAL_PATCHES
        if 2 * sum(need > patches for need in needs.values()) >= len(needs):
            return self.detector("the defects are too small for the segmenter's patches")
        if is_mostly_unplaced:
            return Choice(self.segmenter(), "most bad images have no box or mask, which the detector needs")
        return self._better_of_both()

    def segmenter(self) -> Model:
        """Return the segmenter, trained for all the time that it needs."""
        return self._train_segmenter(self.end).model

    def detector(self, reason: str) -> Choice:
        """Return the detector, with a guard against unlabelled kinds of defect if there are good images."""
        return Choice(self._guarded(self._train_detector()), reason)

    def bare_detector(self, end: float) -> Detector:
        """Return the detector alone, trained until `end`."""
        detector = self.train_detector(end)
        check_speed(detector, self._samples, self.max_ms)
        return detector

    def _better_of_both(self) -> Choice:
        now = time.monotonic()
        try:
            segmenter = self._train_segmenter(now + _SEGMENTER_SHARE * (self.end - now))
        except FlawlineError as error:
            return self.detector(f"the segmenter could not be trained ({error})")
        try:
            detector = self._train_detector()
        except FlawlineError as error:
            return Choice(segmenter.model, f"the detector could not be trained ({error})")
        held_out = {sample.image for sample in for_training(self.dataset.samples, self.seed)[1]}
        rows = [row for row, sample in enumerate(segmenter.samples) if sample.image in held_out]
        segmenters = measure([segmenter.samples[row] for row in rows], [segmenter.results[row] for row in rows])
        figures = {"segmenter": segmenters.to_dict(), "detector": detector.provenance.get("validation", {})}
        names = [name for name in ("map", "auroc") if all(row.get(name) is not None for row in figures.values())]
        if not names:
            return Choice(segmenter.model, "too few parts could be held out to test the detector")
        weights, titles = {"map": 1, "auroc": _AUROC_WEIGHT}, {"map": "mAP", "auroc": "AUROC"}
        merits = {kind: sum(weights[name] * row[name] for name in names) for kind, row in figures.items()}
        winner, loser = ("segmenter", "detector")[:: 1 if merits["segmenter"] > merits["detector"] else -1]
        compared = [f"{titles[name]} {figures[winner][name]:.3f} against {figures[loser][name]:.3f}" for name in names]
        reason = f"on the same held-out parts it has {' and '.join(compared)} for the {loser}"
        return Choice(segmenter.model if winner == "segmenter" else self._guarded(detector), reason)

    def _train_segmenter(self, end: float) -> CrossValidated:
        trained = train_segmenter(
            self.dataset, self._foundation, self.target, self.max_ms, self.seed, end, self.progress
        )
        check_speed(trained.model, self._samples, self.max_ms)
        return trained

    def _train_detector(self) -> Detector:
        has_good = any(sample.status == "good" for sample in self._samples)
        reserve = min(_GUARD_SHARE * (self.end - time.monotonic()), _MAX_GUARD_SECONDS)
        return self.bare_detector(self.end - reserve * has_good)

    def _guarded(self, detector: Detector) -> Detector:
        good = by_priority([sample for sample in self._samples if sample.status == "good"], self.seed)
        try:
            check_good_parts(good)
            foundation, read_by = self._foundation, (time.monotonic() + self.end) / 2
            spare_ms = self.max_ms and max(self.max_ms - inspection_ms(detector, good), 1e-3)
            reader = foundation.reader(good, detector.settings.grey_map, read_by, spare_ms, self.progress)
            guarded = with_guard(detector, foundation.graphs, reader, good, self.target, read_by)
            check_speed(guarded, good, self.max_ms)
        except FlawlineError as error:
            self.progress.say(f"A kind of defect that was never labelled may pass. {error}")
            return detector
        return guarded


def inspection_ms(model: Model, samples: Sequence[Sample]) -> float:
    """Return the median milliseconds of inspecting a few of the samples' images, each as its own twin."""
    images = [read_image(sample.image) for sample in samples[:: len(samples) // _TIMED_IMAGES + 1]]
    return float(np.median([model.inspect(image, reference=image).ms for image in images]))


def check_speed(model: Model, samples: Sequence[Sample], max_ms: float | None) -> None:
    """Raise FlawlineError if inspecting the samples' images takes over `max_ms`."""
    if max_ms and (ms := inspection_ms(model, samples)) > max_ms:
        cause = f"is not met: the {model.KIND} takes {ms:.0f} ms on this machine"
        raise FlawlineError(f"--max-ms {max_ms:g}", cause, "Allow more")
