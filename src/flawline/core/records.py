"""A whole result as JSON, near misses included, so that it can be stored and judged again."""

from collections.abc import Mapping
from copy import replace
from dataclasses import asdict
from typing import Any

import numpy as np

from flawline.core.decide import decide
from flawline.core.defects import SIZE_NAMES, Defects
from flawline.core.inspection import Inspection, Part, Reading
from flawline.core.rules import Rules


def to_record(result: Inspection) -> dict[str, Any]:
    """Return all that the verdict was made from. Masks, outlines and the heat map are left out."""
    found = result.candidates
    return {
        "image": result.image,
        "ms": round(result.ms, 2),
        "size": result.size,
        "faults": result.faults,
        "boxes": found.boxes.round(2).tolist(),
        "labels": found.labels.tolist(),
        "scores": found.scores.tolist(),
        "on_parts": found.parts.tolist(),
        "sizes": np.where(np.isfinite(found.sizes), found.sizes.astype(object), None).tolist(),  # type: ignore[call-overload]
        "zones": found.zones.tolist(),
        "counts": found.counts.tolist(),
        "parts": [
            {name: getattr(part, name) for name in ("x", "y", "angle", "score", "scale", "whole", "variant")}
            for part in result.parts
        ],
        "readings": [asdict(reading) for reading in result.readings],
    }


def from_record(record: Mapping[str, Any], rules: Rules) -> Inspection:
    """Return a record's result under these rules. In a record without counts, each defect counts as one."""
    sizes = np.array(record["sizes"], float).reshape(-1, len(SIZE_NAMES))
    found = Defects(
        record["boxes"],
        record["labels"],
        record["scores"],
        parts=record["on_parts"],
        sizes=sizes,
        zones=record["zones"],
        counts=record.get("counts"),
    )
    parts = [Part(**part) for part in record["parts"]]
    readings = [Reading(**reading) for reading in record["readings"]]
    result = decide(found, parts, rules, record["faults"], readings)
    size = tuple(record["size"]) if record["size"] else None
    return replace(result, image=record["image"], ms=record["ms"], size=size)
