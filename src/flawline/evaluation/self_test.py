"""What a self-test found: the defects that were planted on good parts, and what a model made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flawline.core.types import Array, Image
from flawline.evaluation.metrics import Rate

NINE_IN_TEN = 0.9
_LARGE = 0.1
"""A model that needs defects of this share of the part's size is warned of."""
_MUCH_BLIND = 0.1
_MANY_FALSE_REJECTS = 0.15
_ENOUGH_PARTS = 20
"""With fewer good parts, the rate of false rejects is only a guess."""


class Trial(NamedTuple):
    """One planted defect. `size` is its diameter in pixels, and `contrast` a share of the part's exposure."""

    kind: str
    size: float
    contrast: float
    x: float
    y: float
    found: bool
    close_up: Image | None = None
    """Of a defect that was missed."""


@dataclass(frozen=True)
class SelfTest:
    """The outcome of planting defects on good images and running a model on them."""

    graded: Sequence[Trial]
    """Of every kind and of rising size, anywhere on the part."""
    gross: Sequence[Trial]
    survey: Sequence[Trial]
    """Spots of a few sizes, on a grid over the part in `picture`."""
    picture: Image
    body: Array
    """The boolean pixels of `picture` that were taken for the part."""
    on_unseen: bool
    """Whether the model had never seen the images."""
    false_rejects: Rate
    """Among good parts that were left out."""
    expected_false_rejects: float | None
    ms: float
    """The median time of an inspection."""

    @property
    def part_size(self) -> float:
        """The side in pixels of a square as large as the part."""
        return float(np.sqrt(np.count_nonzero(self.body)))

    @property
    def found_share(self) -> float:
        """The share of the graded defects that were found."""
        return _share_found(self.graded)

    @property
    def found_by_size(self) -> dict[float, float]:
        """The share found of each size, in rising order."""
        sizes = sorted({trial.size for trial in self.graded})
        return {size: _share_found([trial for trial in self.graded if trial.size == size]) for size in sizes}

    @property
    def smallest_found(self) -> float | None:
        """The least size in pixels that is found nine times in ten, as are all larger ones together; None if none."""
        return smallest_found(self.graded)

    @property
    def blind_share(self) -> float:
        """The share of the part on which even the survey's largest spots are missed."""
        largest = max(trial.size for trial in self.survey)
        return 1 - _share_found([trial for trial in self.survey if trial.size == largest])

    def statement(self) -> list[str]:
        """Return what the model can and cannot see, in sentences."""
        contrasts = sorted({trial.contrast for trial in self.graded})
        planted = f"{len(self.graded)} defects of {contrasts[0]:.0%} to {contrasts[-1]:.0%} contrast"
        where = "good images that the model had not seen" if self.on_unseen else "the teaching images themselves"
        if smallest := self.smallest_found:
            finds = f"It finds them nine times in ten from {smallest:g} px across; smaller or fainter ones may pass."
        else:
            finds = f"It finds no size nine times in ten, up to {max(self.found_by_size):g} px across."
        spots = max(trial.size for trial in self.survey)
        lines = [
            f"Self-test: {planted} were planted on {where}.",
            f"  {finds}",
            f"  It is blind to {spots:g} px spots on {self.blind_share:.0%} of the part.",
        ]
        if self.false_rejects.total:
            aim = self.expected_false_rejects
            limit = "" if aim is None else f"The limit is set for {aim:.1%} false rejects. "
            lines.append(f"  {limit}Of good parts that it had not seen, it rejects {self.false_rejects}.")
        return [*lines, f"  An inspection takes {self.ms:.0f} ms here.", *self.warnings()]

    def warnings(self) -> list[str]:
        """Return what the user should change or check before relying on the model."""
        warnings = []
        if self.smallest_found is None or self.smallest_found > _LARGE * self.part_size:
            warnings.append(
                "this model misses even large faint defects, so bad parts will pass. Give more good images or "
                "a steadier light, mark less with --roi, or train on labelled defects."
            )
        if self.blind_share > _MUCH_BLIND:
            warnings.append("good parts vary so much in places that defects there pass. --report shows where.")
        if (self.false_rejects.rate or 0) > _MANY_FALSE_REJECTS and self.false_rejects.count > 1:
            warnings.append("many good parts will be rejected. Give more good images, of all that they may look like.")
        elif self.false_rejects.total < _ENOUGH_PARTS:
            warnings.append("so few good parts say little about false rejects. Check more with `flawline evaluate`.")
        return [f"Warning: {warning}" for warning in warnings]

    def to_dict(self) -> dict[str, Any]:
        """Return the figures that a model file keeps."""
        return {
            "smallest_found_px": self.smallest_found,
            "blind_share": round(self.blind_share, 3),
            "found_by_size_px": [[size, round(share, 3)] for size, share in self.found_by_size.items()],
            "on_unseen": self.on_unseen,
            "false_rejects": [self.false_rejects.count, self.false_rejects.total],
            "ms": round(self.ms, 1),
            "warnings": self.warnings(),
        }


def smallest_found(trials: Sequence[Trial]) -> float | None:
    """Return the least size that is found nine times in ten, as are it and all larger ones together.

    >>> shares = {4: 5, 8: 9, 16: 10}
    >>> smallest_found([Trial("spot", size, 0.3, 0, 0, n < found) for size, found in shares.items() for n in range(10)])
    8
    """
    for size in sorted({trial.size for trial in trials}):
        of_size = [trial for trial in trials if trial.size == size]
        from_size = [trial for trial in trials if trial.size >= size]
        if min(_share_found(of_size), _share_found(from_size)) >= NINE_IN_TEN:
            return size
    return None


def _share_found(trials: Sequence[Trial]) -> float:
    return sum(trial.found for trial in trials) / len(trials)
