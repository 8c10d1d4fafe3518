"""The one place where a verdict is made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from flawline.core.defects import Defects
from flawline.core.inspection import Inspection, Part, Verdict
from flawline.core.settings import Settings


class Rules(Settings):
    """What rejects an image."""

    min_score: float = Field(0.5, ge=0, le=1)
    """A candidate with this score or more is a defect."""
    min_parts: int = Field(0, ge=0)
    """An image with fewer located parts is rejected."""

    @property
    def least_score(self) -> float:
        """The lowest score that can reject."""
        return self.min_score


def decide(candidates: Defects, parts: Sequence[Part], rules: Rules, faults: Sequence[str] = ()) -> Inspection:
    """Judge an image. `faults` say in words why it could not be inspected; any of them makes it an `error`.

    A part cut by the frame is `ng` if its visible side has a defect, and otherwise an `error`.
    """
    if not np.isfinite(candidates.scores).all():
        return decide(Defects(), parts, rules, [*faults, "the model's scores are not numbers"])
    candidates = candidates.strongest_first()
    defects = candidates[candidates.scores >= rules.min_score]
    score = float(candidates.scores[0]) if len(candidates) else 0.0
    rejections = [label if count == 1 else f"{label} x{count}" for label, count in Counter(defects.labels).items()]
    if len(parts) < rules.min_parts and not faults:
        rejections.append(f"{len(parts)} of {rules.min_parts} parts found" if parts else "no part found")
        score = 1.0
    cut = [f"the part at {part.x:.0f}, {part.y:.0f} is cut by the frame" for part in parts if not part.whole]

    def verdict(rejected: bool, incomplete: bool) -> Verdict:
        return "error" if faults else "ng" if rejected else "error" if incomplete else "ok"

    bad = set(defects.parts.tolist())
    judged = tuple(replace(part, verdict=verdict(index in bad, not part.whole)) for index, part in enumerate(parts))
    reasons = (*faults, *rejections, *cut)
    return Inspection(verdict(bool(rejections), bool(cut)), score, reasons, defects, candidates, judged, tuple(faults))


def not_inspected(fault: str) -> Inspection:
    """Return the `error` of an image that could not be looked at."""
    return decide(Defects(), (), Rules(), [fault])
