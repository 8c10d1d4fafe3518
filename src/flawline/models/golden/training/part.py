"""Teaching one face of a rigid part."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.inspection import Pose
from flawline.core.progress import Progress
from flawline.core.types import Array, Image
from flawline.evaluation.outliers import odd_one
from flawline.imaging.light import noise_level, to_grey
from flawline.imaging.silhouette import find_silhouette, grown, outer_shape
from flawline.locate.kernels import edge_pixels
from flawline.locate.learn import learn_locator
from flawline.locate.locator import Locator, pyramid
from flawline.models.golden.part import GoldenPart, PartSettings, sharpness
from flawline.models.golden.template import Patch, Template, cut_patch
from flawline.models.golden.training.scales import learn_scale_range
from flawline.models.golden.training.single_image import is_printed
from flawline.models.golden.training.tolerances import Tolerances, averaged, learn_tolerances
from flawline.models.options import TeachingImage, TeachOptions

MOST_PATCHES = 60
"""More good parts than this cost time and room, and hardly change the limits."""
FRAME_MAY_HIDE = 0.25
"""Where the whole image is the part, this share of it may have moved out of view."""
_REGION_MAY_HIDE = 0.02
"""The same for a marked region, whose corners may lie beyond the part."""
_MARGIN_PX = 16
"""The template reaches this far beyond the part, so that it shows the background's light."""
_BURR_REACH_PX = 3
"""How far beyond its tolerance the background is compared, for burrs. Clutter further off is no matter."""
_EDGE_REACH_PX = 4
"""The part's outermost edges lie within this of its silhouette."""
_TOLERANCE_OF_FEW, _TOLERANCE_OF_SEVERAL, _SEVERAL_IMAGES = 0.004, 0.002, 4
"""The default tolerance as a share of the diagonal. Several images show for themselves how far edges move."""
_MIN_BLANK_STRENGTH, _MIN_EDGES = 3, 8
"""An image is blank if it has fewer edges that stand this many grey levels out of twice its noise."""
_SAME_PART_SCORE, _ROUGH_SCORE = 0.7, 0.5
"""The share of the edges that a good part meets; fewer while the locator still knows one image's grain and dust."""
_COPY_SCORE, _COPIES_COVER = 0.9, 0.9
"""The pieces of a silhouette are copies of one part if such matches of the largest explain this share of them."""
_MIN_SILHOUETTE_KEPT = 0.8
"""The mean's silhouette replaces the first image's if it keeps this share of it."""
_FIRST_IMAGES_TRIED = 3
"""The first image may be the odd one, so up to this many are tried as the start."""
_PLAINLY_ODD = 3.0
"""In limits: a teaching part that differs less from the others is never left out."""
_FAR_APART = 4.0
"""In limits: two teaching parts that differ more are not both good."""


class NotOnePart(FlawlineError):
    """The images do not show one rigid part."""


class Sighting(NamedTuple):
    """A whole part in the teaching image `name`."""

    name: str
    patch: Patch
    score: float
    """Its pose's score."""
    noise: float
    """In the template's grey levels."""
    sharpness: float
    fit: float = 1.0
    """The share of its edges that lie in their places at full resolution."""


@dataclass(frozen=True)
class Draft:
    """A part as far as it is known before its limits are learned. `GoldenPart` and its settings explain the fields."""

    locator: Locator
    template: Template
    anchor: Array
    taught_at: Array
    body: Array
    may_hide: float
    by_itself: bool
    """Whether the part was found without a region from the user, so that only its own shape is compared."""

    def sight(self, image: TeachingImage, min_score: float = _SAME_PART_SCORE) -> list[Sighting]:
        """Return the whole parts in a teaching image that meet the share `min_score` of the edges, best first."""
        working = image.working()
        levels = pyramid(to_grey(working), self.locator.top)
        sightings = []
        for pose in self.locator.locate(levels, min_score):
            patch = cut_patch(working, pose, self.anchor, self.template.size)
            if self._is_whole(patch):
                noise = noise_level(levels[0]) / self.template.difference(patch).gain
                fit = self.locator.fit(levels, pose)
                sightings.append(
                    Sighting(image.name, patch, pose.score, noise, sharpness(self.locator, levels, pose), fit)
                )
        return sightings

    def _is_whole(self, patch: Patch) -> bool:
        if patch.in_view is None:
            return True
        return bool((grown(self.body, -3) & ~patch.in_view).sum() <= self.may_hide * self.body.sum())


def first_draft(
    image: TeachingImage, region: Array | None, tolerance: int | None, images: int, locating: Array | None = None
) -> Draft:
    """Find the part in one image, inside the user's boolean `region` if there is one.

    Without a `tolerance` in pixels, one is chosen for the part's size and the number of teaching `images`, and a
    printed part is taken to be flexible if those are too few to show it. The part
    is found by the edges in the boolean pixels `locating`, or else by its own. Raises NotOnePart if there are none.
    """
    working = image.working()
    marked = np.ones(working.shape[:2], bool) if region is None else region
    solid = _solid_pixels(working, marked, may_hold_copies=region is None)
    by_itself = region is None and bool(solid.any())
    body = outer_shape(solid) if solid.any() else marked

    left, top, width, height = cv2.boundingRect(marked.astype(np.uint8))
    taught_at = np.array([left + (width - 1) / 2, top + (height - 1) / 2])
    if locating is None:
        locating = grown(body, _EDGE_REACH_PX) & marked
    locator = learn_locator(to_grey(working), locating, taught_at)
    if locator is None or _is_blank(working):
        remedy = "Show the part in focus, and mark it with --roi; for a plain surface use --method appearance"
        raise NotOnePart(image.name, "is blank: it has no edges to find a part by", remedy)

    if by_itself:
        left, top, width, height = cv2.boundingRect(solid.astype(np.uint8))
    may_be_flexible = tolerance is None and images < _SEVERAL_IMAGES
    if tolerance is None:
        share = _TOLERANCE_OF_SEVERAL if images >= _SEVERAL_IMAGES else _TOLERANCE_OF_FEW
        tolerance = max(1, round(share * np.hypot(width, height)))
    anchor = taught_at - (left - _MARGIN_PX, top - _MARGIN_PX)
    size = width + 2 * _MARGIN_PX, height + 2 * _MARGIN_PX

    def cut(pixels: Array) -> Array:
        return np.pad(pixels, _MARGIN_PX)[top : top + size[1], left : left + size[0]]

    mean = cut_patch(working, Pose(taught_at[0], taught_at[1], 0, 1), anchor, size).pixels
    zone = grown(cut(body), tolerance + _BURR_REACH_PX) if by_itself else cut(marked)
    template = Template(mean, cut(solid), zone, tolerance)
    if may_be_flexible and is_printed(template):
        template = replace(template, flexible=True)
    return Draft(locator, template, anchor, taught_at, cut(body), _may_hide(solid, region), by_itself)


def _solid_pixels(working: Image, marked: Array, may_hold_copies: bool) -> Array:
    """Return the part's silhouette if the marked pixels are a rectangle with a plain rim, and else no pixels."""
    left, top, width, height = cv2.boundingRect(marked.astype(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    solid = np.zeros_like(marked)
    if marked[window].all() and (silhouette := find_silhouette(working[window])) is not None:
        solid[window] = _one_of_many(working[window], silhouette) if may_hold_copies else silhouette
    return solid


def _one_of_many(working: Image, silhouette: Array) -> Array:
    """Return the largest piece alone if it is a part that lies there several times, and else all pieces as one part."""
    count, pieces, stats, centres = cv2.connectedComponentsWithStats(silhouette.astype(np.uint8))
    if count <= 2:
        return silhouette
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    grey = to_grey(working)
    if locator := learn_locator(grey, grown(pieces == largest, 3), centres[largest]):
        copies = len(locator.locate(pyramid(grey, locator.top), _COPY_SCORE))
        if copies * stats[largest, cv2.CC_STAT_AREA] > _COPIES_COVER * silhouette.sum():
            return pieces == largest
    return silhouette


def _is_blank(working: Image) -> bool:
    full, half = pyramid(to_grey(working), 1)
    return len(edge_pixels(half, 2 * noise_level(full) + _MIN_BLANK_STRENGTH)) < _MIN_EDGES


def _may_hide(solid: Array, region: Array | None) -> float:
    if solid.any():
        return 0.0
    return FRAME_MAY_HIDE if region is None else _REGION_MAY_HIDE


def _from_mean(draft: Draft, sightings: Sequence[Sighting], relearn_locator: bool) -> Draft:
    """Learn the part again from its mean, in which grain, belt and dust have faded."""
    template = averaged(draft.template, [sighting.patch for sighting in sightings])
    body = draft.body
    solid = find_silhouette(template.mean) if draft.by_itself else None
    if solid is not None and (solid & body).sum() > _MIN_SILHOUETTE_KEPT * template.solid.sum():
        body = outer_shape(solid)
        template = replace(template, solid=solid, zone=grown(body, template.tolerance + _BURR_REACH_PX))
    locator = draft.locator
    if relearn_locator:
        locator = learn_locator(template.grey, grown(body, _EDGE_REACH_PX) & template.zone, draft.anchor) or locator
    locator = replace(locator, scale_range=draft.locator.scale_range)
    return replace(draft, locator=locator, template=template, body=body)


def teach_part(
    images: Sequence[TeachingImage],
    region: Array | None,
    options: TeachOptions,
    progress: Progress,
    locating: Array | None = None,
) -> tuple[GoldenPart, list[str]]:
    """Return the part that most of the images show, and the names of the images that it was learned from.

    `region` and `locating` are those of `first_draft`. Raises NotOnePart if the images show no one rigid part.
    """
    draft, start = _agreed_draft(images, region, options, locating)
    parts_per_image = MOST_PATCHES // len(images) if len(images) > 1 else 1
    sightings_by_image = [draft.sight(image)[:parts_per_image] for image in images]
    strangers = [image.name for image, sightings in zip(images, sightings_by_image, strict=True) if not sightings]
    if len(strangers) >= len(images) / 2:
        cause = f"does not show the whole part of {start.name}, so the images are of different parts"
        remedy = "Teach one part at a time, marked with --roi; add another face with --add --variant"
        raise NotOnePart(strangers[0], cause, remedy)
    for name in strangers:
        progress.say(f"{name} is left out: it does not show the whole part that the others do.")
    sightings = _without_outliers(draft, [sighting for found in sightings_by_image for sighting in found], progress)
    tolerances = learn_tolerances(draft.template, [sighting.patch for sighting in sightings])
    if len(sightings) == 2 and tolerances.peaks.min() > _FAR_APART:
        cause = f"differs much from {sightings[0].name}, and two images cannot show which is the good part"
        raise NotOnePart(sightings[1].name, cause, "Teach from one of them, or from more images")
    return _finished(draft, sightings, tolerances), [sighting.name for sighting in sightings]


def _agreed_draft(
    images: Sequence[TeachingImage], region: Array | None, options: TeachOptions, locating: Array | None
) -> tuple[Draft, TeachingImage]:
    """Return a draft that most images show, or else the last one tried, and the image that it started from."""
    first_is_marked = region is not None or locating is not None
    tries = 1 if first_is_marked else max(1, min(_FIRST_IMAGES_TRIED, len(images) - 1))
    for start in images[:tries]:
        draft = first_draft(start, region, options.pixels, len(images), locating)
        scale_range = learn_scale_range(draft.locator, images, options.max_scale)
        draft = replace(draft, locator=replace(draft.locator, scale_range=scale_range))
        if len(images) == 1:
            break
        best_sightings = [sightings[0] for image in images if (sightings := draft.sight(image, _ROUGH_SCORE))]
        if len(best_sightings) > len(images) / 2:
            # The mean covers only what is compared, and the locating pixels may lie elsewhere.
            return _from_mean(draft, best_sightings, relearn_locator=locating is None), start
    return draft, start


def _without_outliers(draft: Draft, sightings: Sequence[Sighting], progress: Progress) -> list[Sighting]:
    """Name and leave out the parts that are unlike the others, while those remain a majority."""
    kept = list(sightings)
    for _ in range((len(sightings) - 1) // 2):
        peaks = learn_tolerances(draft.template, [sighting.patch for sighting in kept], median=True).peaks
        outlier = odd_one(peaks, _PLAINLY_ODD)
        if outlier is None:
            break
        progress.say(f"{kept.pop(outlier).name} is left out: it is unlike the others, and may be a bad part.")
    return kept


def _finished(
    draft: Draft, sightings: Sequence[Sighting], tolerances: Tolerances, added: Sequence[int] = ()
) -> GoldenPart:
    settings = PartSettings(
        anchor=tuple(draft.anchor.tolist()),
        taught_at=tuple(draft.taught_at.tolist()),
        tolerance=draft.template.tolerance,
        may_hide=draft.may_hide,
        grain_sigmas=tolerances.variation.grain_sigmas,
        shade_limit=tolerances.shade_limit,
        noise=max(sighting.noise for sighting in sightings),
        sharpness=min(sighting.sharpness for sighting in sightings),
        added=tuple(added),
        flexible=draft.template.flexible,
    )
    template = tolerances.template
    relit = (template.mean + template.difference(sighting.patch).plain for sighting in sightings)
    patches = np.array([np.clip(pixels + 0.5, 0, 255) for pixels in relit], np.uint8)
    return GoldenPart(settings, draft.locator, template, tolerances.variation, draft.body, patches)


def add_to_part(part: GoldenPart, new: Sequence[Sighting]) -> GoldenPart:
    """Return the part with more good ones taken in, whatever they look like."""
    settings = part.settings
    sightings = [
        Sighting("", Patch(pixels.astype(np.float32), None), 1, settings.noise, settings.sharpness)
        for pixels in part.patches
    ]
    added = [*settings.added, *range(len(sightings), len(sightings) + len(new))]
    sightings += new
    tolerances = learn_tolerances(part.template, [sighting.patch for sighting in sightings], added)
    # The stored patches are in the template's light, and no longer show how their shade varied.
    tolerances = tolerances._replace(shade_limit=max(settings.shade_limit, tolerances.shade_limit))
    return _finished(draft_of(part), sightings, tolerances, added)


def draft_of(part: GoldenPart) -> Draft:
    """Return a taught part as a draft, by which more good ones can be sighted."""
    anchor, taught_at = np.array(part.settings.anchor), np.array(part.settings.taught_at)
    return Draft(part.locator, part.template, anchor, taught_at, part.body, part.settings.may_hide, by_itself=False)
