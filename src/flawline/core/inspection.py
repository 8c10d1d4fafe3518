"""The one result type of every method, and the protocol of whatever produces it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol, override

import cv2
import numpy as np

from flawline.core.defects import Defects
from flawline.core.overlay import draw_overlay
from flawline.core.types import Array, Image, ImageSource

type Verdict = Literal["ok", "ng", "error"]


@dataclass(frozen=True, slots=True)
class Pose:
    """Where the centre of the taught image or ROI lands, and its turn in degrees, counter-clockwise on screen."""

    x: float
    y: float
    angle: float
    score: float


@dataclass(frozen=True, slots=True)
class Part(Pose):
    """A located part and its own verdict. One that is not `whole` is cut by the frame."""

    whole: bool = True
    verdict: Verdict = "error"
    variant: int = 0
    outline: Array | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Reading:
    """A gauge's value on a part, or None if its feature was not found, and the range that passes."""

    name: str
    part: int
    value: float | None
    unit: str
    low: float
    high: float

    @property
    def ok(self) -> bool:
        return self.value is not None and self.low <= self.value <= self.high

    @override
    def __str__(self) -> str:
        if self.value is None:
            return f"{self.name} cannot be measured"
        where = "within" if self.ok else "outside"
        return f"{self.name} is {self.value:.3f} {self.unit}, {where} {self.low:g} to {self.high:g}"


@dataclass(frozen=True, slots=True)
class Findings:
    """What a method saw in an image, before any rule is applied. `faults` say why it could not be fully inspected."""

    candidates: Defects = field(default_factory=Defects)
    parts: tuple[Part, ...] = ()
    faults: tuple[str, ...] = ()
    heat: Array | None = None
    """A small uint8 map of scores, 255 for 1, that covers the whole image."""
    readings: tuple[Reading, ...] = ()


@dataclass(frozen=True, slots=True)
class Inspection:
    """What was found in one image.

    `defects` are those that reject it, and `tolerated` those within a recipe's limits. `candidates` also holds the near
    misses, and `faults` what kept the image from being inspected, so that `decide` can judge it again.
    """

    verdict: Verdict
    score: float
    reasons: tuple[str, ...]
    defects: Defects
    tolerated: Defects = field(repr=False)
    candidates: Defects = field(repr=False)
    parts: tuple[Part, ...] = ()
    readings: tuple[Reading, ...] = field(default=(), repr=False)
    faults: tuple[str, ...] = field(default=(), repr=False)
    image: str | None = None
    ms: float = 0.0
    size: tuple[int, int] | None = field(default=None, repr=False)
    heat: Array | None = field(default=None, repr=False)
    picture: Callable[[], Image] | None = field(default=None, repr=False)
    """Fetches the 8-bit image again, so that a list of results does not hold every file's pixels."""

    def overlay(self) -> Image:
        """Return the image in RGB with this result drawn on it."""
        return draw_overlay(self.picture() if self.picture else np.zeros((64, 256), np.uint8), self)

    def _repr_png_(self) -> bytes:
        return cv2.imencode(".png", self.overlay()[..., ::-1])[1].tobytes()

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `flawline inspect --json` prints."""
        tolerated = [defect.to_dict() for defect in self.tolerated]
        gauges = [asdict(reading) | {"ok": reading.ok} for reading in self.readings]
        return {
            "image": self.image,
            "verdict": self.verdict,
            "score": round(self.score, 4),
            "reasons": list(self.reasons),
            "ms": round(self.ms, 2),
            "defects": [defect.to_dict() for defect in self.defects],
            "parts": [
                {name: round(getattr(part, name), 3) for name in ("x", "y", "angle", "score")}
                | {"verdict": part.verdict}
                for part in self.parts
            ],
            **{name: own for name, own in (("tolerated", tolerated), ("gauges", gauges)) if own},
        }


class Inspector(Protocol):
    """Anything that inspects. Bad input gives an `error` verdict, not an exception."""

    def inspect(self, image: ImageSource, *, reference: ImageSource | None = None) -> Inspection: ...
