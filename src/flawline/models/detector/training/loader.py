"""Showing a data set's images to a detector, exactly as inspection will."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2

from flawline.core.errors import FlawlineError
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.sample import Sample
from flawline.core.types import Array, Image, PathLike
from flawline.datasets.layout import Layout
from flawline.datasets.tracing import with_lines
from flawline.imaging.decode import read_image
from flawline.imaging.frames import FrameLimits, FrameStats, frame_stats, usual_sharpness
from flawline.imaging.light import GreyMap, to_grey
from flawline.imaging.twins import Twins
from flawline.models.detector.golden_image import golden_image
from flawline.models.detector.model import DetectorSettings
from flawline.models.detector.training.crops import CropSampler

_FIRST_IMAGES = 24


class Shown(NamedTuple):
    sample: Sample
    stacked: Image
    frame: FrameStats


def _with_every_class(samples: Sequence[Sample]) -> list[Sample]:
    """Return the first samples, and one of each class that they lack: colour may show only in a rare class."""
    chosen = list(samples[:_FIRST_IMAGES])
    shown = {label for sample in chosen for label in sample.defects.labels}
    for sample in samples[_FIRST_IMAGES:]:
        if not shown.issuperset(sample.defects.labels):
            chosen.append(sample)
            shown.update(sample.defects.labels)
    return chosen


class Feed:
    """Holds the detector's `settings` and `arrays` as far as the images alone decide them."""

    def __init__(
        self,
        source: PathLike,
        samples: Sequence[Sample],
        classes: tuple[str, ...],
        layout: Layout,
        reference: PathLike | None,
        progress: Progress,
    ) -> None:
        self._source, self._progress = source, progress
        self._twins = None if reference is None else Twins(reference)
        self.arrays: dict[str, Array] = {}
        grey_map = GreyMap.learn(read_image(sample.image) for sample in _with_every_class(samples))
        self._golden = None
        if self._twins and self._twins.golden:
            self.arrays["golden"] = cv2.convertScaleAbs(to_grey(grey_map.apply(read_image(self._twins.path))))
            self._golden = golden_image(self.arrays["golden"], self._twins.path)
        self.settings = DetectorSettings(
            classes=classes,
            scales=layout.scales,
            crop=layout.crop,
            chained=layout.chained,
            broad=dict(layout.broad),
            traced=dict(layout.traced),
            twin=reference is not None,
            grey_map=grey_map,
            frame=FrameLimits.learn([frame_stats(grey_map.apply(read_image(samples[0].image)))]),
        )

    def _show(self, sample: Sample) -> Shown | str:
        try:
            working = self.settings.grey_map.apply(read_image(sample.image))
            twin = (
                self._golden(working)
                if self._golden
                else read_image(self._twins.of(sample.image))
                if self._twins
                else None
            )
            return Shown(sample, self.settings.stacked(working, twin), frame_stats(working))
        except FlawlineError as error:
            return f"{sample.image} is left out, with its {len(sample.defects)} labels: {error}"

    def shown(self, samples: Sequence[Sample]) -> Iterator[Shown]:
        for shown in map_in_order(self._show, samples, ahead=1):
            if isinstance(shown, str):
                self._progress.say(shown)
            else:
                yield shown

    def fill(
        self, sampler: CropSampler, samples: Sequence[Sample], deadline: float = float("inf"), learn: bool = True
    ) -> list[Sample]:
        """Put images into the sampler until the deadline, `learn` what a usable frame is, and return their samples."""
        used, frames = [], []
        for sample, stacked, frame in self.shown(samples):
            own = stacked[..., :-1] if self.settings.twin else stacked
            sampler.add(stacked, frame.exposure, with_lines(own, sample.defects, self.settings.traced))
            used.append(sample)
            frames.append(frame)
            self._progress.advance("Reading images", len(used) / len(samples))
            if time.monotonic() > deadline and len(used) < len(samples):
                self._progress.say(
                    f"There was time to read only {len(used)} of {len(samples)} images. Allow more minutes."
                )
                break
        if learn:
            if not any(len(sample.defects) for sample in used):
                raise FlawlineError(self._source, "has no defective image that can be used", "See the messages above")
            self.settings = self.settings.model_copy(
                update={"frame": FrameLimits.learn(frames), "sharpness": usual_sharpness(frames)}
            )
        return used
