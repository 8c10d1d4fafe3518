"""Making a finder for what is taken for the part in the first image, and trying it on the others."""

import math
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.foreground import edge_strength, edge_threshold, objects_on_background
from flawline.imaging.light import exposure
from flawline.imaging.silhouette import grown, outer_shape
from flawline.locate.correlation import (
    TEMPLATE_SIDE,
    CorrelationLocator,
    Match,
    compose,
    pulled_back,
    thumbnail,
    zoom_matrix,
)
from flawline.models.appearance.views import FinderSettings, PartFinder, View
from flawline.models.options import TeachOptions

_SAME_PART = 0.7
"""The correlation with their mean that four in five images reach if they show one part."""
_ANY_MATCH, _FOUND = 0.2, 0.5
"""The correlation that counts as a match while learning, and on the line, where a damaged part must still be found."""
_MARGIN, _RIM = 0.04, 0.015
"""The view reaches the first share of the part's length beyond it, and the second is inspected, for burrs."""
_WIDEST_GAP = 0.2
"""Gaps in a part's outline of up to this share of its length are closed."""
_SOMETIMES_PART = 0.2
"""A place is inspected if this share of the images show the part there. Fewer show dust."""
DOMAIN_REACH = {"plain": 4, "disc": -6, "marked": 0}
"""Pixels of the template beyond the part that count in locating. An outline helps unless a fixture lies behind it."""
_LIGHT_BLUR = {"plain": 12.0, "disc": 3.0, "marked": 6.0}
"""Pixels of the template. Surroundings reach this far into the part, so it is less where they may be a fixture."""
_SCALE_REACH = 0.12
"""The share by which a part's size is searched beyond its limit, so that one of the wrong size is named as such."""
_LEAST_SCALE_LIMIT, _SCALE_ROOM = 0.05, 1.8
"""A part may differ in size by this share, or by this many times what the taught parts did."""
_ELONGATED = 1.5
"""A part this many times longer than wide has a main axis."""
_NESTED, _LEAST_NESTED_PARTS, _MISPLACED = 0.1, 10, 0.35
"""If this many parts lay within the first share of their length, one that lies the second off is misplaced."""
_LEAST_STRAY = 0.1
"""Objects beside the parts that are smaller than this share of one are dust and chips."""
_FACE = 0.7
"""A round part's face is this share of its radius."""


class Outline(NamedTuple):
    """What is taken for the part in the first image, as boolean pixels."""

    locating: Array
    inspected: Array
    origin: Literal["plain", "disc", "marked"]
    """`plain` on a plain background, `disc` in a fixture, or `marked` by the user."""


@dataclass(frozen=True)
class Draft:
    """A finder, and what it made of the images that it was learned from."""

    finder: PartFinder
    views: list[View | None]
    """The best match in each image that was tried."""

    @property
    def scores(self) -> Array:
        """The correlation in each image; 0 where nothing was found."""
        return np.array([view.match.score if view and view.match else 0 for view in self.views])

    @property
    def recurs(self) -> bool:
        """Whether the images show one part."""
        return bool(np.percentile(self.scores, 20, method="higher") >= _SAME_PART)

    @property
    def travel(self) -> float:
        """How far apart the parts lie, as a share of their length; 1 if they lie at any angle."""
        centres = [self.finder.centre(view) for view in self.views if view]
        turns = self.finder.locator.max_angle >= 180
        return 1.0 if turns else float(np.ptp(centres, axis=0).max()) / max(self.finder.body.shape)


def face_detail(locator: CorrelationLocator, picture: Array) -> tuple[Array, Array]:
    """Return which pixels are a round part's face, and what they show beyond the mean of their ring."""
    y, x = np.indices(picture.shape)
    rings = np.hypot(x - locator.centre[0], y - locator.centre[1]).round().astype(int)
    means = np.bincount(rings.ravel(), picture.ravel()) / np.maximum(np.bincount(rings.ravel()), 1)
    return rings < _FACE * rings[locator.domain].max(), (picture - means[rings]).astype(np.float32)


def draft_finder(
    workings: Sequence[Image], outline: Outline, max_angle: float, options: TeachOptions, by_face: bool = False
) -> Draft:
    """Locate the first image's part in the others, twice, each time going on with their mean.

    `by_face` turns a round part by its holes and print alone. Its rim shows light and perspective, which do not turn.
    """
    finder = _first_finder(workings[0], outline, max_angle, options)
    if by_face:
        face, detail = face_detail(finder.locator, finder.locator.template)
        finder = replace(finder, locator=replace(finder.locator, template=finder.locator.template - detail * ~face))
    scenes = [finder.scene(working) for working in workings]
    matches: list[Match | None] = []
    for _ in range(2):
        locator = finder.locator
        matches = [next(iter(locator.locate(scene, _ANY_MATCH, 1)), None) for scene in scenes]
        pairs = zip(scenes, matches, strict=True)
        aligned = [pulled_back(scene, match.matrix, locator.template.shape) for scene, match in pairs if match]
        finder = replace(finder, locator=replace(locator, template=np.mean(aligned or [locator.template], 0)))
    views = [match and finder.view(working, match) for working, match in zip(workings, matches, strict=True)]
    draft = Draft(finder, views)
    if not draft.recurs:
        return draft
    return Draft(_with_what_was_seen(draft, workings, outline, options), views)


def _first_finder(first: Image, outline: Outline, max_angle: float, options: TeachOptions) -> PartFinder:
    """Return a finder that knows the first image alone."""
    is_plain = outline.origin == "plain"
    angle = _main_axis(outline.inspected) if is_plain and max_angle >= 180 else 0.0
    to_frame, size = _upright_box(outline.inspected, angle, _MARGIN * is_plain)
    template_to_frame, template_size = _upright_box(outline.locating, angle, _MARGIN * is_plain)
    zoom = TEMPLATE_SIDE / max(template_size)
    shape = max(4, round(template_size[1] * zoom)), max(4, round(template_size[0] * zoom))
    from_template = compose(template_to_frame, zoom_matrix(1 / zoom))
    light_blur = _LIGHT_BLUR[outline.origin]
    template = pulled_back(thumbnail(first, zoom, light_blur), compose(zoom_matrix(zoom), from_template), shape)
    domain = pulled_back(outline.locating.view(np.uint8), from_template, shape) > 0
    domain = grown(np.pad(domain, 1), DOMAIN_REACH[outline.origin])[1:-1, 1:-1]
    to_view = cv2.invertAffineTransform(to_frame)
    left, top, width, height = cv2.boundingRect(outline.inspected.view(np.uint8))
    box = (left, top, width, height) if outline.origin == "marked" else (0, 0, first.shape[1], first.shape[0])
    settings = FinderSettings(
        zoom=zoom,
        light_blur=light_blur,
        search_angle=max_angle,
        search_scale=(options.max_scale or 0) + _SCALE_REACH,
        min_score=_FOUND,
        usual_score=1,
        anchor=(to_view @ (box[0] + (box[2] - 1) / 2, box[1] + (box[3] - 1) / 2, 1)).tolist(),
        taught_angle=Match(to_frame, 0).angle,
        exposure=1,
        blank_outside=outline.origin == "disc",
    )
    locator = CorrelationLocator(template, domain if domain.any() else ~domain, max_angle, settings.search_scale)
    body = cv2.warpAffine(outline.inspected.view(np.uint8), to_view, size) > 0
    origin = compose(to_view, template_to_frame)[:, 2]
    return PartFinder(settings, locator, body, None if is_plain else body, origin)


def _main_axis(pixels: Array) -> float:
    """Return the least turn in degrees that brings a shape's long axis, or its sides, square to the frame."""
    _, sides, angle = cv2.minAreaRect(cv2.findNonZero(pixels.view(np.uint8)))
    if max(sides) > _ELONGATED * min(sides):
        moments = cv2.moments(pixels.view(np.uint8), True)
        angle = math.degrees(math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2)
    return (angle + 45) % 90 - 45


def _upright_box(pixels: Array, angle: float, margin: float) -> tuple[Array, tuple[int, int]]:
    """Return the map into the frame from a box around boolean pixels that is turned by `angle`, and the box's size."""
    to_box = cv2.getRotationMatrix2D((0, 0), angle, 1)
    points = cv2.findNonZero(pixels.view(np.uint8)).reshape(-1, 2) @ to_box[:, :2].T
    reach = round(margin * np.ptp(points, axis=0).max())
    to_box[:, 2] -= points.min(0) - reach
    width, height = np.ceil(np.ptp(points, axis=0) + 2 * reach + 1).astype(int).tolist()
    return cv2.invertAffineTransform(to_box), (width, height)


def _with_what_was_seen(draft: Draft, workings: Sequence[Image], outline: Outline, options: TeachOptions) -> PartFinder:
    """Return the finder with the limits that the images show, and on a plain background with the parts' common body."""
    seen = [(view, working) for view, working in zip(draft.views, workings, strict=True) if view]
    seen = [(view, working) for view, working in seen if view.match and view.match.score >= _SAME_PART]
    scores = [view.match.score for view, _ in seen if view.match]
    finder = _with_common_body(draft.finder, seen) if outline.origin == "plain" else draft.finder
    seen = [(finder.view(working, view.match), working) for view, working in seen if view.match]
    scales = np.array([view.match.scale for view, _ in seen if view.match])
    max_scale = options.max_scale or max(_LEAST_SCALE_LIMIT, _SCALE_ROOM * float(np.abs(scales - 1).max()))
    changes: dict[str, object] = {
        "usual_score": min(float(np.median(scores)), 1),
        "exposure": max(float(np.median([view.exposure for view, _ in seen])), 1),
        "may_hide": min(1, 0.005 + 2 * max(finder.hidden_share(view, working.shape) for view, working in seen)),
        "max_angle": max(options.max_angle, 0.5) if options.max_angle is not None else None,
        "max_scale": max_scale,
        "search_scale": max_scale + _SCALE_REACH,
    }
    if len(seen) >= _LEAST_NESTED_PARTS and draft.travel < _NESTED:
        changes["place"] = tuple(np.median([finder.centre(view) for view, _ in seen], 0).tolist())
        changes["max_shift"] = _MISPLACED * max(finder.body.shape)
    threshold = edge_threshold(edge_strength(workings[0]))
    if outline.origin == "plain" and threshold and not options.allow_strays:
        changes |= {"stray_edge": threshold / max(exposure(workings[0]), 1), "max_stray": _LEAST_STRAY}
    locator = replace(finder.locator, max_scale=max_scale + _SCALE_REACH)
    return replace(finder, settings=finder.settings.model_copy(update=changes), locator=locator)


def _with_common_body(finder: PartFinder, seen: Sequence[tuple[View, Image]]) -> PartFinder:
    """Return the finder with its view around what the parts show together: one image misses dim sides."""
    height, width = finder.body.shape
    reach = max(height, width) // 4
    shift = np.array([(1.0, 0, -reach), (0, 1, -reach)])
    bodies = [np.pad(finder.body, reach)]
    for view, working in seen[1:]:
        to_frame = compose(view.to_frame, shift)
        pieces = [
            pulled_back(piece.view(np.uint8), to_frame, bodies[0].shape) > 0 for piece in objects_on_background(working)
        ]
        if on_part := [piece for piece in pieces if (piece & bodies[0]).sum() > 0.5 * piece.sum()]:
            bodies.append(np.any(on_part, 0))
    shares = np.mean(bodies, 0)
    mostly = _closed(shares >= min(0.5, shares.max()), _WIDEST_GAP * max(height, width))
    # A dim side shows no edges, so all within the hull is inspected.
    hull = cv2.convexHull(cv2.findNonZero((shares >= min(_SOMETIMES_PART, shares.max())).view(np.uint8)))
    anywhere = cv2.fillConvexPoly(np.zeros(shares.shape, np.uint8), hull, 1) > 0
    to_wide, size = _upright_box(anywhere, 0, _MARGIN)
    body = pulled_back(mostly.view(np.uint8), to_wide, size[::-1]) > 0
    moved = reach - to_wide[:, 2]
    settings = finder.settings.model_copy(update={"anchor": tuple((finder.settings.anchor + moved).tolist())})
    # Dust on the background is no defect of the part.
    region = grown(pulled_back(anywhere.view(np.uint8), to_wide, size[::-1]) > 0, round(_RIM * max(size)))
    return replace(finder, settings=settings, body=body, region=region, origin=finder.origin + moved)


def _closed(pixels: Array, gap: float) -> Array:
    """Return boolean pixels with their gaps and bays of up to this width closed, and their holes filled."""
    reach = math.ceil(gap / 2)
    near = (
        cv2.distanceTransform(np.pad(~pixels, reach + 2, constant_values=True).view(np.uint8), cv2.DIST_L2, 5) <= reach
    )
    closed = cv2.distanceTransform(outer_shape(near).view(np.uint8), cv2.DIST_L2, 5) > reach
    return closed[reach + 2 : -reach - 2, reach + 2 : -reach - 2] | pixels
