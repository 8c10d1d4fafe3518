"""The one place where a verdict is made."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from flawline.core.defects import Defects
from flawline.core.inspection import Inspection, Part, Reading, Verdict
from flawline.core.limits import apply_limits
from flawline.core.part_checks import cut_parts, wrong_part_count
from flawline.core.rules import Rules
from flawline.core.types import Array


def decide(
    candidates: Defects,
    parts: Sequence[Part],
    rules: Rules,
    faults: Sequence[str] = (),
    readings: Sequence[Reading] = (),
) -> Inspection:
    """Judge an image, and each of its `parts`, by the `candidates` that were found and the gauges' `readings`.

    `faults` say in words why it could not be inspected; any of them makes it an `error`. A part cut by the frame is
    `ng` if its visible side has a defect, and otherwise an `error`.

    >>> near_miss = Defects([(0, 0, 8, 8)], ["pit"], [0.4])
    >>> decide(near_miss, (), Rules()).verdict, decide(near_miss, (), Rules(min_score=0.3)).verdict
    ('ok', 'ng')
    """
    if not np.isfinite(candidates.scores).all():
        return decide(Defects(), parts, rules, [*faults, "the model's scores are not numbers"])
    candidates = candidates.strongest_first()
    score = float(candidates.scores[0]) if len(candidates) else 0.0
    found = candidates[candidates.scores >= rules.thresholds(candidates)]
    rejects, rejections = apply_limits(found, rules.limits)

    failed_readings = [reading for reading in readings if not reading.ok]
    rejections += map(str, failed_readings)
    if not faults and (miscount := wrong_part_count(len(parts), rules)):
        rejections.append(miscount)
        score = 1.0
    cut = cut_parts(parts)

    rejected_parts = {*found.parts[rejects].tolist(), *(reading.part for reading in failed_readings)}
    judged_parts = tuple(
        replace(part, verdict=_verdict(faults, rejected=index in rejected_parts, whole=part.whole))
        for index, part in enumerate(parts)
    )
    return Inspection(
        verdict=_verdict(faults, rejected=bool(rejects.any() or rejections), whole=not cut),
        score=score,
        reasons=(*faults, *rejections, *cut),
        defects=found[rejects],
        tolerated=found[~rejects],
        candidates=candidates,
        parts=judged_parts,
        readings=tuple(readings),
        faults=tuple(faults),
    )


def _verdict(faults: Sequence[str], *, rejected: bool, whole: bool) -> Verdict:
    if faults:
        return "error"
    if rejected:
        return "ng"
    return "ok" if whole else "error"


def rejecting(candidates: Defects, rules: Rules) -> Array:
    """Return which of the candidates reach their threshold and are not tolerated, as booleans."""
    rejects = candidates.scores >= rules.thresholds(candidates)
    rejects[np.flatnonzero(rejects)] = apply_limits(candidates[rejects], rules.limits)[0]
    return rejects


def not_inspected(fault: str, image: str | None = None) -> Inspection:
    """Return the `error` of an image that could not be looked at. `fault` says why, and `image` is its path."""
    return replace(decide(Defects(), (), Rules(), [fault]), image=image)
