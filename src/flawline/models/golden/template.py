"""What a good part looks like, and how a found one is laid over it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.inspection import Pose
from flawline.core.types import Array, Image
from flawline.imaging.light import exposure, to_grey
from flawline.imaging.silhouette import grown
from flawline.locate.locator import pose_matrix
from flawline.models.golden import kernels

_LIGHT_SAMPLES = 1200
_MOST_OFFSET = 0.12
"""The black level may move by this share of the exposure. A free offset could explain missing print away."""


class Patch(NamedTuple):
    """A found part in the template's frame: (H, W, C) float32 pixels, and which of them were in view, if not all."""

    pixels: Array
    in_view: Array | None


class Difference(NamedTuple):
    """`plain` and `excess` are (H, W, C), in the template's greys; `excess` allows for the outline's tolerance."""

    plain: Array
    excess: Array
    gain: float
    shade: float
    """By how much the part is lighter against its background than the template, as a share of the exposure."""


def cut_patch(working: Image, pose: Pose, anchor: Array, size: tuple[int, int]) -> Patch:
    """Return the pixels under a template of `size` at a pose, slightly blurred so that resampling shows less."""
    matrix, flags = pose_matrix(pose, anchor), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(working, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    pixels = cv2.sepFilter2D(pixels, cv2.CV_32F, (taps := np.array([0.25, 0.5, 0.25])), taps).reshape(
        size[1], size[0], -1
    )
    corners = np.array([(0, 0, 1), (size[0], 0, 1), (0, size[1], 1), (*size, 1)]) @ matrix.T
    right, bottom = working.shape[1] - 1, working.shape[0] - 1
    if corners.min() >= 0 and (corners.max(0) <= (right, bottom)).all():
        return Patch(pixels, None)
    frame = (
        np.array([(0, 0, 1), (right, 0, 1), (right, bottom, 1), (0, bottom, 1)]) @ cv2.invertAffineTransform(matrix).T
    )
    return Patch(pixels, cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), np.round(frame).astype(np.int32), 1) > 0)


@dataclass(frozen=True)
class Template:
    mean: Array
    """(H, W, C) float32."""
    solid: Array
    """The part's own pixels, without its holes; none if it could not be told from the background."""
    zone: Array
    """The pixels that are compared."""
    tolerance: int
    """How many pixels an edge may lie from its place."""

    @property
    def size(self) -> tuple[int, int]:
        return self.mean.shape[1], self.mean.shape[0]

    @cached_property
    def grey(self) -> Array:
        return grey_of(self.mean)

    @cached_property
    def level(self) -> float:
        return max(exposure(self.grey), 1.0)

    @cached_property
    def surface(self) -> Array:
        """The flat inside of the part, or of the zone."""
        inside = grown(self.solid if self.solid.any() else self.zone, -self.tolerance - 2) & self.zone
        return inside if inside.sum() > 50 else self.zone

    @cached_property
    def tones(self) -> tuple[float, float]:
        """The usual grey of the part and of its background; only for a template with a `solid` part."""
        return float(np.median(self.grey[self.solid])), float(np.median(self.grey[~self.solid]))

    @cached_property
    def _soft_solid(self) -> Array:
        return cv2.GaussianBlur(self.solid.astype(np.float32), (0, 0), 1)

    @cached_property
    def _light_samples(self) -> tuple[Array, Array, Array]:
        """Flat indices of pixels spread over the template, their rows of the light model, and their weights."""
        height, width = self.grey.shape
        indices = np.random.default_rng(0).integers(height * width, size=_LIGHT_SAMPLES)
        x, y = 2 * (indices % width) / max(width - 1, 1) - 1, 2 * (indices // width) / max(height - 1, 1) - 1
        gains = np.column_stack([x**0, x, y, x * x, x * y, y * y]) * (self.grey.flat[indices] / self.level)[:, None]
        ranges = cv2.morphologyEx(self.grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)).flat[indices]
        weights = np.where(self.zone.flat[indices], 1, 0.3) / (1 + np.square(ranges / (0.15 * self.level)))
        return indices, np.column_stack([gains, gains * self._soft_solid.flat[indices][:, None], x**0]), weights

    def _light(self, patch: Patch) -> tuple[Array, float, float]:
        """Fit the light robustly, so that a defect does not bend it. Return its terms, the gain and the shade."""
        indices, basis, weights = self._light_samples
        seen = patch.pixels.reshape(-1, patch.pixels.shape[2])[indices]
        seen, taught = grey_of(seen[None])[0] / self.level, basis[:, 0]
        weights = weights if patch.in_view is None else weights * patch.in_view.flat[indices]
        gain = max(float((weights * taught) @ seen / ((weights * taught) @ taught + 1e-9)), 0.02)
        stiffness = np.array([1e-3, 0.1, 0.1, 0.5, 0.5, 0.5, 1e-3, 0.02, 0.02, 0.1, 0.1, 0.1, 0.5])
        terms = usual = np.array([gain, *[0.0] * 12])
        trust = weights
        for _ in range(4):
            weighted = basis.T * trust
            normal, target = weighted @ basis + np.diag(stiffness), weighted @ seen + stiffness * usual
            terms = np.linalg.solve(normal, target)
            if abs(terms[12]) > _MOST_OFFSET * gain:
                terms[12] = np.sign(terms[12]) * _MOST_OFFSET * gain
                terms[:12] = np.linalg.solve(normal[:12, :12], target[:12] - normal[:12, 12] * terms[12])
            errors = np.minimum(basis @ terms, 255 / self.level) - seen
            trust = weights / (1 + np.square(errors / (3 * np.abs(errors).mean() * 0.7 + 0.005 * gain))) ** 2
        on_part, lit, shade = basis[:, 6] > 0.5 * taught, basis @ terms, 0.0
        if on_part.any() and not on_part.all():
            # Against a dark background, the background's own gain is too unsure to go by.
            ground_gain = (lit[~on_part].mean() + 0.25 * gain) / (taught[~on_part].mean() + 0.25)
            shade = float(lit[on_part].mean() - ground_gain * taught[on_part].mean()) / gain
        return terms * np.array([*[1] * 12, self.level]), gain, shade

    def difference(self, patch: Patch) -> Difference:
        terms, gain, shade = self._light(patch)
        expected, seen = kernels.relit(self.mean, self._soft_solid, terms), patch.pixels
        if patch.in_view is not None:
            seen = np.where(grown(patch.in_view, -1)[..., None], seen, expected)
        window = np.ones((2 * self.tolerance + 1,) * 2, np.uint8)
        ranges = [
            each.ravel() for own in (seen, expected) for each in (own, cv2.erode(own, window), cv2.dilate(own, window))
        ]
        excess = kernels.excess(*ranges).reshape(seen.shape)
        excess *= self._zone_weights * np.float32(1 / gain)
        return Difference((seen - expected) * np.float32(1 / gain), excess, gain, shade)

    @cached_property
    def _zone_weights(self) -> Array:
        return self.zone.astype(np.float32)[..., None]


def grey_of(pixels: Array) -> Array:
    """Return the (H, W) grey of (H, W, C) pixels."""
    return to_grey(pixels) if pixels.shape[2] == 3 else pixels[..., 0]
