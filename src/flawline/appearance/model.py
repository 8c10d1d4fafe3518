"""The appearance model: its settings, and one inspection from pixels to findings."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from flawline.appearance.features import LEVELS, Eyes
from flawline.appearance.memory import Memory
from flawline.core.defects import Defects, score_of, strength_of
from flawline.core.inspection import Findings
from flawline.core.types import Array, Image
from flawline.imaging.frames import FrameLimits, frame_stats
from flawline.imaging.inspector import Model, ModelSettings
from flawline.imaging.regions import regions_above
from flawline.modelfile.archive import ModelFile

ANOMALY = "anomaly"
_NEAR_MISS = 0.85
_CORE = 0.7
"""A patch sees well beyond its own cell, so a defect's box holds only the cells that reach this share of its peak."""


class AppearanceSettings(ModelSettings):
    zoom: float = Field(1.0, gt=0, le=4)
    frame: FrameLimits
    limits: tuple[PositiveFloat, ...] = Field(min_length=LEVELS, max_length=LEVELS)
    """For each level, the distance beyond which a patch is a defect."""


class AppearanceModel(Model):
    KIND = "appearance"
    labels = (ANOMALY,)
    settings: AppearanceSettings

    def __init__(
        self, settings: AppearanceSettings, eyes: Eyes, memories: Sequence[Memory], provenance: dict[str, Any]
    ) -> None:
        super().__init__(settings, provenance)
        self.eyes, self.memories = eyes, memories

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> "AppearanceModel":
        names = ("centre", "axes", "patches")
        memories = [
            Memory(*(file.arrays[f"{name}{level}"].astype(np.float32) for name in names)) for level in range(LEVELS)
        ]
        settings, region = AppearanceSettings.model_validate(file.settings), file.arrays.get("region")
        model = cls(
            settings,
            Eyes(file.graphs, settings.zoom, settings.grey_map.exposure, region, threads),
            memories,
            file.provenance,
        )
        # A trial shows now, and not on the line, whether the members fit each other.
        model.strength(settings.grey_map.apply(np.zeros((64, 64) if region is None else region.shape, np.uint8)), 1)
        return model

    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        arrays = {
            f"{name}{level}": array
            for level, memory in enumerate(self.memories)
            for name, array in vars(memory).items()
        }
        return self.eyes.graphs, arrays | ({} if self.eyes.region is None else {"region": self.eyes.region})

    def strength(self, working: Image, exposure: float) -> Array:
        """Return a map, on the finest level's cells, of how many times its limit each place is.

        Levels agree better on where a defect is than any one alone, so the map has the shape of their mean,
        raised to the highest of them around it.
        """
        levels = self.eyes.maps(self.memories, self.eyes.shapes(working), self.eyes.look(working, exposure))
        *maps, whole = (own / limit for own, limit in zip(levels, self.settings.limits, strict=True))
        size = maps[0].shape[::-1]
        highest = np.max([_resized(own, size) for own in maps], axis=0)
        mean = np.mean([cv2.resize(own, size, interpolation=cv2.INTER_LINEAR) for own in maps], axis=0)
        around = np.ones((max(3, max(size) // 8) | 1,) * 2, np.uint8)
        strength = mean * cv2.dilate(highest, around) / np.maximum(cv2.dilate(mean, around), 1e-9)
        return strength * np.maximum(whole, highest.max()) / max(strength.max(), 1e-9)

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
        # Near misses are sought apart, so that they do not run two defects together.
        near = regions_above(strength, min(_NEAR_MISS * least, strength.max()))
        rows, columns = self.eyes.window(image)
        cell = np.array([columns.stop - columns.start, rows.stop - rows.start]) / strength.shape[::-1]
        boxes, scores = [], []
        for x, y, pixels, peak in (*regions_above(strength, least), *(own for own in near if own.peak < least)):
            core = pixels & (strength[y : y + len(pixels), x : x + pixels.shape[1]] >= _CORE * peak)
            left, top, width, height = cv2.boundingRect(core.astype(np.uint8))
            boxes.append(
                (np.array([(left, top), (left + width, top + height)]) + np.array((x, y))) * cell
                + (columns.start, rows.start)
            )
            scores.append(score_of(peak))
        before, after = np.round(
            [(rows.start, columns.start), np.subtract(image.shape[:2], (rows.stop, columns.stop))] / cell[::-1]
        ).astype(int)
        heat = np.pad((255 * strength / (1 + strength)).astype(np.uint8), np.transpose([before, after]))
        return Findings(Defects(boxes, [ANOMALY] * len(boxes), scores), heat=heat)


def _resized(cells: Array, size: tuple[int, ...]) -> Array:
    """Resize a map so that no peak is lowered or lost."""
    reach = [-(-own // wanted) for own, wanted in zip(cells.shape, size[::-1], strict=True)]
    return cv2.resize(cv2.dilate(cells, np.ones(reach, np.uint8)), size, interpolation=cv2.INTER_NEAREST_EXACT)
