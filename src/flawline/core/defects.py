"""Defects as NumPy columns, for truth and for predictions alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from flawline.core.masks import Mask
from flawline.core.types import Array, Boxes

NO_PART = -1
SIZE_NAMES = ("length_px", "width_px", "area_px", "length_mm", "width_mm", "area_mm2")


@dataclass(frozen=True, slots=True)
class Defect:
    """One row of `Defects`."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    mask: Mask | None
    part: int


class Defects:
    """A sliceable table of defects.

    `boxes` is (N, 4); `labels` holds class names; `scores` run from 0 to 1 and are 1 for truth;
    `masks` holds a `Mask` or None; `parts` holds the index of the part each lies on, or `NO_PART`.
    """

    __slots__ = ("boxes", "labels", "masks", "parts", "scores")

    def __init__(
        self,
        boxes: ArrayLike = (),
        labels: Sequence[str] | Array = (),
        scores: ArrayLike | None = None,
        masks: Sequence[Mask | None] | Array | None = None,
        parts: ArrayLike | None = None,
    ) -> None:
        self.boxes: Boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        count = len(self.boxes)
        self.labels: Array = np.asarray(labels, object)
        self.scores: Array = np.ones(count) if scores is None else np.asarray(scores, np.float64)
        self.masks: Array = np.empty(count, object) if masks is None else np.asarray(masks, object)
        self.parts: Array = np.full(count, NO_PART) if parts is None else np.asarray(parts, np.int64)
        if not count == len(self.labels) == len(self.scores) == len(self.masks) == len(self.parts):
            raise ValueError("every column of Defects needs one entry for each box")

    def _columns(self) -> tuple[Array, ...]:
        return self.boxes, self.labels, self.scores, self.masks, self.parts

    @classmethod
    def concatenate(cls, tables: Sequence["Defects"]) -> "Defects":
        if len(tables) == 1:
            return tables[0]
        return cls(*(np.concatenate(column) for column in zip(*(table._columns() for table in tables), strict=True)))

    def replace(self, **columns: Any) -> "Defects":
        """Return a table with the named columns changed."""
        return Defects(**{name: getattr(self, name) for name in self.__slots__} | columns)

    def strongest_first(self) -> "Defects":
        return self[np.argsort(-self.scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.boxes)

    @overload
    def __getitem__(self, index: int) -> Defect: ...
    @overload
    def __getitem__(self, index: slice | Array) -> "Defects": ...
    def __getitem__(self, index: int | slice | Array) -> "Defect | Defects":
        if isinstance(index, int | np.integer):
            box, label, score, mask, part = (column[index] for column in self._columns())
            return Defect(str(label), float(score), tuple(box.tolist()), mask, int(part))
        return Defects(*(column[index] for column in self._columns()))

    def __iter__(self) -> Iterator[Defect]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Defects([{', '.join(f'{defect.label} {defect.score:.2f}' for defect in self)}])"
