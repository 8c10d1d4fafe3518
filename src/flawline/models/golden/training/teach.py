"""Making a golden-part model of taught parts, and of what the teaching scenes showed beside them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.rules import Rules
from flawline.core.types import Array
from flawline.imaging.frames import FrameSizes, frame_stats, usual_sharpness
from flawline.imaging.light import GreyMap
from flawline.modelfile.archive import provenance
from flawline.models.golden.model import GoldenModel, GoldenSettings
from flawline.models.golden.part import GoldenPart
from flawline.models.golden.template import cut_patch
from flawline.models.golden.training.part import (
    FRAME_MAY_HIDE,
    MOST_PATCHES,
    Sighting,
    add_to_part,
    draft_of,
    teach_part,
)
from flawline.models.options import TeachingImage, TeachOptions, spread_over

_STRAY = 0.3
"""Leftovers of this share of a part, beyond what the teaching scenes held, are a part that went wrong."""
_MOST_ADDED = 200


def _spread(shots: Sequence[TeachingImage], progress: Progress) -> list[TeachingImage]:
    if len(shots) > MOST_PATCHES:
        progress.say(
            f"A rigid part needs no more than {MOST_PATCHES} images: using that many, spread over the {len(shots)}."
        )
    return spread_over(shots, MOST_PATCHES)


def teach_golden(
    shots: Sequence[TeachingImage],
    region: Array | None,
    grey_map: GreyMap,
    method: Literal["aligned", "contour"],
    options: TeachOptions,
    progress: Progress,
    locating: Array | None = None,
) -> GoldenModel:
    shots = _spread(shots, progress)
    part, names = teach_part(shots, region, options.pixels, progress, locating)
    settings = GoldenSettings(method=method, variants=(part.settings,), grey_map=grey_map, most_leftover=_STRAY)
    used = [shot for shot in shots if shot.name in names]
    settings = settings.model_copy(
        update={"sharpness": usual_sharpness([frame_stats(shot.working()) for shot in used])}
    )
    model, counts = _with_scenes(settings, [part], used, options, provenance(images=len(used)))
    if options.parts is None and len(counts) > 1 and len(set(counts)) == 1:
        model.rules = Rules(min_parts=counts[0])
    width, height = np.ptp(part.outline, axis=0).round().astype(int) + 1
    what = (
        "the part and its rim"
        if region is None and part.template.solid.any()
        else "all of the image"
        if region is None
        else "all of the marked region"
    )
    progress.say(
        f"Taught a part of {width}x{height} px from {len(used)} of {len(shots)} images. The model compares {what},"
    )
    progress.say(
        f"lets an edge move by {part.template.tolerance} px, and expects {model.rules.min_parts} or more an image."
    )
    return model


def add_to_golden(
    model: GoldenModel,
    shots: Sequence[TeachingImage],
    region: Array | None,
    variant: bool,
    options: TeachOptions,
    progress: Progress,
    locating: Array | None = None,
) -> GoldenModel:
    """Return the model with the images taken in: as a new variant, or each into the variant that it fits best."""
    variants = list(model.variants)
    if variant:
        part, names = teach_part(shots := _spread(shots, progress), region, options.pixels, progress, locating)
        variants.append(part)
        shots = [shot for shot in shots if shot.name in names]
    elif region is not None or locating is not None or options.tolerance is not None:
        raise FlawlineError("--add", "keeps the model's region and tolerance", "Teach a new model to change them")
    else:
        new: list[list[Sighting]] = [[] for _ in variants]
        for shot in shots:
            sighted = [draft_of(own).sight(shot, 0.6) for own in variants]
            if not any(sighted):
                raise FlawlineError(
                    shot.name, "does not show the whole taught part", "For another face or product, pass --variant"
                )
            best = max(range(len(variants)), key=lambda index: sighted[index][0].score if sighted[index] else 0)
            new[best] += sighted[best]
        if max(len(own.patches) + len(more) for own, more in zip(variants, new, strict=True)) > _MOST_ADDED:
            raise FlawlineError("--add", f"would take the model past {_MOST_ADDED} parts", "Teach a new model")
        variants = [add_to_part(own, more) if more else own for own, more in zip(variants, new, strict=True)]
    settings = model.settings.model_copy(
        update={"variants": tuple(own.settings for own in variants), "rules": model.rules, "scale": model.scale}
    )
    progress.say(f"Added {len(shots)} images. The model has {len(variants)} variants of the part.")
    return _with_scenes(settings, variants, shots, options, provenance(images=model.provenance["images"] + len(shots)))[
        0
    ]


def _with_scenes(
    settings: GoldenSettings,
    variants: Sequence[GoldenPart],
    shots: Sequence[TeachingImage],
    options: TeachOptions,
    facts: dict[str, Any],
) -> tuple[GoldenModel, list[int]]:
    """Return the model with room for whatever else the good scenes show, and how many parts each holds."""
    model, counts, most = GoldenModel(settings, variants, facts), [], settings.most_leftover
    sizes = [settings.sizes.least, settings.sizes.greatest] if settings.sizes else []
    for shot in shots:
        levels = model.pyramid(working := shot.working())
        sizes.append((working.shape[1], working.shape[0]))
        if not (places := model.places(levels)):
            raise FlawlineError(shot.name, "shows no closed contour that can be matched", "Use --method aligned")
        counts.append(len(places))
        part, pose, _ = places[0][0]
        gain = part.template.difference(
            cut_patch(working, pose, np.array(part.settings.anchor), part.template.size)
        ).gain
        most = most and max(most, _STRAY + 1.2 * model.leftover(levels, places, gain).amount)
    changes = options.model_dump(include={"sensitivity", "min_size"}, exclude_none=True)
    changes |= {"most_leftover": None if options.allow_strays else most}
    if options.parts:
        changes["rules"] = settings.rules.model_copy(update={"min_parts": options.parts})
    if any(variant.settings.may_hide == FRAME_MAY_HIDE for variant in variants):
        changes["sizes"] = FrameSizes.learn(sizes)
    return GoldenModel(settings.model_copy(update=changes), variants, facts), counts
