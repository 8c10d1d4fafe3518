"""Training images as the foundation model sees them, with what their labels say of each patch."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.boxes import whole_pixels
from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.masks import mask_pixels
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.sample import Sample
from flawline.core.types import Array, Image
from flawline.imaging.decode import read_image
from flawline.imaging.frame_checks import FrameStats, frame_stats
from flawline.imaging.light import GreyMap
from flawline.models.foundation import PATCH, FoundationFeatures
from flawline.models.segmenter.model import frame_signature
from flawline.models.segmenter.patches import patch_features

_COVERED_SHARE = 0.3
"""A patch shows a defect if it holds this share of what the fullest patch holds of it."""


class Outline(NamedTuple):
    """One defect on a view."""

    label: str
    patches: Array
    """(rows, columns) bool."""


@dataclass(frozen=True)
class View:
    """A sample's image, resized to whole patches; or a mirrored copy of it."""

    sample: Sample
    frame: FrameStats
    resized: Image
    outlines: Sequence[Outline]
    pixels: Array
    """Which of the resized pixels lie in a mask, or in a box that has none."""

    @property
    def shape(self) -> tuple[int, int]:
        """The image's own height and width."""
        return self.frame.height, self.frame.width

    @property
    def grid(self) -> tuple[int, int]:
        """Its rows and columns of patches."""
        return self.resized.shape[0] // PATCH, self.resized.shape[1] // PATCH

    def flipped(self, axes: tuple[int, ...]) -> View:
        """Return the view mirrored along these axes."""
        outlines = [Outline(label, np.flip(patches, axes)) for label, patches in self.outlines]
        resized, pixels = (np.ascontiguousarray(np.flip(image, axes)) for image in (self.resized, self.pixels))
        return View(self.sample, self.frame, resized, outlines, pixels)


class SeenView(NamedTuple):
    """A view, its (blocks, rows, columns, D) features, and its signature."""

    view: View
    features: Array
    signature: Array


@dataclass(frozen=True)
class ViewReader:
    """Reads samples exactly as inspection will, one on each core. `foundation` runs on one thread."""

    grey_map: GreyMap
    foundation: FoundationFeatures
    progress: Progress

    def read(self, samples: Sequence[Sample], deadline: float) -> Iterator[SeenView]:
        """Yield the samples' views until the `time.monotonic()` of `deadline`. An unusable one is reported."""
        for seen in map_in_order(self._read, samples, ahead=1):
            if isinstance(seen, str):
                self.progress.say(seen)
            else:
                yield seen
            if time.monotonic() > deadline:
                return

    def features(self, view: View) -> Array:
        """Return a view's (blocks, rows, columns, D) features."""
        return patch_features(self.foundation, view.resized, view.frame.exposure)

    def _read(self, sample: Sample) -> SeenView | str:
        try:
            working = self.grey_map.apply(read_image(sample.image))
        except FlawlineError as error:
            return f"{sample.image} is left out: {error}"
        resized = self.foundation.resized(working)
        pixels, outlines = np.zeros(resized.shape[:2], bool), []
        for label, cover in zip(
            sample.defects.labels, _covers(sample.defects, working.shape, pixels.shape), strict=True
        ):
            pixels |= cover >= cover.max() / 2
            outlines.append(Outline(label, covered_patches(cover)))
        view = View(sample, frame_stats(working), resized, outlines, pixels)
        features = self.features(view)
        return SeenView(view, features, frame_signature(features, working, view.frame.exposure))


def covered_patches(cover: Array) -> Array:
    """Return which patches show a defect, from the float32 share that it covers of each resized pixel."""
    shares = cv2.resize(cover, None, fx=1 / PATCH, fy=1 / PATCH, interpolation=cv2.INTER_AREA)
    return shares >= _COVERED_SHARE * shares.max()


def _covers(defects: Defects, shape: tuple[int, ...], resized_shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield the share that each defect covers of each resized pixel. Its box stands in for a missing or empty mask."""
    zoom = np.tile(np.divide(resized_shape[1::-1], shape[1::-1]), 2)
    for defect in defects:
        cover = np.zeros(resized_shape, np.float32)
        x0, y0, x1, y1 = whole_pixels(defect.box * zoom)
        window = cover[y0:y1, x0:x1]
        pixels = mask_pixels(defect.mask, *whole_pixels(defect.box)) if defect.mask else np.ones((1, 1), bool)
        drawn = (pixels if pixels.any() else ~pixels).astype(np.float32)
        window[:] = cv2.resize(drawn, window.shape[::-1], interpolation=cv2.INTER_AREA)
        yield cover
