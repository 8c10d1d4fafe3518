"""Taking more good images into an appearance model."""

from collections.abc import Sequence

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.modelfile.archive import provenance
from flawline.models.appearance.model import AppearanceModel
from flawline.models.appearance.views import FixedWindow
from flawline.models.options import TeachingImage


def add_to_appearance(model: AppearanceModel, images: Sequence[TeachingImage], progress: Progress) -> AppearanceModel:
    """Return the model with whatever is unusual in the images remembered as good. This needs no PyTorch.

    Raise FlawlineError if an image does not show the part, or if the model's memory is full.
    """
    levels, finder = model.levels, model.finder
    for done, image in enumerate(images, 1):
        working = image.working()
        if isinstance(finder, FixedWindow) and not finder.fits(working):
            cause = "has another size than the image with the marked region"
            raise FlawlineError(image.name, cause, "Add images from one camera")
        if not (views := finder.views(working)):
            raise FlawlineError(image.name, "does not show the taught part", "Leave it out, or teach a new model")
        for view in views:
            levels = levels.with_added(view.pixels, view.exposure, model.settings.limits.usual)
        progress.advance("Learning patches", done / len(images))
    progress.say(f"Added {len(images)} images.")
    settings = model.settings.model_copy(update={"rules": model.rules, "scale": model.scale})
    facts = model.provenance | provenance(images=model.provenance["images"] + len(images))
    return AppearanceModel(settings, finder, levels, model.graphs, facts)
