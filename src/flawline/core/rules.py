"""What rejects an image: a threshold, the plant's limits on defects, and the number of parts."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flawline.core.defects import SIZE_NAMES, WHOLE_PART_CLASSES, Defects
from flawline.core.settings import Settings
from flawline.core.types import Array

WHOLLY = 0.999
Most = Annotated[float | None, Field(ge=0)]


class Limit(Settings):
    """What is tolerated of a class in a zone; without a class or a zone, of every one.

    Only a limit that names it covers an unknown object, a misplaced part or a wrong size.
    """

    label: str | None = Field(None, alias="class")
    zone: str | None = None
    min_score: float | None = Field(None, ge=0, le=1)
    max_count: int | None = Field(None, ge=0)
    max_length_px: Most = None
    max_width_px: Most = None
    max_area_px: Most = None
    max_length_mm: Most = None
    max_width_mm: Most = None
    max_area_mm2: Most = None

    @property
    def sizes(self) -> dict[str, float]:
        """The largest tolerated sizes, by their names in `SIZE_NAMES`."""
        return {name: most for name in SIZE_NAMES if (most := getattr(self, f"max_{name}")) is not None}

    @property
    def tolerates(self) -> bool:
        return self.max_count is not None or bool(self.sizes)

    def shares(self, defects: Defects) -> Array:
        """Return how much of each defect this limit covers: 0 for another class, and else its share in the zone."""
        inside = [(zones or {}).get(self.zone, 0.0) if self.zone else 1.0 for zones in defects.zones]
        of_class = defects.labels == self.label if self.label else ~np.isin(defects.labels, WHOLE_PART_CLASSES)
        return np.array(inside) * of_class

    def counts(self, defects: Defects) -> Array:
        """Return what each defect adds to this limit's count: all of its marks if the limit touches it, and else 0."""
        return defects.counts * (self.shares(defects) > 0)


class Rules(Settings):
    min_score: float = Field(0.5, ge=0, le=1)
    """A candidate with this score or more is a defect."""
    min_parts: int = Field(0, ge=0)
    max_parts: int | None = Field(None, ge=0)
    limits: tuple[Limit, ...] = ()

    @property
    def least_score(self) -> float:
        """The lowest score that can reject."""
        return min([self.min_score, *(limit.min_score for limit in self.limits if limit.min_score is not None)])

    def with_min_score(self, min_score: float) -> Rules:
        """Return the rules with one threshold in place of all."""
        limits = tuple(limit.model_copy(update={"min_score": None}) for limit in self.limits)
        return self.model_copy(update={"min_score": min_score, "limits": limits})

    def thresholds(self, candidates: Defects) -> Array:
        """Return each candidate's threshold: the lowest of its limits', and the model's if any of it is not covered."""
        lowest, covered = np.full(len(candidates), np.inf), np.zeros(len(candidates), bool)
        for limit in self.limits:
            if limit.min_score is not None:
                shares = limit.shares(candidates)
                lowest = np.where(shares > 0, np.minimum(lowest, limit.min_score), lowest)
                covered |= shares >= WHOLLY
        return np.where(covered, lowest, np.minimum(lowest, self.min_score))
