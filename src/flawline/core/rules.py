"""The rules that an image is judged by, and the score threshold that they give each candidate."""

import numpy as np
from pydantic import Field

from flawline.core.defects import Defects
from flawline.core.limits import WHOLLY, Limit
from flawline.core.settings import Settings
from flawline.core.types import Array


class Rules(Settings):
    """What rejects an image: a score threshold, the least and greatest number of parts, and the plant's limits."""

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
        lowest = np.full(len(candidates), np.inf)
        covered = np.zeros(len(candidates), bool)
        for limit in self.limits:
            if limit.min_score is not None:
                shares = limit.shares(candidates)
                lowest = np.where(shares > 0, np.minimum(lowest, limit.min_score), lowest)
                covered |= shares >= WHOLLY
        return np.where(covered, lowest, np.minimum(lowest, self.min_score))
