"""The plant's limits: which defects are tolerated, by class, zone, size and count."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from flawline.core.defects import SIZE_NAMES, WHOLE_PART_CLASSES, Defects
from flawline.core.settings import Settings
from flawline.core.types import Array

WHOLLY = 0.999
"""The share of a defect that counts as all of it, allowing for rounding."""
_MAX_DESCRIBED = 3
"""More defects of one class than this are counted, not each described."""
_UNITS = {"px": "px", "mm": "mm", "mm2": "mm²"}
_SIZE_WORDS = {"length": "long", "width": "wide", "area": "in area"}

MaxSize = Annotated[float | None, Field(ge=0)]


class Limit(Settings):
    """What is tolerated of a class in a zone; without a class or a zone, of every one.

    `min_score` replaces the model's threshold there, and `max_count` holds for each part. Only a limit that names it
    covers an unknown object, a misplaced part or a wrong size.
    """

    label: str | None = Field(None, alias="class")
    zone: str | None = None
    min_score: float | None = Field(None, ge=0, le=1)
    max_count: int | None = Field(None, ge=0)
    max_length_px: MaxSize = None
    max_width_px: MaxSize = None
    max_area_px: MaxSize = None
    max_length_mm: MaxSize = None
    max_width_mm: MaxSize = None
    max_area_mm2: MaxSize = None

    @property
    def sizes(self) -> dict[str, float]:
        """The largest tolerated sizes, by their names in `SIZE_NAMES`."""
        return {name: max_size for name in SIZE_NAMES if (max_size := getattr(self, f"max_{name}")) is not None}

    @property
    def tolerates(self) -> bool:
        """Whether it sets a size or a count, and not just a threshold."""
        return self.max_count is not None or bool(self.sizes)

    def shares(self, defects: Defects) -> Array:
        """Return how much of each defect this limit covers: 0 for another class, and else its share in the zone."""
        inside = [(zones or {}).get(self.zone, 0.0) if self.zone else 1.0 for zones in defects.zones]
        of_class = defects.labels == self.label if self.label else ~np.isin(defects.labels, WHOLE_PART_CLASSES)
        return np.array(inside) * of_class

    def counts(self, defects: Defects) -> Array:
        """Return what each defect adds to this limit's count: all of its marks if the limit touches it, and else 0."""
        return defects.counts * (self.shares(defects) > 0)


def apply_limits(defects: Defects, limits: Sequence[Limit]) -> tuple[Array, list[str]]:
    """Return which defects reject, as booleans, and why in words.

    A defect is tolerated only if some limit covers all of it, and it keeps every limit that touches it.

    >>> pits = Defects([(0, 0, 4, 4), (9, 9, 13, 13)], ["pit", "pit"])
    >>> apply_limits(pits, [Limit(max_count=2)])
    (array([False, False]), [])
    >>> apply_limits(pits, [Limit(max_count=1)])
    (array([ True,  True]), ['defect x2, over 1'])
    """
    covered = np.zeros(len(defects), bool)
    over_limit = np.zeros(len(defects), bool)
    reasons = []
    for limit in limits:
        if not limit.tolerates:
            continue
        shares = limit.shares(defects)
        touched = shares > 0
        covered |= shares >= WHOLLY
        where = f" in {limit.zone}" if limit.zone else ""
        for name, max_size in limit.sizes.items():
            # An unknown size is NaN, and so counts as too large.
            too_large = touched & ~(defects.sizes[:, SIZE_NAMES.index(name)] <= max_size)
            for index in np.flatnonzero(too_large & ~over_limit):
                size = _size_in_words(defects.sizes[index], name)
                reasons.append(f"{defects.labels[index]} {size}{where}, over {max_size:g}")
            over_limit |= too_large
        for part, count in _parts_over_count(defects, limit, touched):
            reasons.append(f"{limit.label or 'defect'} x{count}{where}, over {limit.max_count}")
            over_limit |= touched & (defects.parts == part)
    reasons += _describe(defects[~covered & ~over_limit])
    return ~covered | over_limit, reasons


def _parts_over_count(defects: Defects, limit: Limit, touched: Array) -> Iterator[tuple[int, int]]:
    """Yield the index of each part that has more marks than the limit allows, and their number."""
    if limit.max_count is None:
        return
    counts = limit.counts(defects)
    for part in dict.fromkeys(defects.parts[touched].tolist()):
        if (count := counts[defects.parts == part].sum()) > limit.max_count:
            yield part, count


def _describe(defects: Defects) -> Iterator[str]:
    """Yield the reasons for defects that no limit covers: each one's class and length, or a class's number."""
    for label, count in Counter(defects.labels).items():
        if count > _MAX_DESCRIBED:
            yield f"{label} x{count}"
            continue
        for sizes in defects.sizes[defects.labels == label]:
            known = [name for name in ("length_mm", "length_px") if np.isfinite(sizes[SIZE_NAMES.index(name)])]
            yield f"{label} {_size_in_words(sizes, known[0])}" if known else label


def _size_in_words(sizes: Array, name: str) -> str:
    size = sizes[SIZE_NAMES.index(name)]
    if not np.isfinite(size):
        return "of unknown size"
    kind, unit = name.split("_")
    decimals = 1 if unit == "px" else 2
    return f"{size:.{decimals}f} {_UNITS[unit]} {_SIZE_WORDS[kind]}"
