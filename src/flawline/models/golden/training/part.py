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
from flawline.models.golden.training.tolerances import averaged, learn_tolerances
from flawline.models.options import TeachingImage

MOST_PATCHES = 60
FRAME_MAY_HIDE = 0.25
"""Where the whole image is the part, this share of it may have moved out of view."""
_MARGIN = 16
_RING = 3
"""How far beyond its tolerance the background is compared, for burrs. Clutter further off is no matter."""
_SAME_PART = 0.7
_PLAINLY_ODD = 3.0
_FAR_APART = 4.0


class NotOnePart(FlawlineError):
    """The images do not show one rigid part."""


class Sighting(NamedTuple):
    name: str
    patch: Patch
    score: float
    noise: float
    sharpness: float
    fit: float = 1.0


@dataclass(frozen=True)
class Draft:
    """A part as far as it is known before its limits are learned."""

    locator: Locator
    template: Template
    anchor: Array
    taught_at: Array
    body: Array
    may_hide: float
    by_itself: bool
    """Whether the part was found without a region from the user, so that only its own shape is compared."""

    def sight(self, shot: TeachingImage, least: float = _SAME_PART) -> list[Sighting]:
        """Return the whole parts in a teaching image."""
        working = shot.working()
        levels = pyramid(to_grey(working), self.locator.top)
        sightings = []
        for pose in self.locator.locate(levels, least):
            patch = cut_patch(working, pose, self.anchor, self.template.size)
            if (
                patch.in_view is None
                or (grown(self.body, -3) & ~patch.in_view).sum() <= self.may_hide * self.body.sum()
            ):
                noise = noise_level(levels[0]) / self.template.difference(patch).gain
                sightings.append(
                    Sighting(
                        shot.name,
                        patch,
                        pose.score,
                        noise,
                        sharpness(self.locator, levels, pose),
                        self.locator.fit(levels, pose),
                    )
                )
        return sightings


def first_draft(
    shot: TeachingImage, region: Array | None, tolerance: int | None, images: int, locating: Array | None = None
) -> Draft:
    """Find the part in one image, inside the user's boolean `region` if there is one."""
    working = shot.working()
    given = np.ones(working.shape[:2], bool) if region is None else region
    left, top, width, height = cv2.boundingRect(given.astype(np.uint8))
    solid, window = np.zeros_like(given), np.s_[top : top + height, left : left + width]
    if given[window].all() and (silhouette := find_silhouette(working[window])) is not None:
        solid[window] = _one_of_many(working[window], silhouette) if region is None else silhouette
    anchor = np.array([left + (width - 1) / 2, top + (height - 1) / 2])
    by_itself = region is None and bool(solid.any())
    if by_itself:
        left, top, width, height = cv2.boundingRect(solid.astype(np.uint8))
    anchor_in_patch = anchor - (left - _MARGIN, top - _MARGIN)
    size = width + 2 * _MARGIN, height + 2 * _MARGIN

    def cut(pixels: Array) -> Array:
        return np.pad(pixels, _MARGIN)[top : top + size[1], left : left + size[0]]

    mean = cut_patch(working, Pose(anchor[0], anchor[1], 0, 1), anchor_in_patch, size).pixels
    if tolerance is None:
        # Several images show for themselves how far lens and perspective move the edges.
        tolerance = max(1, round((0.002 if images >= 4 else 0.004) * np.hypot(width, height)))
    body = outer_shape(solid) if solid.any() else given
    template = Template(mean, cut(solid), grown(cut(body), tolerance + _RING) if by_itself else cut(given), tolerance)
    locator = learn_locator(to_grey(working), grown(body, 4) & given if locating is None else locating, anchor)
    grey = pyramid(to_grey(working), 1)
    if locator is None or len(edge_pixels(grey[1], 2 * noise_level(grey[0]) + 3)) < 8:
        remedy = "Show the part in focus, and mark it with --roi; for a plain surface use --method appearance"
        raise NotOnePart(shot.name, "is blank: it has no edges to find a part by", remedy)
    may_hide = 0.0 if solid.any() else 0.02 if region is not None else FRAME_MAY_HIDE
    return Draft(locator, template, anchor_in_patch, anchor, cut(body), may_hide, by_itself)


def _one_of_many(working: Image, silhouette: Array) -> Array:
    """Return the largest piece alone if it is a part that lies there several times, and else all pieces as one part."""
    count, numbers, stats, centres = cv2.connectedComponentsWithStats(silhouette.astype(np.uint8))
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    if count > 2 and (
        locator := learn_locator(grey := to_grey(working), grown(numbers == largest, 3), centres[largest])
    ):
        copies = len(locator.locate(pyramid(grey, locator.top), 0.9))
        if copies * stats[largest, cv2.CC_STAT_AREA] > 0.9 * silhouette.sum():
            return numbers == largest
    return silhouette


def _sharpened(draft: Draft, sightings: Sequence[Sighting]) -> Draft:
    """Learn the part again from its mean, in which grain, belt and dust have faded."""
    template, body = averaged(draft.template, [sighting.patch for sighting in sightings]), draft.body
    if (
        draft.by_itself
        and (solid := find_silhouette(template.mean)) is not None
        and (solid & body).sum() > 0.8 * template.solid.sum()
    ):
        body = outer_shape(solid)
        template = replace(template, solid=solid, zone=grown(body, template.tolerance + _RING))
    locator = learn_locator(template.grey, grown(body, 4) & template.zone, draft.anchor) or draft.locator
    return replace(draft, locator=locator, template=template, body=body)


def teach_part(
    shots: Sequence[TeachingImage],
    region: Array | None,
    tolerance: int | None,
    progress: Progress,
    locating: Array | None = None,
) -> tuple[GoldenPart, list[str]]:
    """Return the part that most of the images show, and the names of the images that it was learned from."""
    for start in range(1 if region is not None or locating is not None else min(3, len(shots) - 1) or 1):
        draft = first_draft(shots[start], region, tolerance, len(shots), locating)
        rough = [own[0] for shot in shots if (own := draft.sight(shot, 0.5))]
        if len(rough) > len(shots) / 2:
            break
    if len(shots) > 1 and len(rough) > len(shots) / 2:
        sharpened = _sharpened(draft, rough)
        draft = sharpened if locating is None else replace(sharpened, locator=draft.locator)
    sighted = [draft.sight(shot)[: MOST_PATCHES // len(shots) if len(shots) > 1 else 1] for shot in shots]
    strangers = [shot.name for shot, own in zip(shots, sighted, strict=True) if not own]
    if len(strangers) >= len(shots) / 2:
        cause = f"does not show the whole part of {shots[start].name}, so the images are of different parts"
        raise NotOnePart(
            strangers[0], cause, "Teach one part at a time, marked with --roi; add another face with --add --variant"
        )
    for name in strangers:
        progress.say(f"{name} is left out: it does not show the whole part that the others do.")
    sightings = [sighting for own in sighted for sighting in own]
    return finish_part(draft, sightings, (), progress)


def finish_part(
    draft: Draft, sightings: list[Sighting], added: Sequence[int], progress: Progress | None
) -> tuple[GoldenPart, list[str]]:
    """Learn the limits. With `progress`, a part unlike the others is named and left out."""
    for _ in range((len(sightings) - 1) // 2 if progress else 0):
        peaks = learn_tolerances(draft.template, [sighting.patch for sighting in sightings], median=True).peaks
        if progress is None or (odd := odd_one(peaks, _PLAINLY_ODD)) is None:
            break
        progress.say(f"{sightings.pop(odd).name} is left out: it is unlike the others, and may be a bad part.")
    learned = learn_tolerances(draft.template, [sighting.patch for sighting in sightings], added)
    if progress and len(sightings) == 2 and learned.peaks.min() > _FAR_APART:
        cause = f"differs much from {sightings[0].name}, and two images cannot show which is the good part"
        raise NotOnePart(sightings[1].name, cause, "Teach from one of them, or from more images")
    settings = PartSettings(
        anchor=tuple(draft.anchor.tolist()),
        taught_at=tuple(draft.taught_at.tolist()),
        tolerance=draft.template.tolerance,
        may_hide=draft.may_hide,
        grain_sigmas=learned.variation.grain_sigmas,
        shade_limit=learned.shade_limit,
        noise=max(sighting.noise for sighting in sightings),
        sharpness=min(sighting.sharpness for sighting in sightings),
        added=tuple(added),
    )
    template = learned.template
    patches = [
        np.clip(template.mean + template.difference(sighting.patch).plain + 0.5, 0, 255) for sighting in sightings
    ]
    part = GoldenPart(settings, draft.locator, template, learned.variation, draft.body, np.array(patches, np.uint8))
    return part, [sighting.name for sighting in sightings]


def add_to_part(part: GoldenPart, new: Sequence[Sighting]) -> GoldenPart:
    """Return the part with more good ones taken in, whatever they look like."""
    own = part.settings
    earlier = [
        Sighting("", Patch(patch.astype(np.float32), None), 1, own.noise, own.sharpness) for patch in part.patches
    ]
    added = [*own.added, *range(len(earlier), len(earlier) + len(new))]
    wider = finish_part(draft_of(part), [*earlier, *new], added, None)[0]
    return replace(
        wider,
        settings=wider.settings.model_copy(update={"shade_limit": max(own.shade_limit, wider.settings.shade_limit)}),
    )


def draft_of(part: GoldenPart) -> Draft:
    return Draft(
        part.locator,
        part.template,
        np.array(part.settings.anchor),
        np.array(part.settings.taught_at),
        part.body,
        part.settings.may_hide,
        False,
    )
