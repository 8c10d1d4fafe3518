"""The one place where a verdict is made."""

from collections import Counter
from collections.abc import Sequence
from copy import replace

import numpy as np

from flawline.core.defects import SIZE_NAMES, Defects
from flawline.core.inspection import Inspection, Part, Reading, Verdict
from flawline.core.rules import WHOLLY, Limit, Rules
from flawline.core.types import Array

_UNITS = {"px": "px", "mm": "mm", "mm2": "mm²"}
_WORDS = {"length": "long", "width": "wide", "area": "in area"}
_NAMED_ALONE = 3
"""More defects of one class than this are counted, not each described."""


def decide(
    candidates: Defects,
    parts: Sequence[Part],
    rules: Rules,
    faults: Sequence[str] = (),
    readings: Sequence[Reading] = (),
) -> Inspection:
    """Judge an image. `faults` say in words why it could not be inspected; any of them makes it an `error`.

    A part cut by the frame is `ng` if its visible side has a defect, and otherwise an `error`.
    """
    if not np.isfinite(candidates.scores).all():
        return decide(Defects(), parts, rules, [*faults, "the model's scores are not numbers"])
    candidates = candidates.strongest_first()
    found = candidates[candidates.scores >= rules.thresholds(candidates)]
    rejects, rejections = _judge(found, rules.limits)
    score = float(candidates.scores[0]) if len(candidates) else 0.0
    failed = [reading for reading in readings if not reading.ok]
    rejections += map(str, failed)
    if not faults and (miscount := _miscount(len(parts), rules)):
        rejections.append(miscount)
        score = 1.0
    cut = [f"the part at {part.x:.0f}, {part.y:.0f} is cut by the frame" for part in parts if not part.whole]

    def verdict(rejected: bool, incomplete: bool) -> Verdict:
        return "error" if faults else "ng" if rejected else "error" if incomplete else "ok"

    bad = {*found.parts[rejects].tolist(), *(reading.part for reading in failed)}
    return Inspection(
        verdict=verdict(bool(rejections), bool(cut)),
        score=score,
        reasons=(*faults, *rejections, *cut),
        defects=found[rejects],
        tolerated=found[~rejects],
        candidates=candidates,
        parts=tuple(replace(part, verdict=verdict(n in bad, not part.whole)) for n, part in enumerate(parts)),
        readings=tuple(readings),
        faults=tuple(faults),
    )


def rejecting(candidates: Defects, rules: Rules) -> Array:
    """Return which of the candidates reach their threshold and are not tolerated."""
    rejects = candidates.scores >= rules.thresholds(candidates)
    rejects[np.flatnonzero(rejects)] = _judge(candidates[rejects], rules.limits)[0]
    return rejects


def not_inspected(fault: str, image: str | None = None) -> Inspection:
    """Return the `error` of an image that could not be looked at."""
    return replace(decide(Defects(), (), Rules(), [fault]), image=image)


def _miscount(count: int, rules: Rules) -> str | None:
    if count < rules.min_parts:
        return f"{count} of {rules.min_parts} parts found" if count else "no part found"
    if rules.max_parts is not None and count > rules.max_parts:
        return f"{count} parts found, {rules.max_parts} expected"
    return None


def _size_in_words(sizes: Array, name: str) -> str:
    kind, unit = name.split("_")
    size = sizes[SIZE_NAMES.index(name)]
    return (
        f"{size:.{1 if unit == 'px' else 2}f} {_UNITS[unit]} {_WORDS[kind]}" if np.isfinite(size) else "of unknown size"
    )


def _judge(defects: Defects, limits: Sequence[Limit]) -> tuple[Array, list[str]]:
    """Return which defects reject, and why. One is tolerated only if limits cover all of it and it keeps them all."""
    covered, broken, reasons = np.zeros(len(defects), bool), np.zeros(len(defects), bool), []
    for limit in (limit for limit in limits if limit.tolerates):
        shares, where = limit.shares(defects), f" in {limit.zone}" if limit.zone else ""
        covered |= shares >= WHOLLY
        for name, most in limit.sizes.items():
            over = (shares > 0) & ~(defects.sizes[:, SIZE_NAMES.index(name)] <= most)
            for index in np.flatnonzero(over & ~broken):
                reasons.append(
                    f"{defects.labels[index]} {_size_in_words(defects.sizes[index], name)}{where}, over {most:g}"
                )
            broken |= over
        counts = limit.counts(defects)
        for part in dict.fromkeys(defects.parts[shares > 0].tolist()):
            count = counts[defects.parts == part].sum()
            if limit.max_count is not None and count > limit.max_count:
                reasons.append(f"{limit.label or 'defect'} x{count}{where}, over {limit.max_count}")
                broken |= (shares > 0) & (defects.parts == part)
    unruled = defects[~covered & ~broken]
    for label, count in Counter(unruled.labels).items():
        if count > _NAMED_ALONE:
            reasons.append(f"{label} x{count}")
            continue
        for sizes in unruled.sizes[unruled.labels == label]:
            known = [name for name in ("length_mm", "length_px") if np.isfinite(sizes[SIZE_NAMES.index(name)])]
            reasons.append(f"{label} {_size_in_words(sizes, known[0])}" if known else label)
    return ~covered | broken, reasons
