"""What every kind of model does around its own method."""

import os
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial

from flawline.core.decide import Rules, decide, not_inspected
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Findings, Inspection
from flawline.core.types import Image, ImageSource, PathLike
from flawline.imaging.decode import read_image
from flawline.imaging.light import displayable


def _picture(source: ImageSource) -> Image:
    return displayable(read_image(source))


class Model(ABC):
    """An `Inspector` that reads its input, times itself and turns bad input into an `error`."""

    rules: Rules
    classes: tuple[str, ...] = ()
    """The classes it was trained to name; a taught model has none."""
    labels: tuple[str, ...] = ()
    """Every name that it may give a defect."""

    def inspect(self, image: ImageSource, *, reference: ImageSource | None = None) -> Inspection:
        """Inspect a file or an array (grey or RGB). `reference` is its good twin, for models trained with twins."""
        start = time.perf_counter()
        try:
            pixels = read_image(image)
            found = self.find(pixels, None if reference is None else read_image(reference))
            result = decide(found.candidates, found.parts, self.rules, found.faults)
            result = replace(
                result, size=(pixels.shape[1], pixels.shape[0]), heat=found.heat, picture=partial(_picture, image)
            )
        except FlawlineError as error:
            result = not_inspected(str(error))
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        return replace(result, image=name, ms=(time.perf_counter() - start) * 1000)

    @abstractmethod
    def find(self, image: Image, reference: Image | None = None) -> Findings:
        """Return what this method sees in an image from `read_image`."""

    @abstractmethod
    def save(self, path: PathLike) -> None:
        """Write the model as a .flaw file, atomically."""
