"""The trained detector: its settings, and one inspection from pixels to verdict."""

from typing import Any

import numpy as np
from pydantic import Field, PositiveFloat

from flawline.core.boxes import box_centres, box_sides, clip_boxes
from flawline.core.decide import Rules
from flawline.core.defects import Defects
from flawline.core.inspection import Findings
from flawline.core.merge import merge_defects
from flawline.core.settings import Settings
from flawline.core.types import Array, Image, PathLike
from flawline.detector.likeness import signature_distances
from flawline.detector.planes import GRID, normalise, padded_batch, pyramid
from flawline.imaging.frames import FrameLimits, frame_stats
from flawline.imaging.inspector import Model
from flawline.imaging.light import GreyMap
from flawline.imaging.tiles import tiles
from flawline.modelfile.archive import ModelFile, write_model_file
from flawline.modelfile.runtime import open_graph

TILE = 1280
_MARGIN = 96
_SEAM = 8
"""Both tiles answer for a box this near a seam, so that neither can leave it to the other."""
_NEAR_MISS = 0.02


class DetectorSettings(Settings):
    classes: tuple[str, ...] = Field(min_length=1)
    scales: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=8)
    """The network looks at the image once at each: the first finds the smallest defects."""
    crop: int = Field(ge=GRID, le=TILE, multiple_of=GRID)
    """The side of the training crops; smaller inputs are padded to it, as they were in training."""
    grey_map: GreyMap
    frame: FrameLimits
    likeness_limit: float = 0.0
    rules: Rules = Rules()


class Detector(Model):
    """An improved Faster R-CNN. Anchors, box decoding and the proposals' suppression are inside its graph."""

    KIND = "detector"

    def __init__(
        self,
        settings: DetectorSettings,
        graph: bytes,
        signatures: Array,
        provenance: dict[str, Any],
        threads: int | None = None,
    ) -> None:
        self.settings, self.rules, self.provenance = settings, settings.rules, provenance
        self._graph, self._signatures = graph, signatures
        self._run = open_graph(graph, threads)
        self.classes = settings.classes
        self._names = np.array(settings.classes, object)

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> "Detector":
        settings = DetectorSettings.model_validate(file.settings)
        return cls(settings, file.graphs["network"], file.arrays["signatures"], file.provenance, threads)

    def save(self, path: PathLike) -> None:
        settings = self.settings.model_copy(update={"rules": self.rules}).model_dump(mode="json")
        graphs, arrays = {"network": self._graph}, {"signatures": self._signatures}
        write_model_file(path, ModelFile(self.KIND, settings, self.provenance, graphs, arrays))

    def find(self, image: Image, reference: Image | None = None) -> Findings:
        working = self.settings.grey_map.apply(image)
        frame = frame_stats(working)
        if faults := self.settings.frame.faults(frame):
            return Findings(faults=tuple(faults))
        candidates, signature = self.scan(working, frame.exposure)
        if not signature_distances(signature[None], self._signatures).min() <= self.settings.likeness_limit:
            faults = ["the frame is unlike those the model was trained on: check the part and the model"]
        return Findings(candidates, faults=tuple(faults))

    def scan(self, working: Image, exposure: float) -> tuple[Defects, Array]:
        """Return the candidates in a working image, and the frame's signature."""
        height, width = working.shape[:2]
        found, signatures, weights = [], [], []
        for level, image in enumerate(pyramid(working, self.settings.scales)):
            stretch = np.tile((width / image.shape[1], height / image.shape[0]), 2)
            for x, y in tiles(image.shape[1], image.shape[0], TILE, _MARGIN, GRID):
                planes = normalise(image[y.start : y.stop, x.start : x.stop], exposure)
                inputs = {"image": padded_batch(planes, self.settings.crop), "level": np.array([level])}
                boxes, scores, signature = self._run(inputs)
                boxes = clip_boxes(boxes, planes.shape[1], planes.shape[0]) + (x.start, y.start) * 2
                centres = box_centres(boxes)
                own = (centres >= (x.own_start - _SEAM, y.own_start - _SEAM)) & (box_sides(boxes) > 0)
                own = (own & (centres < (x.own_stop + _SEAM, y.own_stop + _SEAM))).all(1)
                found.append(Defects(boxes * stretch, self._names[scores.argmax(1)], scores.max(1))[own])
                if level == 0:
                    signatures.append(signature)
                    weights.append(planes.size)
        candidates = Defects.concatenate(found)
        floor = min(_NEAR_MISS, self.rules.min_score, candidates.scores.max(initial=0))
        return merge_defects(candidates[~(candidates.scores < floor)]), np.average(signatures, 0, weights)
