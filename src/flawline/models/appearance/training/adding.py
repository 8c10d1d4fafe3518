"""Taking more good images into an appearance model."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.types import Array
from flawline.imaging.light import exposure
from flawline.modelfile.archive import provenance
from flawline.models.appearance.features import COARSE, KINDS, WHOLE
from flawline.models.appearance.memory import Memory, greedy_coreset
from flawline.models.appearance.model import AppearanceModel
from flawline.models.appearance.training.sampling import for_each
from flawline.models.options import TeachingImage

_MOST_REMEMBERED = 4000


def _with_new(memory: Memory, features: Array, distances: Array | None, enough: float) -> Memory:
    points = memory.project(features)
    patches = np.vstack([memory.patches, points[greedy_coreset(points, _MOST_REMEMBERED, distances, enough)]])
    if len(patches) > _MOST_REMEMBERED:
        raise FlawlineError("--add", "has filled the model's memory", "Teach a new model from all good images")
    return replace(memory, patches=patches)


def add_to_appearance(model: AppearanceModel, shots: Sequence[TeachingImage], progress: Progress) -> AppearanceModel:
    """Return the model with whatever is unusual in the images remembered as good. This needs no PyTorch."""
    eyes, known, usual = model.eyes, model.knowledge, np.array(model.settings.limits.usual)
    for working in for_each(lambda _, working: working, eyes, shots, "Learning patches", progress):
        fitted, light = eyes.fitted(working), exposure(working)
        for tile in eyes.fine(fitted, light):
            suspects = tile.features[(known.logits(tile.features) > usual[:KINDS]).any(1)]
            if len(known.excused.patches) and len(suspects):
                suspects = suspects[~known.is_excused(suspects)]
            if len(suspects):
                near = 0.4 * np.linalg.norm(known.excused.project(suspects), axis=1).min()
                known = replace(known, excused=_with_new(known.excused, suspects, None, near))
        patches, whole = eyes.coarse(fitted, light)
        coarse, wholes = (
            _with_new(memory, features, eyes.distances(memory, features), np.exp(usual[level]))
            for memory, features, level in ((known.coarse, patches.features, COARSE), (known.whole, whole, WHOLE))
        )
        known = replace(known, coarse=coarse, whole=wholes)
    progress.say(f"Added {len(shots)} images.")
    settings = model.settings.model_copy(update={"rules": model.rules, "scale": model.scale})
    return AppearanceModel(
        settings, known, model.provenance | provenance(images=model.provenance["images"] + len(shots))
    )
