"""What a user hands to teaching, whatever the method."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field, ValidationError

from flawline.core.errors import FlawlineError
from flawline.core.settings import Settings, first_complaint
from flawline.core.types import Image


class TeachingImage(NamedTuple):
    """A teaching image, read when it is needed."""

    name: str
    working: Callable[[], Image]


def spread_over(shots: Sequence[TeachingImage], most: int) -> list[TeachingImage]:
    return [shots[index] for index in np.unique(np.linspace(0, len(shots) - 1, most).astype(int))]


class TeachOptions(Settings):
    """What the user has set; None leaves it to the images, or as it was."""

    tolerance: float | None = Field(None, ge=0, le=100)
    sensitivity: float | None = Field(None, ge=0.01, le=100)
    min_size: float | None = Field(None, ge=0, le=10_000)
    parts: int | None = Field(None, ge=1)
    allow_strays: bool = False
    max_angle: float | None = Field(None, ge=0, le=180)
    """Degrees either way by which a part may be turned against the first image."""
    max_scale: float | None = Field(None, ge=0, le=0.25)
    """The share by which a part may appear larger or smaller, as when it is nearer or farther."""

    @classmethod
    def checked(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise FlawlineError("teach", first_complaint(error), "See `flawline teach --help`") from error

    @property
    def pixels(self) -> int | None:
        return None if self.tolerance is None else math.ceil(self.tolerance)
