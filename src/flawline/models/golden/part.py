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
from flawline.imaging.frame_checks import BLOWN_OUT, BLURRED, DARK
from flawline.imaging.silhouette import grown
from flawline.locate.locator import Locator, pose_matrix
from flawline.metrology.gauges import TaughtPicture
from flawline.models.golden.marks import SHADE, find_marks
from flawline.models.golden.template import Patch, Template, cut_patch, grey_of
from flawline.models.golden.variation import NOISE_SIGMAS, Variation, noise_gains, responses, sample_places, spreads

_NOISY = "the frame is too noisy: check the light and the camera's gain"
_PLAIN_STRENGTH, _PLAIN_FRINGE = 2.5, 0.7
"""In limits: a defect this strong is plain to the finest filter, and reaches as far as it is that strong."""
_MIN_GAIN = 0.25
"""A part in less than this share of the taught light is too dark to inspect."""
_MIN_SHARPNESS = 0.42
"""A part with less than this share of the taught `sharpness` is too blurred to inspect."""
_NOISE_ALLOWANCE = 1.2
"""The taught limits hold for up to this many times the taught noise."""
_MAX_NOISE_SHARE, _MIN_NOISE_EXPOSURE = 0.75, 128
"""A frame is too noisy if its noise hides a speck of this share of the exposure, or of that many grey levels."""
_BRIGHTER_GAIN, _MAX_NEWLY_CLIPPED = 1.02, 0.3
"""A part is blown out if its light is over this gain, and clips this share more of its surface than when taught."""
_CLIPPED_GREY, _NEARLY_CLIPPED_GREY = 253, 250
_BODY_SAMPLES = 400
"""The share of a part that is out of view is taken from this many of its pixels, and its corners."""
_FRAME_SLACK_PX = 2
"""A point this little outside the frame is in view, since a pose is not exact."""
_FAINT_EDGE_PERCENTILE = 10


class PartSettings(Settings):
    """What a model file's manifest holds of one variant."""

    anchor: tuple[float, float]
    """Where in the template the point lies that poses report."""
    taught_at: tuple[float, float]
    """The same point in the taught image."""
    tolerance: int = Field(ge=0, le=100)
    """How many pixels an edge may lie from its place."""
    may_hide: float = Field(ge=0, le=1)
    """The share of the body that may lie outside the frame."""
    grain_sigmas: float
    """See `Variation`."""
    shade_limit: float = Field(gt=0)
    """By what share of the exposure the whole part may be lighter or darker against its background."""
    noise: float
    """The noise of the taught images, in the template's grey levels."""
    sharpness: float
    """The least `sharpness` of the taught parts."""
    added: tuple[int, ...] = ()
    """Which of the patches were added by hand, and so are never left out."""
    flexible: bool = False
    """See `Template`."""


class Comparison(NamedTuple):
    """What one found part showed against one variant."""

    candidates: Defects
    whole: bool
    faults: tuple[str, ...]
    gain: float
    """The part's light as a multiple of the template's."""


def sharpness(locator: Locator, levels: list[Image], pose: Pose) -> float:
    """Return the strength of a part's edges over that of its coarse ones: blur lowers it, and gain does not."""
    return locator.edge_gain(levels, pose, 0) / max(locator.edge_gain(levels, pose, locator.top), 1e-3)


@dataclass(frozen=True)
class GoldenPart:
    """A taught variant: how to find it, what it looks like, and how far good ones differ."""

    settings: PartSettings
    locator: Locator
    template: Template
    variation: Variation
    body: Array
    """The pixels that the part covers."""
    patches: Array
    """The (N, H, W, C) uint8 good parts, kept so that more can be added."""

    def arrays(self) -> dict[str, Array]:
        """Return the arrays that a model file stores, by name."""
        maps = {"mean": self.template.mean, "solid": self.template.solid, "zone": self.template.zone, "body": self.body}
        limits = {f"limit{index}": limit for index, limit in enumerate(self.variation.limits)}
        return maps | limits | self.locator.arrays() | {"roughest": self.variation.roughest, "patches": self.patches}

    @classmethod
    def from_arrays(cls, settings: PartSettings, arrays: Mapping[str, Array]) -> Self:
        """Return the variant that `arrays()` stored. Raise KeyError or ValueError if they are damaged."""
        mean = np.ascontiguousarray(arrays["mean"], np.float32)
        solid, zone, body = (arrays[name].reshape(mean.shape[:2]) > 0 for name in ("solid", "zone", "body"))
        if not (zone.any() and body.any()):
            raise ValueError("a part has no pixels to inspect")
        # The compiled loops check no bounds, so every map is made to have the shape that they assume.
        channels = 3 if mean.shape[2] > 1 else 1
        limits = tuple(
            np.array(arrays[f"limit{index}"], np.float32).reshape(response.shape)
            for index, response in enumerate(responses(mean.reshape(*mean.shape[:2], channels)))
        )
        variation = Variation(limits, settings.grain_sigmas, arrays["roughest"].reshape(len(limits)))
        template = Template(mean, solid, zone, settings.tolerance, settings.flexible)
        return cls(settings, Locator.from_arrays(arrays), template, variation, body, arrays["patches"])

    @cached_property
    def outline(self) -> Array:
        """The (N, 2) corners of the body, in the template."""
        rings = cv2.findContours(self.body.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        return cv2.approxPolyDP(max(rings, key=cv2.contourArea), 1, True)[:, 0].astype(float)

    @cached_property
    def _body_points(self) -> Array:
        points = np.argwhere(self.body)[:, ::-1]
        return np.vstack([np.random.default_rng(0).permutation(points)[:_BODY_SAMPLES], self.outline])

    @cached_property
    def _surface_places(self) -> list[Array]:
        return sample_places(self.template.surface)

    def picture(self) -> TaughtPicture:
        """Return what gauges need to know of the good part."""
        faint_edge = float(np.percentile(self.locator.edges[0][:, 4], _FAINT_EDGE_PERCENTILE))
        grey = cv2.convertScaleAbs(self.template.grey)
        return TaughtPicture(grey, self.settings.anchor, self.settings.taught_at, faint_edge)

    def to_scene(self, pose: Pose) -> Array:
        """Return the (2, 3) map from the template into the scene."""
        return pose_matrix(pose, np.array(self.settings.anchor))

    def placed(self, points: Array, pose: Pose) -> Array:
        """Return where (N, 2) points of the template lie in the scene."""
        return cv2.transform(points[None].astype(float), self.to_scene(pose))[0]

    def patch_at(self, working: Image, pose: Pose) -> Patch:
        """Return the pixels of a working image that lie under the template."""
        return cut_patch(working, pose, np.array(self.settings.anchor), self.template.size)

    def hidden_share(self, pose: Pose, size: tuple[int, int]) -> float:
        """Return the share of the body that lies outside a frame of `size`."""
        points = self.placed(self._body_points, pose)
        outside = (points < -_FRAME_SLACK_PX) | (points > np.add(size, _FRAME_SLACK_PX - 1))
        return float(outside.any(1).mean())

    def compare(
        self,
        working: Image,
        levels: list[Image],
        pose: Pose,
        noise: float,
        neighbours: list[Array],
        min_strength: float,
        sensitivity: float,
    ) -> Comparison:
        """Compare the part at a pose in a working image, whose pyramid is `levels`, with the template.

        `noise` is the image's, in grey levels, and `neighbours` are the other parts' outlines in it. Differences count
        `sensitivity` times, and are candidates from `min_strength` times their limit.
        """
        size = working.shape[1], working.shape[0]
        patch = self.patch_at(working, pose)
        difference = self.template.difference(self._without_neighbours(patch, neighbours, pose))
        added_noise = np.sqrt(max((noise / difference.gain) ** 2 - (_NOISE_ALLOWANCE * self.settings.noise) ** 2, 0))
        strength = self._strength(difference.excess, added_noise) * np.float32(sensitivity)
        candidates = find_marks(strength, difference, self.template, self.to_scene(pose), size, min_strength)
        shade_strength = abs(difference.shade) / self.settings.shade_limit
        if shade_strength > min_strength:
            candidates = Defects.concatenate(
                [candidates, self.whole_part_defect(SHADE, score_of(shade_strength), pose, size)]
            )
        whole = self.hidden_share(pose, size) <= self.settings.may_hide
        return Comparison(
            candidates, whole, self._faults(patch, levels, pose, difference.gain, added_noise), difference.gain
        )

    def whole_part_defect(self, label: str, score: float, pose: Pose, size: tuple[int, int]) -> Defects:
        """Return one defect that covers all of the part at a pose, in a frame of `size`."""
        mask = Polygons((np.clip(self.placed(self.outline, pose), 0, size),))
        return Defects([mask_box(mask)], [label], [score], [mask])

    def _faults(
        self, patch: Patch, levels: list[Image], pose: Pose, gain: float, added_noise: float
    ) -> tuple[str, ...]:
        """Return the first reason, if any, for which the part cannot be inspected in this frame."""
        if gain < _MIN_GAIN:
            return (DARK,)
        if gain > _BRIGHTER_GAIN and self._newly_clipped_share(patch) > _MAX_NEWLY_CLIPPED:
            return (BLOWN_OUT,)
        if sharpness(self.locator, levels, pose) < _MIN_SHARPNESS * self.settings.sharpness:
            return (BLURRED,)
        hidden_contrast = NOISE_SIGMAS * added_noise * noise_gains()[0]
        if hidden_contrast > _MAX_NOISE_SHARE * max(self.template.level, _MIN_NOISE_EXPOSURE):
            return (_NOISY,)
        return ()

    def _strength(self, excess: Array, added_noise: float) -> Array:
        """Wide filters would run a plain defect into its neighbours, so those are sought again without it."""
        filtered = responses(excess)
        grain = spreads(filtered, self._surface_places)
        strength = self.variation.strength(filtered, grain, added_noise)
        if strength.max() < _PLAIN_STRENGTH:
            return strength
        finest = np.minimum(np.abs(filtered[0]) / self.variation.limits[0], cv2.resize(strength, self.template.size))
        count, pieces = cv2.connectedComponents((finest > _PLAIN_FRINGE).view(np.uint8))
        is_plain = np.bincount(pieces[finest >= _PLAIN_STRENGTH], minlength=count) > 0
        plain = grown(is_plain[pieces], 1)
        rest = self.variation.strength(responses(excess * ~plain[..., None]), grain, added_noise)
        return np.where(plain[::2, ::2], strength, rest)

    def _newly_clipped_share(self, patch: Patch) -> float:
        places = self._surface_places[0]
        seen = grey_of(patch.pixels.reshape(-1, patch.pixels.shape[2])[places][None])
        return float((seen > _CLIPPED_GREY).mean() - (self.template.grey.flat[places] > _NEARLY_CLIPPED_GREY).mean())

    def _without_neighbours(self, patch: Patch, neighbours: list[Array], pose: Pose) -> Patch:
        """A good part that lies against this one is no burr on it."""
        if not neighbours:
            return patch
        covered = np.zeros(self.body.shape, np.uint8)
        to_template = cv2.invertAffineTransform(self.to_scene(pose))
        for outline in neighbours:
            ring = np.round(cv2.transform(outline[None], to_template)).astype(np.int32)
            cv2.polylines(cv2.fillPoly(covered, ring, 1), ring, True, 1, 2 * self.template.tolerance + 3)
        free = (covered == 0) | self.body
        return Patch(patch.pixels, free if patch.in_view is None else patch.in_view & free)
