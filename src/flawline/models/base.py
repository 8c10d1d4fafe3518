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

_KNOWN_BAD_PREFIX = "known_bad."
_NEAR_MISS_SHARE = 0.6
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
        """Inspect one image, and return its verdict, defects and parts.

        Args:
            image: The path of a PNG, JPEG, BMP, TIFF or PGM file, or a NumPy array that is (H, W) grey or
                (H, W, 3) RGB, of any depth. OpenCV reads colour as BGR, so convert its arrays first.
            reference: The image's good twin, of the same size and aligned with it, for models trained with twins.

        Bad input raises nothing. An image that cannot be read, or that the model does not cover, gets the verdict
        "error", and `Inspection.reasons` says why.

        >>> import numpy as np
        >>> import flawline
        >>> good = np.full((120, 160), 220, np.uint8)
        >>> good[30:90, 40:120] = 50
        >>> good[45:60, 55:70] = 220
        >>> model = flawline.teach([good])
        >>> model.inspect(good).verdict
        'ok'
        >>> holed = good.copy()
        >>> holed[65:75, 95:105] = 220
        >>> model.inspect(holed).verdict
        'ng'
        >>> model.inspect("no such file.png").verdict
        'error'
        """
        start = time.perf_counter()
        try:
            result = self._read_and_judge(image, reference)
        except FlawlineError as error:
            result = not_inspected(str(error))
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        return replace(result, image=name, ms=(time.perf_counter() - start) * 1000)

    def _read_and_judge(self, image: ImageSource, reference: ImageSource | None) -> Inspection:
        pixels = read_image(image)
        size = pixels.shape[1], pixels.shape[0]
        if self.scale and (faults := self.scale.faults(size)):
            found = Findings(faults=faults)
        else:
            found = self.find(pixels, None if reference is None else read_image(reference))
        candidates = measured(pixels, found.candidates, self._least_measured_score(), self.scale)
        result = decide(candidates, found.parts, self.rules, found.faults, found.readings)
        return replace(result, size=size, heat=found.heat, picture=partial(read_picture, image))

    def _least_measured_score(self) -> float:
        """Near misses need sizes too, or a stored result could not be judged again under a lower threshold."""
        if any(limit.sizes for limit in self.rules.limits):
            return 0.0
        return _NEAR_MISS_SHARE * self.rules.least_score

    @abstractmethod
    def find(self, image: Image, reference: Image | None = None) -> Findings:
        """Return what is seen in an image from `read_image`."""


class ModelSettings(Settings):
    """The settings that every kind of model stores in its manifest."""

    grey_map: GreyMap
    sharpness: PositiveFloat = 1e-3
    """The usual `FrameStats.edges` of the images learned from, for noticing drift."""
    rules: Rules = Rules()
    scale: Scale | None = None


class Model(BaseInspector):
    """An inspector that is one .flaw file. It pickles as that file's contents."""

    KIND: str
    settings: Any
    known_bad: tuple[Image, ...] = ()
    """The images that it was taught to reject, kept so that no later addition lets them pass."""

    def __init__(self, settings: ModelSettings, provenance: dict[str, Any]) -> None:
        self.settings = settings
        self.rules = settings.rules
        self.scale = settings.scale
        self.provenance = provenance

    @abstractmethod
    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        """Every candidate that reaches `least_score`, by default the model's own threshold, is among the findings."""

    @classmethod
    @abstractmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        """Return the model that `file` holds. Its networks run on `threads` threads, by default on every core."""

    @abstractmethod
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        """Return its graphs and its arrays."""

    def contents(self) -> ModelFile:
        """Return all that `save` writes, with the rules and the scale as they are now."""
        settings = self.settings.model_copy(update={"rules": self.rules, "scale": self.scale})
        graphs, arrays = self._members()
        arrays |= {f"{_KNOWN_BAD_PREFIX}{number}": image for number, image in enumerate(self.known_bad)}
        return ModelFile(self.KIND, settings.model_dump(mode="json", by_alias=True), self.provenance, graphs, arrays)

    def save(self, path: PathLike) -> None:
        """Write the model, with its present rules and scale, to `path` as one .flaw file that `flawline.load` opens.

        Missing folders are made. An existing file is replaced only once the new one is whole. Raises `FlawlineError`
        if the file cannot be written.

        >>> import tempfile
        >>> import numpy as np
        >>> import flawline
        >>> good = np.full((120, 160), 220, np.uint8)
        >>> good[30:90, 40:120] = 50
        >>> good[45:60, 55:70] = 220
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     flawline.teach([good]).save(f"{folder}/plate.flaw")
        ...     flawline.load(f"{folder}/plate.flaw").inspect(good).verdict
        'ok'
        """
        write_model_file(path, self.contents())

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        # Models are sent to other processes to work one image a core.
        return self.from_file, (self.contents(), 1)


def known_bad_in(file: ModelFile) -> tuple[Image, ...]:
    """Return the images that `Model.contents` stored of `Model.known_bad`."""
    return tuple(image for name, image in file.arrays.items() if name.startswith(_KNOWN_BAD_PREFIX))
