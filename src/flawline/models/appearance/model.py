"""The appearance model: its settings, and one inspection from pixels to findings."""

from typing import Any, Self, override

import cv2
import numpy as np
from pydantic import Field

from flawline.core.boxes import clip_boxes
from flawline.core.defects import Defects, score_of, strength_of
from flawline.core.inspection import Findings
from flawline.core.types import Array, Boxes, Image
from flawline.imaging.frames import FrameLimits, frame_stats
from flawline.imaging.regions import regions_above
from flawline.modelfile.archive import ModelFile
from flawline.modelfile.runtime import open_graph
from flawline.models.appearance.evidence import Knowledge, Limits, strength_map
from flawline.models.appearance.features import FeatureExtractor
from flawline.models.appearance.memory import Memory
from flawline.models.base import Model, ModelSettings, known_bad_in

ANOMALY = "anomaly"
_MEMORIES = "coarse", "whole", "excused"
_NEAR_MISS = 0.75
"""A defect is followed down to this share of the limit, or a fading crack would be measured by its darkest piece."""
_CORE = 0.6
"""A patch sees well beyond its own cell, so a defect's box holds only the cells that reach this share of its peak."""
_APART = 7


class AppearanceSettings(ModelSettings):
    zoom: float = Field(1.0, gt=0, le=4)
    frame: FrameLimits
    limits: Limits


class AppearanceModel(Model):
    KIND = "appearance"
    labels = (ANOMALY,)
    settings: AppearanceSettings

    def __init__(self, settings: AppearanceSettings, knowledge: Knowledge, provenance: dict[str, Any]) -> None:
        super().__init__(settings, provenance)
        self.knowledge, self.eyes = knowledge, knowledge.eyes

    @classmethod
    @override
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        memories = [
            Memory(*(file.arrays[f"{memory}.{name}"].astype(np.float32) for name in ("centre", "axes", "patches")))
            for memory in _MEMORIES
        ]
        settings, region = AppearanceSettings.model_validate(file.settings), file.arrays.get("region")
        eyes = FeatureExtractor(file.graphs, settings.zoom, settings.grey_map.exposure, region, threads)
        model = cls(
            settings, Knowledge(eyes, open_graph(file.graphs["critic"], eyes.threads), *memories), file.provenance
        )
        model.known_bad = known_bad_in(file)
        # A trial shows now, and not on the line, whether the members fit each other.
        model.strength(settings.grey_map.apply(np.zeros((64, 64) if region is None else region.shape, np.uint8)), 1)
        if len(model.knowledge.excused.patches):
            model.knowledge.is_excused(model.knowledge.excused.centre[None])
        return model

    @override
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        arrays = {
            f"{memory}.{name}": array
            for memory in _MEMORIES
            for name, array in vars(getattr(self.knowledge, memory)).items()
        }
        return self.eyes.graphs, arrays | ({} if self.eyes.region is None else {"region": self.eyes.region})

    def strength(self, working: Image, exposure: float) -> Array:
        limits = self.settings.limits
        return strength_map(self.knowledge.maps(working, exposure, limits.usual), limits)

    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        if (region := self.eyes.region) is not None and region.shape != image.shape[:2]:
            sizes = ("x".join(map(str, own.shape[1::-1])) for own in (image, region))
            return Findings(
                faults=("the image is {}, but the region to inspect was marked in one of {}".format(*sizes),)
            )
        working = self.settings.grey_map.apply(image)
        frame = frame_stats(working)
        if faults := self.settings.frame.faults(frame):
            return Findings(faults=tuple(faults))
        strength = self.strength(working, frame.exposure)
        if not np.isfinite(strength).all():
            return Findings(faults=("the model's scores are not numbers",))
        least = strength_of(self.rules.min_score if least_score is None else least_score)
        rows, columns = self.eyes.window(image)
        cell = np.array([columns.stop - columns.start, rows.stop - rows.start]) / strength.shape[::-1]
        cells, peaks = worst_places(strength, least)
        boxes = cells * np.tile(cell, 2) + (columns.start, rows.start) * 2
        before, after = np.round(
            [(rows.start, columns.start), np.subtract(image.shape[:2], (rows.stop, columns.stop))] / cell[::-1]
        ).astype(int)
        heat = np.pad((255 * strength / (1 + strength)).astype(np.uint8), np.transpose([before, after]))
        unseen = self.settings.grey_map.colour_faults(image, None if region is None else lambda: region)
        return Findings(Defects(boxes, [ANOMALY] * len(boxes), list(map(score_of, peaks))), faults=unseen, heat=heat)


def worst_places(strength: Array, least: float) -> tuple[Boxes, list[float]]:
    """Return the box, in cells, and the peak of each defect in a map; if it has none, those of its worst place."""
    boxes, peaks = [], []
    for x, y, pixels, peak in regions_above(strength, min(_NEAR_MISS * least, strength.max())):
        own = np.where(pixels, strength[y : y + len(pixels), x : x + pixels.shape[1]], -1)
        # Many defects raise all the surface between them, and are still many.
        for piece in regions_above(own, level := min(_CORE * peak, 2 * least), _APART):
            core = piece.pixels & (own[piece.y :, piece.x :][: len(piece.pixels), : piece.pixels.shape[1]] >= level)
            left, top, width, height = cv2.boundingRect(core.astype(np.uint8))
            boxes.append(np.add((-0.5, -0.5, width + 0.5, height + 0.5), (x + piece.x + left, y + piece.y + top) * 2))
            peaks.append(piece.peak)
    return clip_boxes(np.array(boxes), *strength.shape[::-1]), peaks
