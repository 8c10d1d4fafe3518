"""The appearance model: its settings, and one inspection from pixels to findings."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any, Self, override

import cv2
import numpy as np
from pydantic import Field

from flawline.core.boxes import clip_boxes
from flawline.core.defects import MISPLACED_PART, UNKNOWN_OBJECT, WRONG_SIZE, Defects, score_of, strength_of
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Findings, Pose
from flawline.core.types import Array, Boxes, Image, ImageSource
from flawline.imaging.decode import read_image
from flawline.imaging.frame_checks import BLANK, BLURRED, FrameLimits, frame_stats
from flawline.imaging.regions import regions_above
from flawline.locate.correlation import compose, zoom_matrix
from flawline.modelfile.archive import ModelFile
from flawline.modelfile.runtime import open_graph
from flawline.models.appearance.fusion import Limits
from flawline.models.appearance.levels.coarse import CoarseLevel
from flawline.models.appearance.levels.fine import CELL, FineFeatures, FineLevel
from flawline.models.appearance.levels.maps import PIXEL
from flawline.models.appearance.levels.patches import PatchLevel, PatchMemory
from flawline.models.appearance.levels.pixels import PixelLevel
from flawline.models.appearance.memory import MemoryBank
from flawline.models.appearance.views import FinderSettings, FixedWindow, PartFinder, View
from flawline.models.base import Model, ModelSettings, known_bad_in
from flawline.models.foundation import FoundationFeatures

ANOMALY = "anomaly"
_NEAR_MISS = 0.75
"""A defect is followed down to this share of the limit, or a fading crack would be measured by its darkest piece."""
_CORE = 0.6
"""A patch sees well beyond its own cell, so a defect's box holds only the cells that reach this share of its peak."""
_APART = 7
"""Cells. Peaks that lie nearer are one defect."""
_TRIAL_SHAPE = 64, 64


class AppearanceSettings(ModelSettings):
    """What an appearance model stores beside its graphs and arrays."""

    zoom: float = Field(1.0, gt=0, le=4)
    """Of the fine level."""
    patches: int | None = Field(None, ge=4, le=10_000)
    """About how many patches the foundation model sees; None in a model of format 1, which has none."""
    finder: FinderSettings | None = None
    """None if the view is fixed in the frame."""
    frame: FrameLimits
    limits: Limits


@dataclass(frozen=True)
class Levels:
    """All levels of evidence of one model."""

    fine: FineLevel
    patches: PatchLevel | CoarseLevel
    pixels: PixelLevel | None

    @classmethod
    def from_file(
        cls, file: ModelFile, settings: AppearanceSettings, region: Array | None, threads: int | None
    ) -> Self:
        """Open the levels of a model file, for views of which `region` is inspected."""
        graphs, arrays = file.graphs, file.arrays
        exposure = settings.finder.exposure if settings.finder else settings.grey_map.exposure
        nearest, whole = open_graph(graphs["nearest"], 1), MemoryBank.from_arrays(arrays, "whole")
        features = FineFeatures(graphs["fine"], settings.zoom, exposure, region, threads)
        fine = FineLevel(features, open_graph(graphs["critic"], 1), nearest, MemoryBank.from_arrays(arrays, "excused"))
        if settings.patches is None:
            backbones, bank = open_graph(graphs["coarse"], threads), MemoryBank.from_arrays(arrays, "coarse")
            return cls(fine, CoarseLevel(features, backbones, nearest, bank, whole), None)
        foundation = FoundationFeatures(graphs["foundation"], settings.patches, exposure, threads)
        search, discriminator = open_graph(graphs["search"], threads), open_graph(graphs["patch_critic"], 1)
        memory, shapes = PatchMemory.from_arrays(arrays), PatchMemory.from_arrays(arrays, "shapes")
        patches = PatchLevel(foundation, region, search, discriminator, nearest, memory, shapes, whole)
        return cls(fine, patches, PixelLevel.from_arrays(arrays, region))

    def arrays(self) -> dict[str, Array]:
        """Return the members of a model file."""
        arrays = self.fine.excused.arrays("excused") | self.patches.arrays()
        return arrays | self.pixels.arrays() if self.pixels else arrays

    def maps(self, view: Image, exposure: float, usual: Sequence[float]) -> list[Array]:
        """Return every level's map of a view, given their `usual` peaks."""
        maps = self.fine.maps(view, exposure, usual) + self.patches.maps(view, exposure)
        return [*maps, self.pixels.map(view, exposure)] if self.pixels else maps

    def with_added(self, view: Image, exposure: float, usual: Sequence[float]) -> Levels:
        """Return the levels with whatever is unusual in a view remembered as good. This needs no PyTorch."""
        return replace(
            self,
            fine=self.fine.with_added(view, exposure, usual),
            patches=self.patches.with_added(view, exposure, usual),
            pixels=self.pixels and self.pixels.with_added(view, exposure, usual[PIXEL]),
        )


class AppearanceModel(Model):
    """A model that `teach` made by the appearance method."""

    KIND = "appearance"
    settings: AppearanceSettings

    def __init__(
        self,
        settings: AppearanceSettings,
        finder: FixedWindow | PartFinder,
        levels: Levels,
        graphs: Mapping[str, bytes],
        provenance: dict[str, Any],
    ) -> None:
        super().__init__(settings, provenance)
        self.finder, self.levels, self.graphs = finder, levels, graphs
        self.labels = (ANOMALY, MISPLACED_PART, WRONG_SIZE, UNKNOWN_OBJECT) if settings.finder else (ANOMALY,)

    @classmethod
    @override
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        settings = AppearanceSettings.model_validate(file.settings)
        finder: FixedWindow | PartFinder
        if settings.finder:
            finder = PartFinder.from_arrays(settings.finder, file.arrays)
        else:
            finder = FixedWindow(file.arrays.get("region"))
        levels = Levels.from_file(file, settings, finder.region, threads)
        model = cls(settings, finder, levels, file.graphs, file.provenance)
        model.known_bad = known_bad_in(file)
        # A trial shows now, and not on the line, whether the members fit each other.
        model.strength_map(View(settings.grey_map.apply(np.zeros(_TRIAL_SHAPE, np.uint8)), np.eye(2, 3), 1))
        levels.fine.is_excused(levels.fine.excused.centre[None])
        return model

    @override
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        return dict(self.graphs), self.levels.arrays() | self.finder.arrays()

    def strength_map(self, view: View) -> Array:
        """Return how many times the limit each cell of a view is."""
        limits = self.settings.limits
        return limits.strength_map(self.levels.maps(view.pixels, view.exposure, limits.usual))

    def locate(self, scene: ImageSource, *, min_score: float | None = None) -> list[Pose]:
        """Return the pose of every part, best first. A score is the correlation with the taught parts' mean.

        Raise FlawlineError if the scene cannot be read, or if the model was taught a surface, which has no pose.
        """
        if not isinstance(self.finder, PartFinder):
            raise FlawlineError("the model", "inspects a fixed view and has no pose", "Teach it with --locate")
        working = self.settings.grey_map.apply(read_image(scene))
        parts = [self.finder.part(view, working.shape) for view in self.finder.views(working, min_score)]
        return [Pose(part.x, part.y, part.angle, part.score, scale=part.scale) for part in parts]

    def inspected_pixels(self, working: Image) -> Array:
        """Return the boolean pixels of a working image that are inspected and, if a part is located, lie on it."""
        if isinstance(self.finder, FixedWindow):
            return np.ones(working.shape[:2], bool) if self.finder.marked is None else self.finder.marked
        pixels = np.zeros(working.shape[:2], np.uint8)
        for view in self.finder.views(working):
            pixels |= cv2.warpAffine(self.finder.body.view(np.uint8), view.to_frame, pixels.shape[::-1])
        return pixels > 0

    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        working = self.settings.grey_map.apply(image)
        if faults := self._size_faults(working):
            return Findings(faults=faults)
        faults = tuple(self.settings.frame.faults(frame_stats(working)))
        # With no part in view, a frame may well be blank or have nothing sharp in it.
        may_be_empty = isinstance(self.finder, PartFinder) and faults in ((BLANK,), (BLURRED,))
        views = [] if faults and not may_be_empty else self.finder.views(working)
        if may_be_empty and not views:
            return Findings()
        if faults or not views:
            return Findings(faults=faults)
        strengths = [self.strength_map(view) for view in views]
        if not all(np.isfinite(strength).all() for strength in strengths):
            return Findings(faults=("the model's scores are not numbers",))
        least = strength_of(self.rules.min_score if least_score is None else least_score)
        tables = [_anomalies(view, strength, least) for view, strength in zip(views, strengths, strict=True)]
        findings = Findings(
            faults=self.settings.grey_map.colour_faults(image, lambda: self.inspected_pixels(working)),
            heat=_heat_map(views, strengths, working.shape),
        )
        return self._with_defects(findings, working, views, tables)

    def _size_faults(self, working: Image) -> tuple[str, ...]:
        marked = self.finder.marked if isinstance(self.finder, FixedWindow) else None
        if marked is None or marked.shape == working.shape[:2]:
            return ()
        given, taught = (f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in (working, marked))
        return (f"the image is {given}, but the region to inspect was marked in one of {taught}",)

    def _with_defects(
        self, findings: Findings, working: Image, views: Sequence[View], anomalies: Sequence[Defects]
    ) -> Findings:
        """Return the findings with each view's anomalies, and with what located parts add: poses and stray objects."""
        tables, parts = list(anomalies), []
        if isinstance(self.finder, PartFinder):
            for index, view in enumerate(views):
                parts.append(self.finder.part(view, working.shape))
                on_part = Defects.concatenate([tables[index], self.finder.pose_defects(view, parts[-1])])
                tables[index] = on_part.replace(parts=[index] * len(on_part))
            tables.append(self.finder.strays(working, views))
        found = Defects.concatenate(tables)
        found = found.replace(boxes=clip_boxes(found.boxes, working.shape[1], working.shape[0]))
        return replace(findings, candidates=found[np.all(found.boxes[:, 2:] > found.boxes[:, :2], 1)], parts=(*parts,))


def worst_places(strength: Array, least: float) -> tuple[Boxes, list[float]]:
    """Return the box, in cells, and the peak of each defect in a map; if none reaches `least`, of its worst place."""
    boxes, peaks = [], []
    for x, y, pixels, peak in regions_above(strength, min(_NEAR_MISS * least, strength.max())):
        values = np.where(pixels, strength[y : y + len(pixels), x : x + pixels.shape[1]], -1)
        level = min(_CORE * peak, 2 * least)
        # Many defects raise all the surface between them, and are still many.
        for piece in regions_above(values, level, _APART):
            under_piece = values[piece.y :, piece.x :][: len(piece.pixels), : piece.pixels.shape[1]]
            left, top, width, height = cv2.boundingRect((piece.pixels & (under_piece >= level)).astype(np.uint8))
            corner = x + piece.x + left, y + piece.y + top
            boxes.append(np.add((-0.5, -0.5, width + 0.5, height + 0.5), corner * 2))
            peaks.append(piece.peak)
    return clip_boxes(np.array(boxes), *strength.shape[::-1]), peaks


def _anomalies(view: View, strength: Array, least: float) -> Defects:
    cells, peaks = worst_places(strength, least)
    corners = cells[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2) * view.pixels.shape[1::-1] / strength.shape[::-1]
    corners = view.in_frame(corners - 0.5).reshape(-1, 4, 2) + 0.5
    return Defects(np.hstack([corners.min(1), corners.max(1)]), [ANOMALY] * len(peaks), list(map(score_of, peaks)))


def _heat_map(views: Sequence[View], strengths: Sequence[Array], frame_shape: tuple[int, ...]) -> Array:
    heat = np.zeros([max(1, round(side / CELL)) for side in frame_shape[:2]], np.uint8)
    for view, strength in zip(views, strengths, strict=True):
        to_view = zoom_matrix(*np.divide(view.pixels.shape[1::-1], strength.shape[::-1]))
        to_heat = zoom_matrix(*np.divide(heat.shape[::-1], frame_shape[1::-1]))
        scores = (255 * strength / (1 + strength)).astype(np.uint8)
        placed = cv2.warpAffine(scores, compose(to_heat, compose(view.to_frame, to_view)), heat.shape[::-1])
        heat = np.maximum(heat, placed)
    return heat
