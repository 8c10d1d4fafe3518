"""What every method is handed, and what it hands back to be tested and chosen among."""

from collections.abc import Sequence
from dataclasses import dataclass

from flawline.core.types import Array, PathLike
from flawline.imaging.light import GreyMap
from flawline.models.base import Model
from flawline.models.options import TeachingImage, TeachOptions

MOST_LEFT_OUT = 8
"""The self-test plants its defects on no more images than this."""


@dataclass(frozen=True)
class Lesson:
    """The good images, and all that the user has said about them. Regions are boolean pixels of the first image."""

    images: Sequence[TeachingImage]
    grey_map: GreyMap
    options: TeachOptions
    region: Array | None = None
    locating: Array | None = None
    weights: PathLike | None = None


@dataclass(frozen=True)
class Candidate:
    """A taught model, and a twin of it that has never seen the images `left_out`."""

    method: str
    model: Model
    twin: Model
    left_out: Sequence[TeachingImage]
    good_scores: Array
    """The scores of good parts by models that had not seen them; 1 for one that was not found."""
    messages: Sequence[str]
    """What the user is told if this candidate is chosen."""
    expected_false_rejects: float | None = None
    """The share that the limit was set for, if it was set for one."""


def left_out_count(count: int) -> int:
    """Return how many of this many good parts are left out: a fifth, but one of two."""
    return min(max(count // 5, 1), MOST_LEFT_OUT, count - 1)
