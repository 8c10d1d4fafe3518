"""Loading a data set's images for a detector, exactly as inspection will."""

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
from flawline.imaging.frame_checks import FrameLimits, FrameStats, frame_stats, usual_sharpness
from flawline.imaging.light import GreyMap, to_grey
from flawline.imaging.twins import Twins
from flawline.models.detector.golden_image import golden_image
from flawline.models.detector.model import DetectorSettings
from flawline.models.detector.training.crops import CropSampler

_GREY_MAP_IMAGES = 24
"""How many images are read to learn the grey range and whether colour matters, before all are read."""


class LoadedImage(NamedTuple):
    """A sample as the network sees it."""

    sample: Sample
    stacked: Image
    """The working image, with its twin as the last channel if there is one."""
    frame: FrameStats


def _with_every_class(samples: Sequence[Sample]) -> list[Sample]:
    """Return the first samples, and one of each class that they lack: colour may show only in a rare class."""
    chosen = list(samples[:_GREY_MAP_IMAGES])
    seen = {label for sample in chosen for label in sample.defects.labels}
    for sample in samples[_GREY_MAP_IMAGES:]:
        if not seen.issuperset(sample.defects.labels):
            chosen.append(sample)
            seen.update(sample.defects.labels)
    return chosen


class ImageLoader:
    """Loads images, and holds the detector's `settings` and `arrays` as far as the images alone decide them.

    `source` names the data set in messages. `reference` is a folder of twins, a golden image, or None.
    """

    def __init__(
        self,
        source: PathLike,
        samples: Sequence[Sample],
        classes: tuple[str, ...],
        layout: Layout,
        reference: PathLike | None,
        progress: Progress,
    ) -> None:
        self._source = source
        self._progress = progress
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

    def _twin(self, sample: Sample, working: Image) -> Image | None:
        if self._golden:
            return self._golden(working)
        return read_image(self._twins.of(sample.image)) if self._twins else None

    def _load(self, sample: Sample) -> LoadedImage | str:
        try:
            working = self.settings.grey_map.apply(read_image(sample.image))
            stacked = self.settings.stacked(working, self._twin(sample, working))
            return LoadedImage(sample, stacked, frame_stats(working))
        except FlawlineError as error:
            return f"{sample.image} is left out, with its {len(sample.defects)} labels: {error}"

    def load(self, samples: Sequence[Sample]) -> Iterator[LoadedImage]:
        """Yield the samples' images in order. One that cannot be used is reported and left out."""
        for loaded in map_in_order(self._load, samples, ahead=1):
            if isinstance(loaded, str):
                self._progress.say(loaded)
            else:
                yield loaded

    def fill(
        self, sampler: CropSampler, samples: Sequence[Sample], deadline: float = float("inf"), learn: bool = True
    ) -> list[Sample]:
        """Put images into the sampler until the `time.monotonic()` of `deadline`, and return their samples.

        With `learn` they also set what a usable frame is, and FlawlineError is raised if none has a defect.
        """
        used, frames = [], []
        for sample, stacked, frame in self.load(samples):
            working = stacked[..., :-1] if self.settings.twin else stacked
            sampler.add(stacked, frame.exposure, with_lines(working, sample.defects, self.settings.traced))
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
