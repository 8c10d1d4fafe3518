"""The trained segmenter: its settings, and one inspection from pixels to candidates."""

from collections.abc import Mapping
from typing import Any, Self, override

import numpy as np
from pydantic import Field

from flawline.core.defects import Defects
from flawline.core.inspection import Findings
from flawline.core.types import Array, Image
from flawline.imaging.frame_checks import FrameLimits, frame_stats
from flawline.imaging.frame_likeness import UNLIKE, signature_distances, signature_of
from flawline.modelfile.archive import ModelFile
from flawline.modelfile.runtime import open_graph
from flawline.models.base import Model, ModelSettings
from flawline.models.foundation import PATCH, FoundationFeatures
from flawline.models.segmenter.novelty import ANOMALY, Novelty, NoveltyLimit, grid_of, with_anomalies
from flawline.models.segmenter.outlines import Outlining
from flawline.models.segmenter.patches import MAX_PATCHES, head_inputs, in_bytes, patch_features
from flawline.models.segmenter.regions import sigmoid

DEFECT = "defect"
"""What every defect is called if the labels name no class."""


class SegmenterSettings(ModelSettings):
    """What a segmenter's file holds besides its graphs and arrays."""

    classes: tuple[str, ...] = ()
    outlined: tuple[str, ...] = ()
    masked: tuple[str, ...] = ()
    """These two are as in `Outlining`."""
    patches: int = Field(ge=1, le=MAX_PATCHES)
    """About how many patches a frame is resized to."""
    frame: FrameLimits
    likeness_limit: float
    """A frame whose signature lies further from every known one is of something else."""
    novelty: NoveltyLimit | None = None
    """None if there were too few good parts to learn what good looks like."""


class Segmenter(Model):
    """A head on DINOv2's frozen features scores and names each patch, and a small network outlines what it finds.

    What is unlike the good parts, and has no name, is an anomaly.
    """

    KIND = "segmenter"
    settings: SegmenterSettings

    def __init__(
        self,
        settings: SegmenterSettings,
        graphs: Mapping[str, bytes],
        arrays: Mapping[str, Array],
        provenance: dict[str, Any],
        threads: int | None = None,
    ) -> None:
        super().__init__(settings, provenance)
        names = settings.classes or (DEFECT,)
        self.classes = settings.classes
        self.labels = (*names, ANOMALY) if settings.novelty else names
        self._graphs, self._arrays = graphs, arrays
        self._foundation = FoundationFeatures(
            graphs["foundation"], settings.patches, settings.grey_map.exposure, threads
        )
        self._head = open_graph(graphs["head"], threads)
        outliner = open_graph(graphs["outliner"], threads) if "outliner" in graphs else None
        self._outlining = Outlining(names, outliner, settings.outlined, settings.masked)
        self._novelty = Novelty.from_members(graphs, arrays, threads) if settings.novelty else None

    @classmethod
    @override
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        model = cls(SegmenterSettings.model_validate(file.settings), file.graphs, file.arrays, file.provenance, threads)
        # A trial shows now, and not on the line, whether the members fit each other.
        model._scan(model.settings.grey_map.apply(np.zeros((PATCH, PATCH), np.uint8)), 1, 1)
        return model

    @override
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        return dict(self._graphs), dict(self._arrays)

    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        working = self.settings.grey_map.apply(image)
        frame = frame_stats(working)
        if faults := self.settings.frame.faults(frame):
            return Findings(faults=tuple(faults))
        found = self._scan(working, frame.exposure, self.rules.min_score if least_score is None else least_score)
        faults += [*self.settings.grey_map.colour_faults(image), *found.faults]
        return Findings(found.candidates, faults=tuple(faults), heat=found.heat)

    def _scan(self, working: Image, exposure: float, least_score: float) -> Findings:
        settings, arrays = self.settings, self._arrays
        resized = self._foundation.resized(working)
        features = patch_features(self._foundation, resized, exposure)
        (by_fold,) = self._head({"features": in_bytes(head_inputs(features), arrays["centre"], arrays["step"])})
        logits = by_fold.mean(0).reshape(*features.shape[1:3], -1)
        if not (np.isfinite(features).all() and np.isfinite(logits).all()):
            return Findings(Defects([(0, 0, 1, 1)], self.labels[:1], [np.nan]))
        limit = settings.novelty
        distances = self._novelty.distances(grid_of(features)) if self._novelty else None
        boost = limit.boost(distances) if limit and distances is not None else 0
        candidates = self._outlining.candidates(logits, boost, resized, exposure, working.shape, least_score)
        strongest = logits[..., 0] + boost
        if limit and distances is not None:
            unusual = limit.logits(distances)
            candidates = with_anomalies(candidates, unusual, working.shape, least_score, self.rules.min_score)
            strongest = np.fmax(strongest, unusual)
        distance = signature_distances(frame_signature(features, working, exposure), arrays["signatures"]).min()
        heat = (255 * sigmoid(strongest)).astype(np.uint8)
        return Findings(candidates, faults=() if distance <= settings.likeness_limit else (UNLIKE,), heat=heat)


def frame_signature(features: Array, working: Image, exposure: float) -> Array:
    """Return the signature of a working image with these (blocks, rows, columns, D) features."""
    return signature_of(features[0].mean((0, 1)), working, exposure)
