"""A recipe at work: several models' findings as one list, with zones and gauges."""

from collections.abc import Sequence
from copy import replace
from typing import override

import cv2
import numpy as np

from flawline.core.boxes import box_centres
from flawline.core.decide import decide
from flawline.core.defects import NO_PART, UNKNOWN_OBJECT, Defects
from flawline.core.inspection import Findings, Inspection, Part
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
from flawline.recipes.zones import NEAR_PART_PX, Zone, ZoneLayout

_NO_PIXELS = np.empty((0, 0), np.uint8)


class Recipe(BaseInspector):
    """Scores are on the scale of the first model, which is a detector if there is one."""

    def __init__(
        self, models: Sequence[Model], rules: Rules, scale: Scale | None, zones: Sequence[Zone], gauges: Sequence[Gauge]
    ) -> None:
        self.models, self.rules, self.scale, self.zones, self.gauges = models, rules, scale, zones, gauges
        self.classes = tuple(dict.fromkeys(name for model in models for name in model.classes))
        self.labels = tuple(dict.fromkeys(name for model in models for name in model.labels))
        self._locator = next((model for model in models if isinstance(model, GoldenModel)), None)
        self._region = _inspected_region(models)

    @override
    def find(self, image: Image, reference: Image | None = None) -> Findings:
        tables, parts, faults, heat = [], tuple[Part, ...](), tuple[str, ...](), None
        for model in self.models:
            seen = model.find(image, reference, self._on_own_scale(model))
            scores = np.interp(seen.candidates.scores, _knots(model), _knots(self.models[0]))
            tables.append(seen.candidates.replace(scores=scores))
            parts = seen.parts if model is self._locator else parts
            faults, heat = faults + seen.faults, heat if seen.heat is None else seen.heat
        if faults:
            return Findings(Defects.concatenate(tables), parts, tuple(dict.fromkeys(faults)), heat)
        layout = ZoneLayout(self.zones, image, parts, self._to_scene(parts))
        # Whether one model's defect may stand for another's depends on the sizes and zones of both.
        tables = [layout.applied_to(_on_parts(table, parts)) for table in tables]
        tables = [measured(image, table, self.rules.least_score, self.scale) for table in tables]
        faults = coverage_faults(layout, (image.shape[1], image.shape[0]), self._region)
        findings = Findings(combined(tables, self.rules), parts, faults, heat)
        if not (self.gauges and self._locator):
            return findings
        grey = self._locator.pyramid(self._locator.settings.grey_map.apply(image))[0]
        whole = [(index, part) for index, part in enumerate(parts) if part.whole]
        readings = (
            g.read(grey, part, index, self.scale)
            for index, part in whole
            for g in self.gauges
            if g.settings.variant == part.variant
        )
        return replace(findings, readings=tuple(readings))

    def rezoned(self, result: Inspection) -> Inspection | None:
        """Return a stored result as judged in this recipe's zones, or None if only its image can tell.

        The result must come from the same models. Candidates that earlier zones kept out of it stay out.
        """
        if result.faults or result.size is None:  # The fault may have been an earlier zone's.
            return None
        if self._locator is None and any(zone.edge_band_px for zone in self.zones):  # The edge is found in the pixels.
            return None
        parts = [_outlined(part, self._locator) for part in result.parts] if self._locator else []
        layout = ZoneLayout(self.zones, _NO_PIXELS, parts, self._to_scene(parts))
        faults = coverage_faults(layout, result.size, self._region)
        return decide(layout.applied_to(result.candidates), parts, self.rules, faults, result.readings)

    def _on_own_scale(self, model: Model) -> float:
        return float(np.interp(self.rules.least_score, _knots(self.models[0]), _knots(model)))

    def _to_scene(self, parts: Sequence[Part]) -> list[Array] | None:
        if self._locator is None:
            return None
        return [pose_matrix(part, np.array(self._locator.variants[part.variant].settings.taught_at)) for part in parts]


def _outlined(part: Part, locator: GoldenModel) -> Part:
    variant = locator.variants[part.variant]
    return replace(part, outline=variant.placed(variant.outline, part))


def _knots(model: Model) -> tuple[float, float, float]:
    return 0, min(max(model.rules.min_score, 1e-6), 1 - 1e-6), 1


def _inspected_region(models: Sequence[Model]) -> Array | None:
    """Return 1 on the pixels that some model looks at, or None unless each was taught a region of the frame."""
    regions = [model.contents().arrays.get("region") for model in models]
    marked = [region > 0 for region in regions if region is not None]
    if len(marked) < len(models) or len({region.shape for region in marked}) > 1:
        return None
    return np.any(marked, axis=0).astype(np.uint8)


def _on_parts(found: Defects, parts: Sequence[Part]) -> Defects:
    """Give each defect the part that it lies on. An unknown object lies on none, even if its shards surround one."""
    loose = (found.parts == NO_PART) & (found.labels != UNKNOWN_OBJECT)
    on_parts = found.parts.copy()
    on_parts[loose] = [_part_at(centre, parts) for centre in box_centres(found.boxes[loose])]
    return found.replace(parts=on_parts)


def _part_at(point: Array, parts: Sequence[Part]) -> int:
    depths = [cv2.pointPolygonTest(np.asarray(part.outline, np.float32), point.tolist(), True) for part in parts]
    return int(np.argmax(depths)) if depths and max(depths) > -NEAR_PART_PX else NO_PART
