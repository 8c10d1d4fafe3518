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


def spread_over[Item](items: Sequence[Item], most: int) -> list[Item]:
    """Return up to `most` items at even steps, from the first to the last.

    >>> spread_over("abcdefg", 3)
    ['a', 'd', 'g']
    """
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).astype(int))]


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
    max_ms: float | None = Field(None, gt=0)
    """The most milliseconds that one inspection may take on this machine."""

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Return the options. Raise FlawlineError for one that is out of its range."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise FlawlineError("teach", first_complaint(error), "See `flawline teach --help`") from error

    @property
    def pixels(self) -> int | None:
        """The tolerance in whole pixels."""
        return None if self.tolerance is None else math.ceil(self.tolerance)
