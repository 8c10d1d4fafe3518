"""Inspecting many images at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from flawline.core.decide import not_inspected
from flawline.core.inspection import Inspection, Inspector
from flawline.core.parallel import map_in_order
from flawline.core.progress import SILENT, Progress
from flawline.core.types import PathLike
from flawline.imaging.twins import Twins


def inspect_safely(model: Inspector, image: PathLike, reference: PathLike | None) -> Inspection:
    """Return an `error` for whatever goes wrong with one image, lack of memory included, so that a batch goes on."""
    try:
        return model.inspect(image, reference=reference)
    except Exception as error:
        return replace(not_inspected(f"{image}: inspection failed ({error!r})"), image=str(image))


def inspect_images(
    model: Inspector, images: Sequence[PathLike], reference: PathLike | None = None, progress: Progress = SILENT
) -> Iterator[Inspection]:
    """Yield one result for each image, in order, using every core. Load the model with `threads=1` for this."""
    twins = None if reference is None else Twins(reference)
    results = map_in_order(lambda image: inspect_safely(model, image, twins.of(image) if twins else None), images)
    for done, result in enumerate(results, 1):
        progress.advance("Inspecting", done / len(images))
        yield result
