"""A recipe at work: several models' findings as one list, with zones and gauges."""

from collections.abc import Sequence
from copy import replace
from typing import override

import numpy as np

from flawline.core.decide import decide
from flawline.core.defects import NO_PART, Defects
from flawline.core.inspection import Findings, Inspection, Part, Reading
from flawline.core.rules import Rules
from flawline.core.types import Array, Image
from flawline.locate.locator import pose_matrix
from flawline.metrology.calibration import Scale
from flawline.metrology.gauges import Gauge
from flawline.metrology.sizes import measured
from flawline.models.base import BaseInspector, Model
from flawline.models.golden.model import GoldenModel
from flawline.recipes.combine import combined
from flawline.recipes.coverage import coverage_faults
from flawline.recipes.parts import assigned_to_parts, unseen_part_faults
from flawline.recipes.zones import Zone, ZoneLayout

_NO_PIXELS = np.empty((0, 0), np.uint8)
_KNOT_MARGIN = 1e-6
"""A threshold is kept this far from the scores 0 and 1, so that the map between two models' scores can be inverted."""


class Recipe(BaseInspector):
    """An inspector made of one or more models, with a plant's rules, zones and gauges.

    Scores are on the scale of the first model, which is a detector if there is one. The parts are those of the golden
    model, which zones and gauges follow. Without one they are those of the first model that gives any, and zones stay
    fixed in the frame.
    """

    def __init__(
        self, models: Sequence[Model], rules: Rules, scale: Scale | None, zones: Sequence[Zone], gauges: Sequence[Gauge]
    ) -> None:
        self.models = models
        self.rules = rules
        self.scale = scale
        self.zones = zones
        self.gauges = gauges
        self.classes = tuple(dict.fromkeys(name for model in models for name in model.classes))
        self.labels = tuple(dict.fromkeys(name for model in models for name in model.labels))
        self._locator = next((model for model in models if isinstance(model, GoldenModel)), None)
        self._region = _inspected_region(models)

    @override
    def find(self, image: Image, reference: Image | None = None) -> Findings:
        by_model = [self._findings_of(model, image, reference) for model in self.models]
        parts, tables = self._parts_and_candidates(by_model)
        heat = next((findings.heat for findings in reversed(by_model) if findings.heat is not None), None)
        if faults := self._faults(by_model, parts):
            return Findings(Defects.concatenate(tables), parts, faults, heat)
        layout = ZoneLayout(self.zones, image, parts, self._to_scene(parts))
        # Whether one model's defect may stand for another's depends on the sizes and zones of both.
        tables = [layout.applied_to(assigned_to_parts(table, parts)) for table in tables]
        tables = [measured(image, table, self.rules.least_score, self.scale) for table in tables]
        faults = coverage_faults(layout, (image.shape[1], image.shape[0]), self._region)
        return Findings(combined(tables, self.rules), parts, faults, heat, self._read_gauges(image, parts))

    def rezoned(self, result: Inspection) -> Inspection | None:
        """Return a stored result as judged in this recipe's zones, or None if only its image can tell.

        The result must come from the same models. Candidates that earlier zones kept out of it stay out.
        """
        if result.faults or result.size is None:  # The fault may have been an earlier zone's.
            return None
        parts = result.parts
        if self._locator:
            parts = tuple(_outlined(part, self._locator) for part in parts)
        elif any(zone.edge_band_px or (zone.ignore and parts) for zone in self.zones):
            return None  # These need an outline, which a record does not hold.
        layout = ZoneLayout(self.zones, _NO_PIXELS, parts, self._to_scene(parts))
        faults = coverage_faults(layout, result.size, self._region)
        return decide(layout.applied_to(result.candidates), parts, self.rules, faults, result.readings)

    def _findings_of(self, model: Model, image: Image, reference: Image | None) -> Findings:
        """Run one model, and put its scores on the recipe's scale."""
        recipe_knots = _score_knots(self.models[0])
        model_knots = _score_knots(model)
        findings = model.find(image, reference, float(np.interp(self.rules.least_score, recipe_knots, model_knots)))
        scores = np.interp(findings.candidates.scores, model_knots, recipe_knots)
        return replace(findings, candidates=findings.candidates.replace(scores=scores))

    def _parts_and_candidates(self, by_model: Sequence[Findings]) -> tuple[tuple[Part, ...], list[Defects]]:
        """Return the recipe's parts, and each model's candidates without their ties to any other parts."""
        if self._locator:
            locating = by_model[self.models.index(self._locator)]
        else:
            locating = next((findings for findings in by_model if findings.parts), by_model[0])
        tables = [
            findings.candidates
            if findings is locating
            else findings.candidates.replace(parts=np.full(len(findings.candidates), NO_PART))
            for findings in by_model
        ]
        return locating.parts, tables

    def _faults(self, by_model: Sequence[Findings], parts: Sequence[Part]) -> tuple[str, ...]:
        faults: list[str] = []
        for model, findings in zip(self.models, by_model, strict=True):
            faults += findings.faults or unseen_part_faults(findings.parts, model.rules.min_parts, parts)
        return tuple(dict.fromkeys(faults))

    def _read_gauges(self, image: Image, parts: Sequence[Part]) -> tuple[Reading, ...]:
        if not (self.gauges and self._locator):
            return ()
        grey = self._locator.pyramid(self._locator.settings.grey_map.apply(image))[0]
        return tuple(
            gauge.read(grey, part, index, self.scale)
            for index, part in enumerate(parts)
            for gauge in self.gauges
            if part.whole and gauge.settings.variant == part.variant
        )

    def _to_scene(self, parts: Sequence[Part]) -> list[Array] | None:
        """Return the 2x3 matrix from the taught image to each part, or None if zones are fixed in the frame."""
        if self._locator is None:
            return None
        return [pose_matrix(part, np.array(self._locator.variants[part.variant].settings.taught_at)) for part in parts]


def _outlined(part: Part, locator: GoldenModel) -> Part:
    variant = locator.variants[part.variant]
    return replace(part, outline=variant.placed(variant.outline, part))


def _score_knots(model: Model) -> tuple[float, float, float]:
    """Return the scores that mean the same for every model: none, its threshold, and the highest."""
    return 0, min(max(model.rules.min_score, _KNOT_MARGIN), 1 - _KNOT_MARGIN), 1


def _inspected_region(models: Sequence[Model]) -> Array | None:
    """Return 1 on the pixels that some model looks at, or None unless each was taught a region fixed in the frame."""
    regions = [model.contents().arrays.get("region") for model in models]
    marked = [region > 0 for region in regions if region is not None]
    if len(marked) < len(models) or len({region.shape for region in marked}) > 1:
        return None
    return np.any(marked, axis=0).astype(np.uint8)
