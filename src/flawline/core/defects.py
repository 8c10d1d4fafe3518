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
"""The part index of a defect that lies on no located part."""
UNKNOWN_OBJECT = "unknown object"
"""The class of what lies beside the parts: a wrong product or shards, and so no blemish of any part."""
MISPLACED_PART = "misplaced part"
"""The class of a part that lies where it should not, or is turned too far."""
WRONG_SIZE = "wrong size"
"""The class of a part that is larger or smaller than the taught one."""
WHOLE_PART_CLASSES = (UNKNOWN_OBJECT, MISPLACED_PART, WRONG_SIZE)
"""The classes that are no blemish on a surface. A limit tolerates one of them only if it names the class."""
SIZE_NAMES = ("length_px", "width_px", "area_px", "length_mm", "width_mm", "area_mm2")
"""The columns of `Defects.sizes`."""


@dataclass(frozen=True, slots=True)
class Defect:
    """One defect: a row of `Defects`, which gives it when indexed or iterated.

    Attributes:
        label: The class name.
        score: From 0 to 1; higher is more surely a defect.
        box: Half-open x0, y0, x1, y1 in the upright image's pixels.
        mask: Its exact shape, or None.
        part: The index in `Inspection.parts` of the part that it lies on, or -1.
        length_px, width_px, area_px: Its sizes, or None if it was not measured. A crack's length follows its course.
        length_mm, width_mm, area_mm2: The same in millimetres, or None without a scale.
        count: The number of separate marks that it is made of, such as the pits of a patch.

    >>> defect = Defects([(10, 20, 70, 24)], ["crack"], [0.9])[0]
    >>> defect.label, defect.box, defect.length_mm
    ('crack', (10.0, 20.0, 70.0, 24.0), None)
    """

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
        """Return the defect as `flawline inspect --json` prints it, without unknown sizes or a count of 1.

        >>> Defects([(10, 20, 70, 24)], ["crack"], [0.9])[0].to_dict()
        {'label': 'crack', 'score': 0.9, 'box': [10.0, 20.0, 70.0, 24.0]}
        """
        fields: dict[str, Any] = {
            "label": self.label,
            "score": round(self.score, 4),
            "box": [round(value, 2) for value in self.box],
        }
        for name in SIZE_NAMES:
            if (size := getattr(self, name)) is not None:
                fields[name] = round(size, 4 if "mm" in name else 1)
        if self.count > 1:
            fields["count"] = self.count
        return fields


class Defects:
    """A table of N defects, held as NumPy columns.

    An integer index gives one `Defect`, and so does iterating. A slice, an array of indices or a boolean array gives a
    smaller table. The constructor takes the columns, and raises `ValueError` if they differ in length.

    Attributes:
        boxes: (N, 4) half-open x0, y0, x1, y1 in the upright image's pixels.
        labels: The class names.
        scores: From 0 to 1. They are 1 for truth.
        masks: Each defect's exact shape, or None.
        parts: The index of the part that each lies on, or `NO_PART`.
        sizes: (N, 6) length, width and area in pixels, then in millimetres; NaN if unmeasured.
        zones: Each defect's share, from 0 to 1, in each named zone; or None.
        counts: The number of separate marks that each is made of, such as the pits of a patch.

    >>> defects = Defects([(0, 0, 8, 8), (10, 20, 70, 24)], ["pit", "crack"], [0.6, 0.9])
    >>> [defect.label for defect in defects]
    ['pit', 'crack']
    >>> defects[defects.scores > 0.8]
    Defects([crack 0.90])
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
        """Return the rows of one or more tables as one table.

        >>> Defects.concatenate([Defects([(0, 0, 8, 8)], ["pit"]), Defects([(9, 9, 20, 20)], ["spot"])])
        Defects([pit 1.00, spot 1.00])
        """
        if len(tables) == 1:
            return tables[0]
        return cls(*(np.concatenate(column) for column in zip(*(table._columns() for table in tables), strict=True)))

    def replace(self, **columns: Any) -> Defects:
        """Return a table with the named columns changed. The other columns are shared, not copied.

        >>> Defects([(0, 0, 8, 8)], ["pit"]).replace(labels=["pinhole"])
        Defects([pinhole 1.00])
        """
        return Defects(**{name: getattr(self, name) for name in self.__slots__} | columns)

    def strongest_first(self) -> Defects:
        """Return the table by falling score. Rows of equal score keep their order.

        >>> Defects([(0, 0, 8, 8), (9, 9, 20, 20)], ["pit", "spot"], [0.6, 0.9]).strongest_first()
        Defects([spot 0.90, pit 0.60])
        """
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
    """Return the score, from 0 to 1, of a difference that is `strength` times its limit.

    >>> score_of(1), score_of(3)
    (0.5, 0.75)
    """
    return strength / (1 + strength)


def strength_of(score: float) -> float:
    """Return how many times its limit a difference with this score is: the inverse of `score_of`."""
    return score / max(1 - score, 1e-6)
