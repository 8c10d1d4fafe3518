"""Learning whether the teaching images show a part that has a pose, and how to find it."""

from collections.abc import Sequence

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Array, Image
from flawline.imaging.foreground import largest_disc, objects_on_background
from flawline.imaging.silhouette import grown, outer_shape
from flawline.locate.correlation import pulled_back
from flawline.models.appearance.training.drafts import DOMAIN_REACH, Draft, Outline, draft_finder, face_detail
from flawline.models.appearance.views import PartFinder
from flawline.models.options import TeachingImage, TeachOptions, spread_over

_TRIED = 16
"""How many images the locator is learned from."""
_HELD_ANGLE = 25.0
"""Degrees that are searched either way for a part that was always taught the same way up."""
_TURNING_GAIN = 0.85
"""A part lies at any angle if turning it leaves no more than this share of the mismatch."""
_LEAST_PART_PX = 1000
"""What covers fewer pixels is a speck of dust on the surface that is to be inspected."""
_SMALL_PART = 0.1
"""What covers less of the frame and never moves may be a feature of a larger part, all of which must be inspected."""
_MOVES = 0.05
"""A part moves if its places span this share of its length."""
_FIXTURE_GAIN = 0.1
"""A disc lies in a fixture if its surroundings correlate this much better when they are not turned with it."""
_FACE_GAIN = 0.25
"""A round part is turned upright if its faces then correlate this much better."""
_ROUND = 0.9
"""The share of its enclosing circle that a round part fills. A hexagon fills 0.83."""


def learn_finder(
    images: Sequence[TeachingImage], region: Array | None, locating: Array | None, options: TeachOptions
) -> PartFinder | None:
    """Return a finder, or None if the images show a surface or a part that fills the view.

    `locating` and `region` are the user's boolean pixels of the first image: what to find the part by, and what to
    inspect. Raise FlawlineError if `locating` is not found in the other images.
    """
    workings = [image.working() for image in spread_over(images, _TRIED)]
    if locating is not None:
        draft = _best_draft(workings, Outline(locating, locating if region is None else region, "marked"), options)
        if not draft.recurs:
            remedy = "Mark something with more contrast that every part shows, or widen --max-angle and --max-scale"
            raise FlawlineError("--locate", "marks something that is not found in the other images", remedy)
        return draft.finder
    # The first image may be the odd one, but poses refer to it, so it is tried first.
    for first in range(2):
        if finder := _found_by_itself([workings[first], *workings[:first], *workings[first + 1 :]], options):
            return finder
    return None


def follows_region(images: Sequence[TeachingImage], region: Array, options: TeachOptions) -> PartFinder | None:
    """Return a finder for what the first image shows in `region` if that moves from image to image, and else None."""
    workings = [image.working() for image in spread_over(images, _TRIED)]
    draft = _best_draft(workings, Outline(region, region, "marked"), options)
    return draft.finder if draft.recurs and draft.travel > _MOVES else None


def is_round(finder: PartFinder) -> bool:
    """Return whether a part's outline is a circle."""
    _, radius = cv2.minEnclosingCircle(cv2.findNonZero(finder.body.view(np.uint8)))
    return bool(np.count_nonzero(outer_shape(finder.body)) > _ROUND * np.pi * radius**2)


def _found_by_itself(workings: Sequence[Image], options: TeachOptions) -> PartFinder | None:
    objects = objects_on_background(workings[0])
    if objects and objects[0].sum() >= _LEAST_PART_PX:
        draft = _best_draft(workings, Outline(objects[0], objects[0], "plain"), options)
        if len(objects) > 1 and len(draft.finder.views(workings[0])) < len(objects):
            together = np.any(objects, 0)
            draft = _best_draft(workings, Outline(together, together, "plain"), options)
        if not draft.recurs:
            return None
        pose_matters = any(option is not None for option in (options.max_angle, options.max_scale, options.parts))
        is_large = draft.finder.body.sum() > _SMALL_PART * objects[0].size
        return draft.finder if pose_matters or is_large or draft.travel > _MOVES else None
    if (disc := largest_disc(workings[0])) is not None:
        draft = _best_draft(workings, Outline(disc, disc, "disc"), options)
        return draft.finder if draft.recurs and _lies_in_fixture(draft, workings) else None
    return None


def _best_draft(workings: Sequence[Image], outline: Outline, options: TeachOptions) -> Draft:
    """Return the draft that searches the angles that the user allows, or that the images show."""
    if options.max_angle is not None:
        return draft_finder(workings, outline, min(180, options.max_angle + _HELD_ANGLE), options)
    held = draft_finder(workings, outline, _HELD_ANGLE, options)
    if is_round(held.finder):
        free = draft_finder(workings, outline, 180, options, by_face=True)
        if _face_agreement(free, workings) > _face_agreement(held, workings) + _FACE_GAIN:
            return free
    free = draft_finder(workings, outline, 180, options)
    return free if np.mean(1 - free.scores) < _TURNING_GAIN * np.mean(1 - held.scores) - 1e-3 else held


def _face_agreement(draft: Draft, workings: Sequence[Image]) -> float:
    """Return the mean correlation between the located faces of round parts."""
    locator, details = draft.finder.locator, []
    for view, working in zip(draft.views, workings, strict=True):
        if view and view.match:
            picture = pulled_back(draft.finder.scene(working), view.match.matrix, locator.domain.shape)
            face, detail = face_detail(locator, picture)
            details.append(detail[face])
    return _mean_correlation(details)


def _mean_correlation(pictures: Sequence[Array]) -> float:
    """Return the mean correlation between different ones of these rows of pixels."""
    if len(pictures) < 2:
        return 0.0
    rows = np.array(pictures) - np.mean(pictures, 1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
    return float((rows @ rows.T)[np.triu_indices(len(rows), 1)].mean())


def _lies_in_fixture(draft: Draft, workings: Sequence[Image]) -> bool:
    """Return whether a disc turns or moves against its surroundings. If not, it is a feature of a larger part."""
    shape = draft.finder.locator.template.shape
    found = [
        (view.match, draft.finder.scene(working)) for view, working in zip(draft.views, workings, strict=True) if view
    ]
    outside = ~grown(draft.finder.locator.domain, -2 * DOMAIN_REACH["disc"])

    def agreement(matrices: Sequence[Array]) -> float:
        corners = [
            pulled_back(scene, matrix, shape)[outside] for (_, scene), matrix in zip(found, matrices, strict=True)
        ]
        return _mean_correlation(corners)

    matches = [match for match, _ in found if match]
    locator = draft.finder.locator
    with_disc = agreement([match.matrix for match in matches])
    unturned = agreement([locator.placement(match.matrix @ (*locator.centre, 1), 0) for match in matches])
    return max(unturned, agreement([matches[0].matrix] * len(matches))) > with_disc + _FIXTURE_GAIN
