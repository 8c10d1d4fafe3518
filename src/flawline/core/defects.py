"""Defects as NumPy columns, for truth and for predictions alike."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload, override

import numpy as np
from numpy.typing import ArrayLike

from flawline.core.masks import Mask
from flawline.core.types import Array, Boxes

NO_PART = -1
UNKNOWN_OBJECT = "unknown object"
"""The class of what lies beside the parts: a wrong product or shards, and so no blemish of any part."""
MISPLACED_PART = "misplaced part"
"""The class of a part that lies where it should not, or is turned too far."""
WRONG_SIZE = "wrong size"
"""The class of a part that is larger or smaller than the taught one."""
WHOLE_PART_CLASSES = (UNKNOWN_OBJECT, MISPLACED_PART, WRONG_SIZE)
"""The classes that are no blemish on a surface. A limit tolerates one of them only if it names the class."""
SIZE_NAMES = ("length_px", "width_px", "area_px", "length_mm", "width_mm", "area_mm2")


@dataclass(frozen=True, slots=True)
class Defect:
    """One row of `Defects`."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    mask: Mask | None
    part: int
    length_px: float | None
    width_px: float | None
    area_px: float | None
    length_mm: float | None
    width_mm: float | None
    area_mm2: float | None
    count: int = 1

    def to_dict(self) -> dict[str, Any]:
        sizes = {
            name: round(size, 4 if "mm" in name else 1)
            for name in SIZE_NAMES
            if (size := getattr(self, name)) is not None
        }
        return {
            "label": self.label,
            "score": round(self.score, 4),
            "box": [round(value, 2) for value in self.box],
            **sizes,
            **({"count": self.count} if self.count > 1 else {}),
        }


class Defects:
    """A sliceable table of defects.

    `boxes` is (N, 4); `labels` holds class names; `scores` run from 0 to 1 and are 1 for truth;
    `masks` holds a `Mask` or None; `parts` holds the index of the part each lies on, or `NO_PART`;
    `sizes` is (N, 6) as `SIZE_NAMES` says, NaN if unmeasured; `zones` holds its share in each named zone, or None;
    `counts` holds the number of separate marks that it is made of, such as the pits of a patch.
    """

    __slots__ = ("boxes", "counts", "labels", "masks", "parts", "scores", "sizes", "zones")

    def __init__(
        self,
        boxes: ArrayLike = (),
        labels: Sequence[str] | Array = (),
        scores: ArrayLike | None = None,
        masks: Sequence[Mask | None] | Array | None = None,
        parts: ArrayLike | None = None,
        sizes: Array | None = None,
        zones: Sequence[Mapping[str, float] | None] | Array | None = None,
        counts: ArrayLike | None = None,
    ) -> None:
        self.boxes: Boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        count = len(self.boxes)
        self.labels: Array = np.asarray(labels, object)
        self.scores: Array = np.ones(count) if scores is None else np.asarray(scores, np.float64)
        self.masks: Array = np.empty(count, object) if masks is None else np.asarray(masks, object)
        self.parts: Array = np.full(count, NO_PART) if parts is None else np.asarray(parts, np.int64)
        self.sizes: Array = np.full((count, len(SIZE_NAMES)), np.nan) if sizes is None else sizes
        self.zones: Array = np.empty(count, object) if zones is None else np.asarray(zones, object)
        self.counts: Array = np.ones(count, np.int64) if counts is None else np.asarray(counts, np.int64)
        if {*map(len, self._columns())} != {count}:
            raise ValueError("every column of Defects needs one entry for each box")

    def _columns(self) -> tuple[Array, ...]:
        return self.boxes, self.labels, self.scores, self.masks, self.parts, self.sizes, self.zones, self.counts

    @classmethod
    def concatenate(cls, tables: Sequence[Defects]) -> Defects:
        if len(tables) == 1:
            return tables[0]
        return cls(*(np.concatenate(column) for column in zip(*(table._columns() for table in tables), strict=True)))

    def replace(self, **columns: Any) -> Defects:
        """Return a table with the named columns changed."""
        return Defects(**{name: getattr(self, name) for name in self.__slots__} | columns)

    def strongest_first(self) -> Defects:
        return self[np.argsort(-self.scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.boxes)

    @overload
    def __getitem__(self, index: int) -> Defect: ...
    @overload
    def __getitem__(self, index: slice | Array) -> Defects: ...
    def __getitem__(self, index: int | slice | Array) -> Defect | Defects:
        if isinstance(index, int | np.integer):
            box, label, score, mask, part, sizes, _, count = (column[index] for column in self._columns())
            known = {
                name: None if math.isnan(size) else size for name, size in zip(SIZE_NAMES, sizes.tolist(), strict=True)
            }
            return Defect(str(label), float(score), tuple(box.tolist()), mask, int(part), count=int(count), **known)
        return Defects(*(column[index] for column in self._columns()))

    def __iter__(self) -> Iterator[Defect]:
        return (self[index] for index in range(len(self)))

    @override
    def __repr__(self) -> str:
        return f"Defects([{', '.join(f'{defect.label} {defect.score:.2f}' for defect in self)}])"


def score_of(strength: float) -> float:
    """Return the score of a difference that is `strength` times its limit: 0.5 at the limit."""
    return strength / (1 + strength)


def strength_of(score: float) -> float:
    return score / max(1 - score, 1e-6)
