"""What a good part looks like, and how a found one is laid over it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.inspection import Pose
from flawline.core.types import Array, Image
from flawline.imaging.light import exposure, to_grey
from flawline.imaging.silhouette import grown, outer_shape
from flawline.locate.locator import pose_matrix
from flawline.models.golden import kernels
from flawline.models.golden.film import Film

_PATCH_BLUR = np.array([0.25, 0.5, 0.25])
_MIN_SURFACE_PIXELS = 50
"""A part with a smaller flat inside is all edges, and its whole zone stands for its surface."""
_LIGHT_SAMPLES = 1200
"""The light is fitted to this many pixels."""
_OUTSIDE_WEIGHT = 0.3
"""The weight in that fit of pixels that are not compared, which may hold clutter."""
_EDGE_RANGE_SHARE = 0.15
"""A pixel has half its weight where the greys around it span this share of the exposure: edges move."""
_LIGHT_STIFFNESS = np.array([1e-3, 0.1, 0.1, 0.5, 0.5, 0.5, 1e-3, 0.02, 0.02, 0.1, 0.1, 0.1, 0.5])
"""The ridge penalty on each term of `kernels.relit`: even gains are free, and slopes and curves less so."""
_OFFSET_TERM = 12
_MAX_OFFSET = 0.12
"""The black level may move by this share of the exposure. A free offset could explain missing print away."""
_MIN_GAIN = 0.02
"""Keeps a black patch from dividing by nothing."""
_OUTLIER_MEAN_ERRORS, _OUTLIER_MIN_SHARE = 2.1, 0.005
"""The robust fit's scale: this many mean errors, plus this share of the exposure."""
_BACKGROUND_PRIOR = 0.25
"""As a share of the exposure. A background much darker than this is taken to have the gain of the whole patch."""


class Patch(NamedTuple):
    """A found part in the template's frame: (H, W, C) float32 pixels, and which of them were in view, if not all."""

    pixels: Array
    in_view: Array | None


class Difference(NamedTuple):
    """`plain` and `excess` are (H, W, C), in the template's greys; `excess` allows for the outline's tolerance."""

    plain: Array
    excess: Array
    gain: float
    """The patch's light as a multiple of the template's."""
    shade: float
    """By how much the part is lighter against its background than the template, as a share of the exposure."""


def cut_patch(working: Image, pose: Pose, anchor: Array, size: tuple[int, int]) -> Patch:
    """Return the pixels under a template of `size` at a pose, slightly blurred so that resampling shows less.

    `anchor` is the point of the template that the pose places.
    """
    width, height = size
    to_scene = pose_matrix(pose, anchor)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(working, to_scene, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    pixels = cv2.sepFilter2D(pixels, cv2.CV_32F, _PATCH_BLUR, _PATCH_BLUR).reshape(height, width, -1)
    corners = _corners(width, height) @ to_scene.T
    right, bottom = working.shape[1] - 1, working.shape[0] - 1
    if corners.min() >= 0 and (corners.max(0) <= (right, bottom)).all():
        return Patch(pixels, None)
    frame = np.round(_corners(right, bottom) @ cv2.invertAffineTransform(to_scene).T).astype(np.int32)
    return Patch(pixels, cv2.fillConvexPoly(np.zeros((height, width), np.uint8), frame, 1) > 0)


def _corners(right: int, bottom: int) -> Array:
    return np.array([(0, 0, 1), (right, 0, 1), (right, bottom, 1), (0, bottom, 1)])


@dataclass(frozen=True)
class Template:
    """The golden image of a part, upright, and which of its pixels count."""

    mean: Array
    """(H, W, C) float32."""
    solid: Array
    """The part's own pixels, without its holes; none if it could not be told from the background."""
    zone: Array
    """The pixels that are compared."""
    tolerance: int
    """How many pixels an edge may lie from its place."""
    flexible: bool = False
    """Whether the part may bend a little and shine, as a `Film` does."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.mean.shape[1], self.mean.shape[0]

    @cached_property
    def grey(self) -> Array:
        """The (H, W) grey of `mean`."""
        return grey_of(self.mean)

    @cached_property
    def level(self) -> float:
        """The exposure in grey levels, of which limits are shares."""
        return max(exposure(self.grey), 1.0)

    @cached_property
    def surface(self) -> Array:
        """The flat inside of the part, or of the zone."""
        inside = grown(self.solid if self.solid.any() else self.zone, -self.tolerance - 2) & self.zone
        return inside if inside.sum() > _MIN_SURFACE_PIXELS else self.zone

    @cached_property
    def body(self) -> Array:
        """The pixels within the part's outline, or the zone if it could not be told from the background."""
        return outer_shape(self.solid) if self.solid.any() else self.zone

    @cached_property
    def tones(self) -> tuple[float, float]:
        """The usual grey of the part and of its background; only for a template with a `solid` part."""
        return float(np.median(self.grey[self.solid])), float(np.median(self.grey[~self.solid]))

    def difference(self, patch: Patch) -> Difference:
        """Return how a patch differs from the template under the patch's light. What was not in view does not."""
        terms, gain, shade = self._fit_light(patch)
        if self.flexible:
            patch = self._flattened(patch, gain)
            terms, gain, shade = self._fit_light(patch)
        expected = kernels.relit(self.mean, self._soft_solid, terms)
        if self.flexible:
            expected += self._film.sheen(grey_of(_where_in_view(patch, expected) - expected), gain)[..., None]
        seen = _where_in_view(patch, expected)
        excess = kernels.excess(*self._with_range(seen), *self._with_range(expected)).reshape(seen.shape)
        excess *= self._zone_weights * np.float32(1 / gain)
        return Difference((seen - expected) * np.float32(1 / gain), excess, gain, shade)

    def _flattened(self, patch: Patch, gain: float) -> Patch:
        flattening = self._film.flattening(cv2.convertScaleAbs(grey_of(patch.pixels), alpha=1 / gain), patch.in_view)
        remap = partial(cv2.remap, map1=flattening, map2=None, borderMode=cv2.BORDER_REPLICATE)
        pixels = remap(patch.pixels, interpolation=cv2.INTER_LINEAR).reshape(patch.pixels.shape)
        if patch.in_view is None:
            return Patch(pixels, None)
        return Patch(pixels, remap(patch.in_view.view(np.uint8), interpolation=cv2.INTER_NEAREST) > 0)

    @cached_property
    def _film(self) -> Film:
        return Film(self.grey, self.body, self.level)

    def _with_range(self, pixels: Array) -> tuple[Array, Array, Array]:
        """Return the pixels, and the least and greatest within the tolerance of each, all flat."""
        window = np.ones((2 * self.tolerance + 1,) * 2, np.uint8)
        return pixels.ravel(), cv2.erode(pixels, window).ravel(), cv2.dilate(pixels, window).ravel()

    @cached_property
    def _zone_weights(self) -> Array:
        return self.zone.astype(np.float32)[..., None]

    @cached_property
    def _soft_solid(self) -> Array:
        # Print in the background's grey is taken for holes, but lies in the part's light.
        lit_as_part = self.body if self.flexible and self.solid.any() else self.solid
        return cv2.GaussianBlur(lit_as_part.astype(np.float32), (0, 0), 1)

    @cached_property
    def _light_samples(self) -> tuple[Array, Array, Array]:
        """Flat indices of pixels spread over the template, their rows of the light model, and their weights."""
        height, width = self.grey.shape
        indices = np.random.default_rng(0).integers(height * width, size=_LIGHT_SAMPLES)
        x = 2 * (indices % width) / max(width - 1, 1) - 1
        y = 2 * (indices // width) / max(height - 1, 1) - 1
        ones = np.ones_like(x)
        gains = np.column_stack([ones, x, y, x * x, x * y, y * y]) * (self.grey.flat[indices] / self.level)[:, None]
        basis = np.column_stack([gains, gains * self._soft_solid.flat[indices][:, None], ones])
        ranges = cv2.morphologyEx(self.grey, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)).flat[indices]
        weights = np.where(self.zone.flat[indices], 1, _OUTSIDE_WEIGHT)
        return indices, basis, weights / (1 + np.square(ranges / (_EDGE_RANGE_SHARE * self.level)))

    def _fit_light(self, patch: Patch) -> tuple[Array, float, float]:
        """Fit the light robustly, so that a defect does not bend it. Return its terms, the gain and the shade."""
        indices, basis, weights = self._light_samples
        if patch.in_view is not None:
            weights = weights * patch.in_view.flat[indices]
        seen = grey_of(patch.pixels.reshape(-1, patch.pixels.shape[2])[indices][None])[0] / self.level
        taught = basis[:, 0]
        gain = max(float((weights * taught) @ seen / ((weights * taught) @ taught + 1e-9)), _MIN_GAIN)
        robust_weights = weights
        for _ in range(4):
            terms = _light_terms(basis, robust_weights, seen, gain)
            errors = np.minimum(basis @ terms, 255 / self.level) - seen
            error_scale = _OUTLIER_MEAN_ERRORS * np.abs(errors).mean() + _OUTLIER_MIN_SHARE * gain
            robust_weights = weights / (1 + np.square(errors / error_scale)) ** 2
        shade = _shade(basis, terms, gain)
        terms[_OFFSET_TERM] *= self.level
        return terms, gain, shade


def _where_in_view(patch: Patch, elsewhere: Array) -> Array:
    if patch.in_view is None:
        return patch.pixels
    return np.where(grown(patch.in_view, -1)[..., None], patch.pixels, elsewhere)


def _light_terms(basis: Array, weights: Array, seen: Array, gain: float) -> Array:
    """Return the weighted ridge fit of the light's terms, drawn towards an even `gain`, with a bounded offset."""
    even_light = np.zeros(basis.shape[1])
    even_light[0] = gain
    weighted = basis.T * weights
    normal = weighted @ basis + np.diag(_LIGHT_STIFFNESS)
    target = weighted @ seen + _LIGHT_STIFFNESS * even_light
    terms = np.linalg.solve(normal, target)
    if abs(terms[_OFFSET_TERM]) > _MAX_OFFSET * gain:
        offset = terms[_OFFSET_TERM] = np.sign(terms[_OFFSET_TERM]) * _MAX_OFFSET * gain
        gains = slice(_OFFSET_TERM)
        terms[gains] = np.linalg.solve(normal[gains, gains], target[gains] - normal[gains, _OFFSET_TERM] * offset)
    return terms


def _shade(basis: Array, terms: Array, gain: float) -> float:
    """Return how much lighter the fitted part is than its background's gain explains, as a share of the exposure."""
    taught, lit = basis[:, 0], basis @ terms
    on_part = basis[:, 6] > 0.5 * taught
    if on_part.all() or not on_part.any():
        return 0.0
    background_gain = (lit[~on_part].mean() + _BACKGROUND_PRIOR * gain) / (taught[~on_part].mean() + _BACKGROUND_PRIOR)
    return float(lit[on_part].mean() - background_gain * taught[on_part].mean()) / gain


def grey_of(pixels: Array) -> Array:
    """Return the (H, W) grey of (H, W, C) pixels."""
    return to_grey(pixels) if pixels.shape[2] == 3 else pixels[..., 0]
