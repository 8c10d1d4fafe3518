"""The appearance model: its settings, and one inspection from pixels to findings."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from flawline.appearance.features import STRIDES, patches_of, working_size
from flawline.appearance.memory import Memory
from flawline.core.defects import Defects, score_of, strength_of
from flawline.core.inspection import Findings
from flawline.core.types import Array, Image
from flawline.imaging.frames import FrameLimits, frame_stats
from flawline.imaging.inspector import Model, ModelSettings
from flawline.imaging.regions import regions_above
from flawline.modelfile.archive import ModelFile
from flawline.modelfile.runtime import open_graph

ANOMALY = "anomaly"
_NEAR_MISS = 0.85


class AppearanceSettings(ModelSettings):
    zoom: float = Field(1.0, gt=0, le=4)
    frame: FrameLimits
    limits: tuple[PositiveFloat, ...] = Field(min_length=len(STRIDES), max_length=len(STRIDES))
    """For each level, the distance beyond which a patch is a defect."""


class AppearanceModel(Model):
    """`region` is the boolean pixels to inspect, in frames of just that size; None is all of any frame."""

    KIND = "appearance"
    labels = (ANOMALY,)
    settings: AppearanceSettings

    def __init__(
        self,
        settings: AppearanceSettings,
        graph: bytes,
        memories: Sequence[Memory],
        region: Array | None,
        provenance: dict[str, Any],
        threads: int | None = None,
    ) -> None:
        super().__init__(settings, provenance)
        self.graph, self.memories, self.region = graph, memories, region
        self.run = open_graph(graph, threads)

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> "AppearanceModel":
        names = ("centre", "axes", "patches")
        memories = [
            Memory(*(file.arrays[f"{name}{level}"].astype(np.float32) for name in names))
            for level in range(len(STRIDES))
        ]
        settings = AppearanceSettings.model_validate(file.settings)
        model = cls(settings, file.graphs["backbone"], memories, file.arrays.get("region"), file.provenance, threads)
        # A trial shows now, and not on the line, whether the members fit each other.
        model.strength(settings.grey_map.apply(np.zeros((64, 64), np.uint8)), 1)
        return model

    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        arrays = {
            f"{name}{level}": array
            for level, memory in enumerate(self.memories)
            for name, array in vars(memory).items()
        }
        return {"backbone": self.graph}, arrays | ({} if self.region is None else {"region": self.region})

    def strength(self, working: Image, exposure: float) -> Array:
        """Return a map of the image, a cell for each of the finest patches, of how many times its limit each place is."""
        width, height = working_size((working.shape[1], working.shape[0]), self.settings.zoom)
        maps = [np.zeros((height // stride, width // stride), np.float32) for stride in STRIDES]
        for level, cells, features in patches_of(self.run, working, exposure, self.settings.zoom):
            memory = self.memories[level]
            distances = memory.distances(memory.project(features.reshape(-1, features.shape[2])))
            maps[level][cells] = distances.reshape(features.shape[:2]) / self.settings.limits[level]
        strongest = maps[0]
        for own in maps[1:]:
            # Smooth enlarging places a coarse patch's defect better, but must not lower its peak.
            smooth = cv2.resize(own * watched(self.region, own), strongest.shape[::-1], interpolation=cv2.INTER_LINEAR)
            step = len(strongest) // len(own)
            smooth[step // 2 :: step, step // 2 :: step] = own * watched(self.region, own)
            strongest = np.maximum(strongest * watched(self.region, strongest), smooth)
        return strongest

    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        height, width = image.shape[:2]
        if self.region is not None and self.region.shape != (height, width):
            marked = "x".join(map(str, self.region.shape[::-1]))
            return Findings(
                faults=(f"the image is {width}x{height}, but the region to inspect was marked in one of {marked}",)
            )
        working = self.settings.grey_map.apply(image)
        frame = frame_stats(working)
        if faults := self.settings.frame.faults(frame):
            return Findings(faults=tuple(faults))
        strength = self.strength(working, frame.exposure)
        if not np.isfinite(strength).all():
            return Findings(faults=("the model's scores are not numbers",))
        least = strength_of(self.rules.min_score if least_score is None else least_score)
        stretch = np.array((width / strength.shape[1], height / strength.shape[0]) * 2)
        # Near misses are sought apart, so that they do not run two defects together.
        found = [
            *regions_above(strength, least),
            *(own for own in regions_above(strength, min(_NEAR_MISS * least, strength.max())) if own.peak < least),
        ]
        boxes = [
            np.array((own.x, own.y, own.x + own.pixels.shape[1], own.y + own.pixels.shape[0])) * stretch
            for own in found
        ]
        candidates = Defects(boxes, [ANOMALY] * len(found), [score_of(own.peak) for own in found])
        return Findings(candidates, heat=(255 * strength / (1 + strength)).astype(np.uint8))


def watched(region: Array | None, cells: Array) -> Array | bool:
    """Return which cells of a map lie mostly in the region; of a region smaller than a cell, the one that holds most."""
    if region is None:
        return True
    shares = cv2.resize(region.astype(np.uint8) * 255, cells.shape[1::-1], interpolation=cv2.INTER_AREA)
    return shares >= min(64, shares.max())
