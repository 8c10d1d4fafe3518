"""One taught face or variant of a part, and the verdict stage that `aligned` and `contour` share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field

from flawline.core.defects import Defects, score_of
from flawline.core.inspection import Pose
from flawline.core.masks import Polygons, mask_box
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.imaging.frames import BLOWN_OUT, BLURRED, DARK
from flawline.imaging.silhouette import grown
from flawline.locate.locator import Locator, pose_matrix
from flawline.metrology.gauges import TaughtPicture
from flawline.models.golden.marks import SHADE, find_marks
from flawline.models.golden.template import Patch, Template, cut_patch, grey_of
from flawline.models.golden.variation import NOISE_SIGMAS, Variation, noise_gains, responses, sample_places, spreads

_PLAIN = 2.5
_LEAST_GAIN = 0.25
_LEAST_SHARPNESS = 0.42
_MOST_NOISE = 0.75


class PartSettings(Settings):
    anchor: tuple[float, float]
    """Where in the template the point lies that poses report."""
    taught_at: tuple[float, float]
    """The same point in the taught image."""
    tolerance: int = Field(ge=0, le=100)
    may_hide: float = Field(ge=0, le=1)
    """The share of the body that may lie outside the frame."""
    grain_sigmas: float
    shade_limit: float = Field(gt=0)
    noise: float
    """The noise of the taught images, in the template's grey levels."""
    sharpness: float
    added: tuple[int, ...] = ()
    """Which of the patches were added by hand, and so are never left out."""


class Judgement(NamedTuple):
    candidates: Defects
    whole: bool
    faults: tuple[str, ...]
    gain: float


def sharpness(locator: Locator, levels: list[Image], pose: Pose) -> float:
    """Return the strength of a part's edges over that of its coarse ones: blur lowers it, and gain does not."""
    return locator.edge_gain(levels, pose, 0) / max(locator.edge_gain(levels, pose, locator.top), 1e-3)


@dataclass(frozen=True)
class GoldenPart:
    settings: PartSettings
    locator: Locator
    template: Template
    variation: Variation
    body: Array
    """The pixels that the part covers."""
    patches: Array
    """The (N, H, W, C) uint8 good parts, kept so that more can be added."""

    def arrays(self) -> dict[str, Array]:
        own = {"mean": self.template.mean, "solid": self.template.solid, "zone": self.template.zone, "body": self.body}
        limits = {f"limit{index}": limit for index, limit in enumerate(self.variation.limits)}
        return own | limits | self.locator.arrays() | {"roughest": self.variation.roughest, "patches": self.patches}

    @classmethod
    def from_arrays(cls, settings: PartSettings, arrays: Mapping[str, Array]) -> Self:
        mean = np.ascontiguousarray(arrays["mean"], np.float32)
        solid, zone, body = (arrays[name].reshape(mean.shape[:2]) > 0 for name in ("solid", "zone", "body"))
        if not (zone.any() and body.any()):
            raise ValueError("a part has no pixels to inspect")
        # The compiled loops check no bounds, so every map is made to have the shape that they assume.
        shapes = [
            response.shape for response in responses(mean.reshape(*mean.shape[:2], 3 if mean.shape[2] > 1 else 1))
        ]
        limits = tuple(
            np.array(arrays[f"limit{index}"], np.float32).reshape(shape) for index, shape in enumerate(shapes)
        )
        variation = Variation(limits, settings.grain_sigmas, arrays["roughest"].reshape(len(limits)))
        template = Template(mean, solid, zone, settings.tolerance)
        return cls(settings, Locator.from_arrays(arrays), template, variation, body, arrays["patches"])

    @cached_property
    def outline(self) -> Array:
        """The (N, 2) corners of the body."""
        rings = cv2.findContours(self.body.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        return cv2.approxPolyDP(max(rings, key=cv2.contourArea), 1, True)[:, 0].astype(float)

    @cached_property
    def _body_points(self) -> Array:
        points = np.argwhere(self.body)[:, ::-1]
        return np.vstack([np.random.default_rng(0).permutation(points)[:400], self.outline])

    @cached_property
    def _surface_places(self) -> list[Array]:
        return sample_places(self.template.surface)

    def picture(self) -> TaughtPicture:
        """Return what gauges need to know of the good part."""
        faint_edge = float(np.percentile(self.locator.edges[0][:, 4], 10))
        grey = cv2.convertScaleAbs(self.template.grey)
        return TaughtPicture(grey, self.settings.anchor, self.settings.taught_at, faint_edge)

    def to_scene(self, pose: Pose) -> Array:
        return pose_matrix(pose, np.array(self.settings.anchor))

    def placed(self, points: Array, pose: Pose) -> Array:
        return cv2.transform(points[None].astype(float), self.to_scene(pose))[0]

    def hidden_share(self, pose: Pose, size: tuple[int, int]) -> float:
        """Return the share of the body that lies outside a frame of `size`."""
        points = self.placed(self._body_points, pose)
        return float(((points < -2) | (points > np.add(size, 1))).any(1).mean())

    def judge(
        self,
        working: Image,
        levels: list[Image],
        pose: Pose,
        noise: float,
        neighbours: list[Array],
        least: float,
        sensitivity: float,
    ) -> Judgement:
        """Compare the part at a pose with the template. `neighbours` are the other parts' outlines in the scene."""
        size = working.shape[1], working.shape[0]
        patch = cut_patch(working, pose, np.array(self.settings.anchor), self.template.size)
        difference = self.template.difference(self._without(patch, neighbours, pose))
        added = np.sqrt(max((noise / difference.gain) ** 2 - (1.2 * self.settings.noise) ** 2, 0))
        strength = self._strength(difference.excess, added) * np.float32(sensitivity)
        found = find_marks(strength, difference, self.template, self.to_scene(pose), size, least)
        if (shade := abs(difference.shade) / self.settings.shade_limit) > least:
            whole = Polygons((np.clip(self.placed(self.outline, pose), 0, size),))
            found = Defects.concatenate([found, Defects([mask_box(whole)], [SHADE], [score_of(shade)], [whole])])
        fault = None
        if difference.gain < _LEAST_GAIN:
            fault = DARK
        elif self._blown_out(patch, difference.gain):
            fault = BLOWN_OUT
        elif sharpness(self.locator, levels, pose) < _LEAST_SHARPNESS * self.settings.sharpness:
            fault = BLURRED
        elif NOISE_SIGMAS * added * noise_gains()[0] > _MOST_NOISE * max(self.template.level, 128):
            fault = "the frame is too noisy: check the light and the camera's gain"
        return Judgement(
            found, self.hidden_share(pose, size) <= self.settings.may_hide, (fault,) if fault else (), difference.gain
        )

    def _strength(self, excess: Array, added_noise: float) -> Array:
        """Wide filters would run a plain defect into its neighbours, so those are sought again without it."""
        filtered = responses(excess)
        grain = spreads(filtered, self._surface_places)
        strength = self.variation.strength(filtered, grain, added_noise)
        if strength.max() < _PLAIN:
            return strength
        finest = np.minimum(np.abs(filtered[0]) / self.variation.limits[0], cv2.resize(strength, self.template.size))
        _, numbers = cv2.connectedComponents((finest > 0.7).view(np.uint8))
        plain = grown((np.bincount(numbers[finest >= _PLAIN], minlength=numbers.max() + 1) > 0)[numbers], 1)
        rest = self.variation.strength(responses(excess * ~plain[..., None]), grain, added_noise)
        return np.where(plain[::2, ::2], strength, rest)

    def _blown_out(self, patch: Patch, gain: float) -> bool:
        places = self._surface_places[0]
        seen = grey_of(patch.pixels.reshape(-1, patch.pixels.shape[2])[places][None])
        return gain > 1.02 and float((seen > 253).mean() - (self.template.grey.flat[places] > 250).mean()) > 0.3

    def _without(self, patch: Patch, neighbours: list[Array], pose: Pose) -> Patch:
        """A good part that lies against this one is no burr on it."""
        if not neighbours:
            return patch
        covered, back = np.zeros(self.body.shape, np.uint8), cv2.invertAffineTransform(self.to_scene(pose))
        for outline in neighbours:
            ring = np.round(cv2.transform(outline[None], back)).astype(np.int32)
            cv2.polylines(cv2.fillPoly(covered, ring, 1), ring, True, 1, 2 * self.template.tolerance + 3)
        free = (covered == 0) | self.body
        return Patch(patch.pixels, free if patch.in_view is None else patch.in_view & free)
