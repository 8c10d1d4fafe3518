"""Trying a draft of a recipe on stored results."""

import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from flawline.core.defects import Defects, score_of, strength_of
from flawline.core.errors import FlawlineError
from flawline.core.records import from_record
from flawline.core.rules import Rules
from flawline.recipes.read import RecipeSettings
from flawline.recipes.recipe import Recipe
from flawline.recipes.zones import Zone
from flawline.station.library import LoadedRecipe
from flawline.station.line import Line

_INSPECTING_SECONDS = 20.0
"""A trial inspects stored images for at most this long, since it shares the processor with the line."""
_NEAR_MISS_STRENGTH = 0.75
"""Every kind of model reports the near misses that reach this share of both its own limit and the threshold."""


@dataclass
class Trial:
    """What a draft would have made of stored results. The lists hold their ids, latest first."""

    results: int = 0
    """How many were judged again. Those in `not_judged` are in no count."""
    would_pass: list[int] = field(default_factory=list)
    would_fail: list[int] = field(default_factory=list)
    not_judged: list[int] = field(default_factory=list)
    known_escapes: int = 0
    known_false_rejects: int = 0

    def count(self, row: sqlite3.Row, passes: bool | None) -> None:
        """Take in a stored result, and whether the draft passes it; None if that cannot be told."""
        if passes is None:
            self.not_judged.append(row["id"])
            return
        self.results += 1
        if passes != (row["verdict"] == "ok"):
            (self.would_pass if passes else self.would_fail).append(row["id"])
        if row["correction"]:
            is_good = json.loads(row["correction"])["verdict"] == "ok"
            self.known_escapes += passes and not is_good
            self.known_false_rejects += is_good and not passes


def try_draft(line: Line, draft: LoadedRecipe) -> Trial:
    """Judge the recent results of a draft's recipe again: from their records, or else from their images.

    `draft` comes from `RecipeLibrary.edited`. Nothing is stored, and nothing is put in force.
    """
    assert isinstance(draft.inspector, Recipe), "a draft is always a recipe file"
    trial = Trial()
    deadline = time.monotonic() + _INSPECTING_SECONDS
    drafted = RecipeSettings.model_validate(draft.document)
    settings_of = cache(line.library.settings_of)
    for row in line.records.recent(draft.number):
        same_models = row["model_hash"] == draft.provenance["model_hash"]
        earlier = settings_of(row["recipe_hash"], row["model_hash"]) if same_models else None
        passes = _passes_by_record(json.loads(row["record"]), earlier, drafted, draft.inspector)
        if passes is None and time.monotonic() < deadline:
            passes = _passes_by_image(line, row["id"], draft.inspector)
        trial.count(row, passes)
    return trial


def _passes_by_image(line: Line, result_id: int, draft: Recipe) -> bool | None:
    try:
        image = line.images.read(result_id)
    except FlawlineError:
        return None
    return draft.inspect(image).verdict == "ok"


def _passes_by_record(
    record: Mapping[str, Any], earlier: RecipeSettings | None, drafted: RecipeSettings, draft: Recipe
) -> bool | None:
    """Return None if the record, made under the `earlier` settings, lacks something on which the verdict depends."""
    result = from_record(record, draft.rules)
    if result.size is None:  # It was never looked at.
        return False
    if earlier is None or (earlier.scale, earlier.gauge) != (drafted.scale, drafted.gauge):
        return None
    min_score = draft.models[0].rules.min_score if earlier.min_score is None else earlier.min_score
    threshold = Rules(min_score=min_score, limits=earlier.limit).least_score
    if len(draft.models) > 1 and (result.candidates.scores >= min(threshold, draft.rules.least_score)).any():
        return None  # Which of two models' defects stands for the other depends on the rules.
    if earlier.zone != drafted.zone:
        if (rezoned := draft.rezoned(result)) is None:
            return None
        result = rezoned
    found = result.candidates[result.candidates.scores >= draft.rules.thresholds(result.candidates)]
    unmeasured = found[np.isnan(found.sizes[:, 0])]
    if any(limit.tolerates and limit.shares(unmeasured).any() for limit in draft.rules.limits):
        return None
    if result.verdict != "ok":  # Whatever else the record lacks could not make it pass.
        return False
    counts_matter = any(limit.max_count is not None and limit.shares(found).any() for limit in draft.rules.limits)
    lacks_counts = counts_matter and "counts" not in record
    lacks_near_misses = draft.rules.least_score < _complete_from(result.candidates, threshold, len(draft.models))
    if lacks_counts or lacks_near_misses or _hid_more(earlier.zone, drafted.zone):
        return None
    return True


def _hid_more(earlier: Sequence[Zone], drafted: Sequence[Zone]) -> bool:
    """Say whether the earlier zones may have kept a candidate out of the record that the drafted ones let count."""

    def ignoring(zones: Sequence[Zone], side: str) -> set[Zone]:
        return {zone.model_copy(update={"name": ""}) for zone in zones if zone.ignore == side}

    if not ignoring(earlier, "inside") <= ignoring(drafted, "inside"):
        return True
    watched = ignoring(earlier, "outside")
    return bool(watched) and watched != ignoring(drafted, "outside")


def _complete_from(candidates: Defects, threshold: float, model_count: int) -> float:
    """Return the score from which a record that was made at a threshold holds every candidate."""
    if model_count > 1:  # Each model's near misses end at another score.
        return threshold
    kept = score_of(_NEAR_MISS_STRENGTH * max(1, strength_of(threshold)))
    strongest = float(candidates.scores.max()) if len(candidates) else 1.0
    return min(threshold, kept, strongest)
