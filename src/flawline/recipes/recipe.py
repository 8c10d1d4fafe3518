"""A recipe at work: several models' findings as one list, with zones and gauges."""

from collections.abc import Sequence
from copy import replace
from typing import override

import cv2
import numpy as np

from flawline.core.boxes import box_areas, box_centres, box_iou, intersections
from flawline.core.defects import NO_PART, Defects
from flawline.core.inspection import Findings, Part
from flawline.core.rules import Rules
from flawline.core.types import Array, Image
from flawline.golden.gauges import Gauge
from flawline.golden.model import GoldenModel
from flawline.imaging.inspector import Judge, Model
from flawline.imaging.scale import Scale
from flawline.locate.locator import pose_matrix
from flawline.recipes.zones import Zone, with_zones

_SAME_IOU = 0.3
_NEAR_PART = 10
"""A burr's box may lie this many pixels outside its part."""


class Recipe(Judge):
    """Scores are on the scale of the first model, which is a detector if there is one."""

    def __init__(
        self, models: Sequence[Model], rules: Rules, scale: Scale | None, zones: Sequence[Zone], gauges: Sequence[Gauge]
    ) -> None:
        self.models, self.rules, self.scale, self.zones, self.gauges = models, rules, scale, zones, gauges
        self.classes = tuple(dict.fromkeys(name for model in models for name in model.classes))
        self.labels = tuple(dict.fromkeys(name for model in models for name in model.labels))
        self._locator = next((model for model in models if isinstance(model, GoldenModel)), None)

    @override
    def find(self, image: Image, reference: Image | None = None) -> Findings:
        found, parts, faults, heat = Defects(), tuple[Part, ...](), tuple[str, ...](), None
        for model in self.models:
            own = model.find(image, reference, self._on_own_scale(model))
            scores = np.interp(own.candidates.scores, _knots(model), _knots(self.models[0]))
            found = _combined(found, own.candidates.replace(scores=scores), self.rules)
            parts = own.parts if model is self._locator else parts
            faults, heat = faults + own.faults, heat if own.heat is None else own.heat
        if faults:
            return Findings(found, parts, tuple(dict.fromkeys(faults)), heat)
        found = found.replace(
            parts=[
                _part_at(centre, parts) if on == NO_PART else on
                for centre, on in zip(box_centres(found.boxes), found.parts, strict=True)
            ]
        )
        if self.zones:
            found = with_zones(found, self.zones, image, parts, self._to_scene(parts))
        findings = Findings(found, parts, heat=heat)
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

    def _on_own_scale(self, model: Model) -> float:
        return float(np.interp(self.rules.least_score, _knots(self.models[0]), _knots(model)))

    def _to_scene(self, parts: Sequence[Part]) -> list[Array] | None:
        if self._locator is None:
            return None
        return [pose_matrix(part, np.array(self._locator.variants[part.variant].settings.taught_at)) for part in parts]


def _knots(model: Model) -> tuple[float, float, float]:
    return 0, min(max(model.rules.min_score, 1e-6), 1 - 1e-6), 1


def _combined(named: Defects, others: Defects, rules: Rules) -> Defects:
    """Return both lists, less what the later model saw of a defect that an earlier one has named.

    Only a box that lies mostly inside the named one, or matches it, gives way: a tolerated pinhole must not
    swallow a crack that runs through it.
    """
    sure = np.flatnonzero(named.scores >= np.maximum(rules.thresholds(named), rules.min_score))
    inside = intersections(others.boxes, named.boxes[sure] + (-2, -2, 2, 2)) > 0.7 * box_areas(others.boxes)[:, None]
    same = inside | (box_iou(others.boxes, named.boxes[sure]) > _SAME_IOU)
    scores = named.scores.copy()
    scores[sure] = np.maximum(scores[sure], (same * others.scores[:, None]).max(0, initial=0))
    return Defects.concatenate([named.replace(scores=scores), others[same.sum(1) == 0]])


def _part_at(point: Array, parts: Sequence[Part]) -> int:
    depths = [cv2.pointPolygonTest(np.asarray(part.outline, np.float32), point.tolist(), True) for part in parts]
    return int(np.argmax(depths)) if depths and max(depths) > -_NEAR_PART else NO_PART
