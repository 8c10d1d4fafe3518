"""What every kind of model does around its own method."""

import os
import time
from abc import ABC, abstractmethod
from copy import replace
from functools import partial
from typing import Any, Self, override

from pydantic import PositiveFloat

from flawline.core.decide import decide, not_inspected
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Findings, Inspection
from flawline.core.rules import Rules
from flawline.core.settings import Settings
from flawline.core.types import Image, ImageSource, PathLike
from flawline.imaging.decode import read_image, read_picture
from flawline.imaging.light import GreyMap
from flawline.metrology.calibration import Scale
from flawline.metrology.sizes import measured
from flawline.modelfile.archive import ModelFile, write_model_file

_KNOWN_BAD = "known_bad."
_NEAR_MISS = 0.6
"""A candidate with this share of the threshold is measured even if no size limit applies yet: one may be tried."""


class BaseInspector(ABC):
    """An `Inspector` that reads its input, measures, decides, times itself and turns bad input into an `error`."""

    rules: Rules
    scale: Scale | None
    classes: tuple[str, ...] = ()
    """The classes it was trained to name; a taught model has none."""
    labels: tuple[str, ...] = ()
    """Every name that it may give a defect."""
    identity: str = ""
    """A hash of the files that it was loaded from."""

    def inspect(self, image: ImageSource, *, reference: ImageSource | None = None) -> Inspection:
        """Inspect a file or an array (grey or RGB). `reference` is its good twin, for models trained with twins."""
        start = time.perf_counter()
        try:
            pixels = read_image(image)
            size = pixels.shape[1], pixels.shape[0]
            faults = self.scale.faults(size) if self.scale else ()
            found = (
                Findings(faults=faults)
                if faults
                else self.find(pixels, None if reference is None else read_image(reference))
            )
            candidates = measured(pixels, found.candidates, self._least_measured_score(), self.scale)
            result = decide(candidates, found.parts, self.rules, found.faults, found.readings)
            result = replace(result, size=size, heat=found.heat, picture=partial(read_picture, image))
        except FlawlineError as error:
            result = not_inspected(str(error))
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        return replace(result, image=name, ms=(time.perf_counter() - start) * 1000)

    def _least_measured_score(self) -> float:
        """Near misses need sizes too, or a stored result could not be judged again under a lower threshold."""
        return 0.0 if any(limit.sizes for limit in self.rules.limits) else _NEAR_MISS * self.rules.least_score

    @abstractmethod
    def find(self, image: Image, reference: Image | None = None) -> Findings:
        """Return what is seen in an image from `read_image`."""


class ModelSettings(Settings):
    grey_map: GreyMap
    sharpness: PositiveFloat = 1e-3
    """The usual `FrameStats.edges` of the images learned from, for noticing drift."""
    rules: Rules = Rules()
    scale: Scale | None = None


class Model(BaseInspector):
    """A judge that is one .flaw file. It pickles as that file's contents."""

    KIND: str
    settings: Any
    known_bad: tuple[Image, ...] = ()
    """The images that it was taught to reject, kept so that no later addition lets them pass."""

    def __init__(self, settings: ModelSettings, provenance: dict[str, Any]) -> None:
        self.settings, self.rules, self.scale, self.provenance = settings, settings.rules, settings.scale, provenance

    @abstractmethod
    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        """Every candidate that reaches `least_score`, by default the model's own threshold, is among the findings."""

    @classmethod
    @abstractmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self: ...

    @abstractmethod
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Return its graphs and its arrays."""

    def contents(self) -> ModelFile:
        settings = self.settings.model_copy(update={"rules": self.rules, "scale": self.scale})
        graphs, arrays = self._members()
        arrays |= {f"{_KNOWN_BAD}{number}": image for number, image in enumerate(self.known_bad)}
        return ModelFile(self.KIND, settings.model_dump(mode="json", by_alias=True), self.provenance, graphs, arrays)

    def save(self, path: PathLike) -> None:
        """Write the model as a .flaw file, atomically."""
        write_model_file(path, self.contents())

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        # Models are sent to other processes to work one image a core.
        return self.from_file, (self.contents(), 1)


def known_bad_in(file: ModelFile) -> tuple[Image, ...]:
    """Return the images that `Model.contents` stored of `Model.known_bad`."""
    return tuple(image for name, image in file.arrays.items() if name.startswith(_KNOWN_BAD))
