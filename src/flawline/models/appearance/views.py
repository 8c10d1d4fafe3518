"""Locate, then look: cutting from a frame the upright views that the levels of evidence are gathered on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from flawline.core.defects import MISPLACED_PART, UNKNOWN_OBJECT, WRONG_SIZE, Defects, score_of
from flawline.core.inspection import Part
from flawline.core.masks import Polygons, mask_box
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.imaging.foreground import edge_strength, objects_above
from flawline.imaging.light import exposure
from flawline.imaging.silhouette import grown, rim_pixels
from flawline.locate.correlation import CorrelationLocator, Match, compose, thumbnail, wrapped, zoom_matrix

_NEAR_MISS = 0.7
"""A pose or a stray object is a candidate from this share of its limit."""
_FURTHER_PART = 0.85
"""Beside the best, a match is a part only with this share of the usual score; less is a shadow or a fragment."""
_STRAY_MARGIN = 3
"""Pixels of the edge map around what is inspected that still belong to its part."""


class View(NamedTuple):
    """An upright picture of what is inspected, and the (2, 3) map from its pixels to the frame's."""

    pixels: Image
    to_frame: Array
    exposure: float
    match: Match | None = None

    def in_frame(self, points: Array) -> Array:
        """Return (N, 2) points of the view in the frame. Pixel centres lie on whole numbers in both."""
        return points @ self.to_frame[:, :2].T + self.to_frame[:, 2]


@dataclass(frozen=True)
class FixedWindow:
    """The view of a texture, or of a part that is held in place: the frame, or the box around its boolean `marked`."""

    marked: Array | None

    @cached_property
    def _box(self) -> tuple[slice, slice]:
        if self.marked is None:
            return np.s_[0:, 0:]
        x, y, width, height = cv2.boundingRect(self.marked.astype(np.uint8))
        return np.s_[y : y + height, x : x + width]

    @property
    def region(self) -> Array | None:
        """The view's pixels that are inspected; None is all."""
        return None if self.marked is None else self.marked[self._box]

    def arrays(self) -> dict[str, Array]:
        """Return the members of a model file."""
        return {} if self.marked is None else {"region": self.marked}

    def fits(self, working: Image) -> bool:
        """Return whether an image has the size of the marked one. Any size fits if nothing was marked."""
        return self.marked is None or self.marked.shape == working.shape[:2]

    def views(self, working: Image) -> list[View]:
        """Return the one view of a working image, which has the size of the marked one."""
        rows, columns = self._box
        return [View(working[self._box], np.array([(1.0, 0, columns.start), (0, 1, rows.start)]), exposure(working))]


class FinderSettings(Settings):
    """How a part is found, and how it may lie."""

    zoom: float = Field(gt=0, le=16)
    """From the frame and the view to the locator's template."""
    light_blur: float = Field(gt=0, le=100)
    """Pixels of the template; see `thumbnail`."""
    search_angle: float = Field(ge=0, le=180)
    search_scale: float = Field(ge=0, le=1)
    min_score: float = Field(ge=0, le=1)
    usual_score: float = Field(ge=0, le=1)
    anchor: tuple[float, float]
    """The point of the view that poses report."""
    taught_angle: float
    """Degrees by which the view is turned in the first image, where a pose's angle is 0."""
    exposure: PositiveFloat
    """The usual exposure of the views."""
    blank_outside: bool = False
    """Whether all but the region is painted black, since a fixture would turn in the upright view."""
    may_hide: float = Field(0.0, ge=0, le=1)
    """The share of the body that may lie outside the frame."""
    max_angle: PositiveFloat | None = None
    max_scale: PositiveFloat | None = None
    place: tuple[float, float] | None = None
    """Where in the frame the view's centre belongs, if every taught part lay there."""
    max_shift: PositiveFloat | None = None
    """Pixels from `place`."""
    stray_edge: PositiveFloat | None = None
    """The `edge_strength`, over the frame's exposure, that shows an object on the plain background; None if not."""
    max_stray: PositiveFloat | None = None
    """How much may lie beside the parts, in parts; None allows anything."""


@dataclass(frozen=True)
class PartFinder:
    """The views of parts that have a pose. `body` and `region` are boolean pixels of a view."""

    settings: FinderSettings
    locator: CorrelationLocator
    body: Array
    region: Array | None
    """The pixels that are inspected; None is all of the view."""
    origin: Array
    """(2,): where the corner of the locator's template lies in the view."""

    @classmethod
    def from_arrays(cls, settings: FinderSettings, arrays: Mapping[str, Array]) -> Self:
        """Return the finder that `arrays()` stored. Raise ValueError if it has nothing to find."""
        template, body = arrays["finder.template"].astype(np.float32), arrays["finder.body"] > 0
        domain = arrays["finder.domain"].reshape(template.shape) > 0
        region = arrays["finder.region"].reshape(body.shape) > 0 if "finder.region" in arrays else None
        if not (body.any() and domain.any()):
            raise ValueError("a part has no pixels to inspect")
        locator = CorrelationLocator(template, domain, settings.search_angle, settings.search_scale)
        return cls(settings, locator, body, region, arrays["finder.origin"].reshape(2))

    def arrays(self) -> dict[str, Array]:
        """Return the members of a model file."""
        named = {"template": self.locator.template, "domain": self.locator.domain}
        named |= {"body": self.body, "region": self.region, "origin": self.origin}  # type: ignore[dict-item]
        return {f"finder.{name}": array for name, array in named.items() if array is not None}

    def scene(self, working: Image) -> Array:
        """Return a working image as the locator sees it."""
        return thumbnail(working, self.settings.zoom, self.settings.light_blur)

    def views(self, working: Image, min_score: float | None = None) -> list[View]:
        """Return a view of each part in a working image, best first; of each match that reaches a `min_score`."""
        scene = self.scene(working)
        if min_score is not None:
            return [self.view(working, match) for match in self.locator.locate(scene, min_score)]
        matches = self.locator.locate(scene, self.settings.min_score)
        further = [match for match in matches[1:] if match.score >= _FURTHER_PART * self.settings.usual_score]
        return [self.view(working, match) for match in matches[:1] + further]

    def view(self, working: Image, match: Match) -> View:
        """Return the view of a part that the locator has found."""
        to_template = compose(zoom_matrix(self.settings.zoom), np.column_stack([np.eye(2), -self.origin]))
        to_frame = compose(zoom_matrix(1 / self.settings.zoom), compose(match.matrix, to_template))
        flags, size = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, self.body.shape[::-1]
        # Beyond the frame lies more background. Its last pixels, drawn out into streaks, would look like a defect.
        background = np.atleast_1d(np.median(rim_pixels(working), axis=0)).tolist()
        pixels = cv2.warpAffine(working, to_frame, size, flags=flags, borderValue=background)
        if self.settings.blank_outside:
            pixels[~self.body] = 0
        return View(pixels, to_frame, exposure(pixels), match)

    def part(self, view: View, frame_shape: tuple[int, ...]) -> Part:
        """Return the pose and outline of a view's part, and whether all of it is in a frame of that shape."""
        assert view.match
        x, y = view.in_frame(np.array([self.settings.anchor]))[0].tolist()
        angle = wrapped(view.match.angle - self.settings.taught_angle)
        whole = self.hidden_share(view, frame_shape) <= self.settings.may_hide
        return Part(x, y, angle, view.match.score, whole, outline=view.in_frame(self._outline), scale=view.match.scale)

    def hidden_share(self, view: View, frame_shape: tuple[int, ...]) -> float:
        """Return the share of a part's body that lies outside the frame."""
        points = view.in_frame(self._body_points)
        return float(((points < -0.5) | (points > np.array(frame_shape[1::-1]) - 0.5)).any(1).mean())

    def centre(self, view: View) -> Array:
        """Return the x, y in the frame of a view's centre."""
        return view.in_frame(np.array([self.body.shape[::-1]]) / 2)[0]

    def pose_defects(self, view: View, part: Part) -> Defects:
        """Return a defect of the whole part if it is turned, moved or sized beyond its limits, or nearly."""
        assert view.match and part.outline is not None
        limits, strengths = self.settings, {MISPLACED_PART: 0.0, WRONG_SIZE: 0.0}
        if limits.max_angle:
            strengths[MISPLACED_PART] = abs(part.angle) / limits.max_angle
        if limits.max_shift and limits.place:
            shift = float(np.hypot(*(self.centre(view) - limits.place)))
            strengths[MISPLACED_PART] = max(strengths[MISPLACED_PART], shift / limits.max_shift)
        if limits.max_scale:
            strengths[WRONG_SIZE] = abs(view.match.scale - 1) / limits.max_scale
        return _defects_of(Polygons((part.outline + 0.5,)), strengths)

    def strays(self, working: Image, views: Sequence[View]) -> Defects:
        """Return an unknown object for what lies beside the parts on a plain background, if it is much, or nearly."""
        if self.settings.max_stray is None:
            return Defects()
        amount, hull = self.leftover(working, views)
        return _defects_of(Polygons((hull,)), {UNKNOWN_OBJECT: amount / self.settings.max_stray})

    def leftover(self, working: Image, views: Sequence[View]) -> tuple[float, Array]:
        """Return how much lies outside what is inspected, in parts, and the (N, 2) hull of it in the frame."""
        assert self.settings.stray_edge
        strength = edge_strength(working)
        zoom = strength.shape[1] / working.shape[1]
        inspected = self.body if self.region is None else self.region
        for view in views:
            to_edges = compose(zoom_matrix(zoom), view.to_frame)
            covered = cv2.warpAffine(inspected.view(np.uint8), to_edges, strength.shape[::-1]) > 0
            strength[grown(covered, _STRAY_MARGIN)] = 0
        if not (outlines := objects_above(strength, self.settings.stray_edge * exposure(working))):
            return 0.0, np.zeros((1, 2))
        amount = sum(map(cv2.contourArea, outlines)) / zoom**2 / np.count_nonzero(self.body)
        return amount, (cv2.convexHull(np.concatenate(outlines)).reshape(-1, 2) + 0.5) / zoom

    @cached_property
    def _outline(self) -> Array:
        rings = cv2.findContours(self.body.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        ring = rings[0] if len(rings) == 1 else cv2.convexHull(np.concatenate(rings))
        return cv2.approxPolyDP(ring, 1, True)[:, 0].astype(float)

    @cached_property
    def _body_points(self) -> Array:
        points = np.argwhere(self.body)[:, ::-1]
        return points[np.random.default_rng(0).integers(len(points), size=2000)].astype(float)


def _defects_of(shape: Polygons, strengths: Mapping[str, float]) -> Defects:
    near = {label: score_of(strength) for label, strength in strengths.items() if strength > _NEAR_MISS}
    return Defects([mask_box(shape)] * len(near), list(near), list(near.values()), [shape] * len(near))
