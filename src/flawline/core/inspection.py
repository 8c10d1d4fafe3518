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

_BLANK_SHAPE = 64, 256


@dataclass(frozen=True, slots=True)
class Pose:
    """Where a taught part lies in an image. A model's `locate` returns these.

    Attributes:
        x, y: The pixel on which the centre of the taught image or ROI lands.
        angle: Its turn in degrees, counter-clockwise on screen.
        score: How well the part matches there, from 0 to 1.
        scale: How many times as large as the taught part it appears. It is 1 unless the model has a range of sizes.

    >>> pose = Pose(x=320.4, y=241.0, angle=-12.4, score=0.93)
    >>> pose.x, pose.angle
    (320.4, -12.4)
    """

    x: float
    y: float
    angle: float
    score: float
    scale: float = field(default=1.0, kw_only=True)


@dataclass(frozen=True, slots=True)
class Part(Pose):
    """A located part: its `Pose`, and its own verdict.

    Attributes:
        whole: False if the frame cuts the part, which is then never `ok`.
        verdict: "ok", "ng" or "error". It is "error" until the part has been judged.
        variant: The index of the taught variant that it matches.
        outline: (N, 2) x, y points around it in the image, or None.

    >>> parts = [Part(80.0, 60.0, 0.0, 0.97, verdict="ok"), Part(240.0, 60.0, 90.0, 0.95, verdict="ng")]
    >>> [(part.x, part.y) for part in parts if part.verdict != "ok"]
    [(240.0, 60.0)]
    """

    whole: bool = True
    verdict: Verdict = "error"
    variant: int = 0
    outline: Array | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Reading:
    """A gauge's value on the part with index `part`, or None if its feature was not found, and the range that passes.

    >>> print(Reading("bore", part=0, value=8.31, unit="mm", low=7.9, high=8.1))
    bore is 8.310 mm, outside 7.9 to 8.1
    """

    name: str
    part: int
    value: float | None
    unit: str
    low: float
    high: float

    @property
    def ok(self) -> bool:
        """Whether it was measured and lies in its range, ends included."""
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
    """The result of inspecting one image. A notebook shows it as its `overlay`.

    Attributes:
        verdict: "ok", "ng" (no good) or "error". Whatever was not fully inspected is "error", never "ok".
        score: The strongest candidate's score from 0 to 1, even below the threshold; 1 for a wrong number of parts.
        reasons: Why the verdict is not "ok", in words.
        defects: The defects that reject the image, strongest first.
        tolerated: The defects that lie within a recipe's limits.
        candidates: All that was found, near misses included, so that `decide` can judge the image again.
        parts: The located parts, each with its own verdict. Empty if the model locates none.
        readings: What a recipe's gauges measured.
        faults: What kept the image from being inspected, in words.
        image: The file's path, or None for an array.
        ms: The milliseconds that reading and inspecting took.
        size: The upright image's width and height in pixels, or None if the input was refused.
        heat: A small uint8 map of scores, 255 for 1, that covers the whole image; or None.

    A model's `inspect` returns one. Here it is made from a known defect:

    >>> from flawline.core.decide import decide
    >>> from flawline.core.rules import Rules
    >>> result = decide(Defects([(10, 20, 70, 24)], ["crack"], [0.9]), (), Rules())
    >>> result.verdict, result.reasons, result.defects
    ('ng', ('crack',), Defects([crack 0.90]))
    >>> result.to_dict()["defects"]
    [{'label': 'crack', 'score': 0.9, 'box': [10.0, 20.0, 70.0, 24.0]}]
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
        """Return the image as (H, W, 3) uint8 RGB, with the verdict, the defects and the parts' poses drawn on it.

        A file is read again, which raises `FlawlineError` if it is gone. A result without an image, such as that of an
        unreadable file, is drawn on a small black one.

        >>> from flawline.core.decide import not_inspected
        >>> not_inspected("the file is empty").overlay().shape
        (64, 256, 3)
        """
        image = self.picture() if self.picture else np.zeros(_BLANK_SHAPE, np.uint8)
        return draw_overlay(image, self)

    def _repr_png_(self) -> bytes:
        return cv2.imencode(".png", self.overlay()[..., ::-1])[1].tobytes()

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `flawline inspect --json` prints. It has `tolerated` and `gauges` if there are any."""
        fields: dict[str, Any] = {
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
        }
        if len(self.tolerated):
            fields["tolerated"] = [defect.to_dict() for defect in self.tolerated]
        if self.readings:
            fields["gauges"] = [asdict(reading) | {"ok": reading.ok} for reading in self.readings]
        return fields


class Inspector(Protocol):
    """Anything that inspects. Bad input gives an `error` verdict, not an exception."""

    def inspect(self, image: ImageSource, *, reference: ImageSource | None = None) -> Inspection:
        """Inspect a file or an array (grey or RGB). `reference` is its good twin, for models trained with twins."""
