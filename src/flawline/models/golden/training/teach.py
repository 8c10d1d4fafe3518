"""Making a golden-part model of taught parts, and of what the teaching scenes showed beside them."""

from collections.abc import Sequence
from copy import replace
from typing import Any, Literal

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.rules import Rules
from flawline.core.types import Array
from flawline.imaging.frame_checks import FrameSizes, frame_stats, usual_sharpness
from flawline.imaging.light import GreyMap
from flawline.locate.locator import LEAST_SCORE
from flawline.locate.scale import AS_TAUGHT
from flawline.modelfile.archive import provenance
from flawline.models.golden.model import GoldenModel, GoldenSettings
from flawline.models.golden.part import GoldenPart
from flawline.models.golden.training.part import (
    FRAME_MAY_HIDE,
    MOST_PATCHES,
    Sighting,
    add_to_part,
    draft_of,
    teach_part,
)
from flawline.models.golden.training.scales import learn_scale_range
from flawline.models.options import TeachingImage, TeachOptions, spread_over

_STRAY_PARTS = 0.3
"""Leftovers of this share of a part, beyond what the teaching scenes held, are a part that went wrong."""
_CLUTTER_ALLOWANCE = 1.2
"""A good scene may hold this many times the clutter of the worst teaching scene."""
_MAX_STORED_PARTS = 200
"""The model file holds every good part, and learns from all of them again at each addition."""


def teach_golden(
    images: Sequence[TeachingImage],
    region: Array | None,
    grey_map: GreyMap,
    method: Literal["aligned", "contour"],
    options: TeachOptions,
    progress: Progress,
    locating: Array | None = None,
) -> GoldenModel:
    """Return a model of the rigid part that the good images show, after `grey_map` has made them working images.

    `region` holds the boolean pixels of the first image that are compared, and `locating` those by whose edges the
    part is found. Each may have any shape, and is otherwise the part's own.
    Raises NotOnePart if the images show no one rigid part, and FlawlineError if `contour` cannot find it or an
    image shows it turned beyond the options' `max_angle`.
    """
    images = _at_most_enough(images, progress)
    part, names = teach_part(images, region, options, progress, locating)
    used = [image for image in images if image.name in names]
    settings = GoldenSettings(
        method=method,
        variants=(part.settings,),
        grey_map=grey_map,
        most_leftover=_STRAY_PARTS,
        sharpness=usual_sharpness([frame_stats(image.working()) for image in used]),
    )
    model, part_counts = _with_scenes(settings, [part], used, options, provenance(images=len(used)))
    if options.parts is None and len(part_counts) > 1 and len(set(part_counts)) == 1:
        model.rules = Rules(min_parts=part_counts[0])
    width, height = np.ptp(part.outline, axis=0).round().astype(int) + 1
    progress.say(
        f"Taught a part of {width}x{height} px from {len(used)} of {len(images)} images. "
        f"The model compares {_compared_in_words(part, region)}, "
        f"lets an edge move by {part.template.tolerance} px, and expects {model.rules.min_parts} or more an image."
    )
    if part.template.flexible:
        progress.say("The part is printed, so it may also bend a little and shine. With --tolerance, it is rigid.")
    if part.locator.scale_range != AS_TAUGHT:
        low, high = part.locator.scale_range
        progress.say(
            f"A part of {low:.1%} to {high:.1%} of the first one's size is taken to lie nearer or farther, and is "
            "compared as if it had that one's size. With --max-scale 0, size is inspected."
        )
    return model


def add_to_golden(
    model: GoldenModel,
    images: Sequence[TeachingImage],
    region: Array | None,
    variant: bool,
    options: TeachOptions,
    progress: Progress,
    locating: Array | None = None,
) -> GoldenModel:
    """Return the model with the images taken in: as a new `variant`, or each into the variant that it fits best.

    `region` and `locating` are those of `teach_golden`. Raises FlawlineError if they or a tolerance are given without
    `variant`, if an image does not show the part, or if the model would grow too large.
    """
    if variant:
        images = _at_most_enough(images, progress)
        part, names = teach_part(images, region, options, progress, locating)
        variants = [*(_with_max_scale(earlier, options.max_scale) for earlier in model.variants), part]
        images = [image for image in images if image.name in names]
    elif region is not None or locating is not None or options.tolerance is not None:
        raise FlawlineError("--add", "keeps the model's region and tolerance", "Teach a new model to change them")
    else:
        variants = _with_more_parts([_with_max_scale(part, options.max_scale) for part in model.variants], images)
    settings = model.settings.model_copy(
        update={"variants": tuple(part.settings for part in variants), "rules": model.rules, "scale": model.scale}
    )
    progress.say(f"Added {len(images)} images. The model has {len(variants)} variants of the part.")
    facts = provenance(images=model.provenance["images"] + len(images))
    return _with_scenes(settings, variants, images, options, facts)[0]


def _at_most_enough(images: Sequence[TeachingImage], progress: Progress) -> list[TeachingImage]:
    if len(images) > MOST_PATCHES:
        progress.say(
            f"A rigid part needs no more than {MOST_PATCHES} images: using that many, spread over the {len(images)}."
        )
    return spread_over(images, MOST_PATCHES)


def _compared_in_words(part: GoldenPart, region: Array | None) -> str:
    if region is not None:
        return "all of the marked region"
    return "the part and its rim" if part.template.solid.any() else "all of the image"


def _with_max_scale(part: GoldenPart, max_scale: float | None) -> GoldenPart:
    if max_scale is None:
        return part
    return replace(part, locator=replace(part.locator, scale_range=learn_scale_range(part.locator, [], max_scale)))


def _with_more_parts(variants: Sequence[GoldenPart], images: Sequence[TeachingImage]) -> list[GoldenPart]:
    """Return the variants, with each image's parts taken into the one that it fits best."""
    additions: list[list[Sighting]] = [[] for _ in variants]
    for image in images:
        sightings_by_variant = [draft_of(variant).sight(image, LEAST_SCORE) for variant in variants]
        if not any(sightings_by_variant):
            remedy = "For another face or product, pass --variant"
            raise FlawlineError(image.name, "does not show the whole taught part", remedy)
        best = int(np.argmax([sightings[0].score if sightings else 0 for sightings in sightings_by_variant]))
        additions[best] += sightings_by_variant[best]
    pairs = list(zip(variants, additions, strict=True))
    if any(len(variant.patches) + len(new) > _MAX_STORED_PARTS for variant, new in pairs):
        raise FlawlineError("--add", f"would take the model past {_MAX_STORED_PARTS} parts", "Teach a new model")
    return [add_to_part(variant, new) if new else variant for variant, new in pairs]


def _with_scenes(
    settings: GoldenSettings,
    variants: Sequence[GoldenPart],
    images: Sequence[TeachingImage],
    options: TeachOptions,
    facts: dict[str, Any],
) -> tuple[GoldenModel, list[int]]:
    """Return the model with room for whatever else the good scenes show, and how many parts each holds."""
    chosen = options.model_dump(include={"sensitivity", "min_size", "max_angle"}, exclude_none=True)
    settings = settings.model_copy(update=chosen)
    model = GoldenModel(settings, variants, facts)
    frame_sizes = [settings.sizes.least, settings.sizes.greatest] if settings.sizes else []
    part_counts = []
    clutter = 0.0
    for image in images:
        working = image.working()
        levels = model.pyramid(working)
        places = model.places(levels)
        if not places:
            raise FlawlineError(image.name, "shows no closed contour that can be matched", "Use --method aligned")
        angle = max(min(abs(match.pose.angle) for match in rivals) for rivals in places)
        if not settings.allows_angle(angle):
            cause = f"shows a part that is turned by {angle:.1f} degrees, where {settings.max_angle:g} are allowed"
            raise FlawlineError(image.name, cause, "Leave it out, or allow more with --max-angle")
        frame_sizes.append((working.shape[1], working.shape[0]))
        part_counts.append(len(places))
        variant, pose, _ = places[0][0]
        gain = variant.template.difference(variant.patch_at(working, pose)).gain
        clutter = max(clutter, model.leftover(levels, places, gain).amount)
    changes: dict[str, Any] = {}
    if options.allow_strays or settings.most_leftover is None:
        changes["most_leftover"] = None
    else:
        changes["most_leftover"] = max(settings.most_leftover, _STRAY_PARTS + _CLUTTER_ALLOWANCE * clutter)
    if options.parts:
        changes["rules"] = settings.rules.model_copy(update={"min_parts": options.parts})
    if any(variant.settings.may_hide == FRAME_MAY_HIDE for variant in variants):
        changes["sizes"] = FrameSizes.learn(frame_sizes)
    if options.max_scale is not None:
        changes["distance_varies"] = options.max_scale > 0
    return GoldenModel(settings.model_copy(update=changes), variants, facts), part_counts
