"""The trained detector: its settings, and one inspection from pixels to verdict."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self, override

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from flawline.core.boxes import box_centres, box_sides, clip_boxes
from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Findings
from flawline.core.types import Array, Boxes, Image
from flawline.imaging.frame_checks import FrameLimits, frame_stats
from flawline.imaging.frame_likeness import UNLIKE, signature_distances, signature_of
from flawline.imaging.planes import GRID, TILE, TILE_MARGIN, normalise, padded_batch, pyramid, with_twin
from flawline.imaging.tiles import tiles
from flawline.modelfile.archive import ModelFile
from flawline.modelfile.runtime import open_graph
from flawline.models.base import Model, ModelSettings
from flawline.models.detector.candidates import LINK, LinkMap, candidates_of, chains_of
from flawline.models.detector.golden_image import golden_image
from flawline.models.segmenter.guard import Guard, GuardSettings
from flawline.models.segmenter.novelty import ANOMALY

_SEAM = 8
"""Both tiles answer for a box this many pixels from a seam, so that neither can leave it to the other."""


class DetectorSettings(ModelSettings):
    """What a detector's file holds besides its graph and arrays."""

    classes: tuple[str, ...] = Field(min_length=1)
    scales: tuple[Annotated[float, Field(gt=0, le=4)], ...] = Field(min_length=1, max_length=8)
    """The network looks at the image once at each: the first finds the smallest defects."""
    crop: int = Field(ge=GRID, le=TILE, multiple_of=GRID)
    """The side of the training crops; smaller inputs are padded to it, as they were in training."""
    chained: tuple[str, ...] = ()
    """This and the next two are as in `flawline.datasets.layout.Layout`."""
    broad: dict[str, PositiveFloat] = Field(default_factory=dict)
    traced: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    twin: bool = False
    """Whether each image comes with a good twin, or is laid over a golden image."""
    frame: FrameLimits
    likeness_limit: float = 0.0
    """A frame whose signature lies further from every known one is of something else."""
    guard: GuardSettings | None = None
    """Set if the model also reports what is unlike good parts."""

    def stacked(self, working: Image, reference: Image | None) -> Image:
        """Return what the network looks at: the working image, and its twin if the model was trained with twins.

        Raises FlawlineError if the twin is needed, and is missing or does not fit.
        """
        if not self.twin:
            return working
        if reference is None:
            raise FlawlineError("the model", "was trained with good twins", "Give each image's twin with --reference")
        return with_twin(working, self.grey_map.apply(reference))


class _Regions(NamedTuple):
    boxes: Boxes
    """(R, 4), in the image's pixels."""
    scores: Array
    """(R, K), for K classes."""


class _LevelScan(NamedTuple):
    """What the network saw at one scale. The lists have an entry for each tile."""

    regions: list[_Regions]
    links: LinkMap
    signatures: list[Array]
    tile_sizes: list[int]


class Detector(Model):
    """An improved Faster R-CNN. Anchors, box decoding and the proposals' suppression are inside its graph.

    Its `arrays` hold the signatures of frames that it knows, perhaps a golden image,
    and under LEARNED the weights to train on from.
    """

    KIND = "detector"
    LEARNED = "learned."
    settings: DetectorSettings

    def __init__(
        self,
        settings: DetectorSettings,
        graph: bytes,
        arrays: Mapping[str, Array],
        provenance: dict[str, Any],
        threads: int | None = None,
        guard_graphs: Mapping[str, bytes] | None = None,
    ) -> None:
        super().__init__(settings, provenance)
        self.classes = self.labels = settings.classes
        self.arrays = arrays
        self._graphs = {**(guard_graphs or {}), "network": graph}
        self._guard = None
        if settings.guard:
            self._guard = Guard(settings.guard, settings.grey_map.exposure, self._graphs, arrays, threads)
            self.labels = (*self.classes, ANOMALY)
        self._run = open_graph(graph, threads)
        self._golden = golden_image(arrays["golden"]) if "golden" in arrays else None
        self._names = np.array(settings.classes, object)

    @classmethod
    @override
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        settings = DetectorSettings.model_validate(file.settings)
        model = cls(settings, file.graphs["network"], file.arrays, file.provenance, threads, file.graphs)
        # A trial shows now, and not on the line, whether the members fit each other.
        blank = settings.grey_map.apply(np.zeros((GRID, GRID), np.uint8))
        signature_distances(model.scan(settings.stacked(blank, blank), 1)[1], file.arrays["signatures"]).min()
        if model._guard:
            model._guard.with_anomalies(Defects(), blank, 1, 1, 1)
        return model

    @override
    def _members(self) -> tuple[dict[str, bytes], dict[str, Any]]:
        return dict(self._graphs), dict(self.arrays)

    @override
    def find(self, image: Image, reference: Image | None = None, least_score: float | None = None) -> Findings:
        working = self.settings.grey_map.apply(image)
        frame = frame_stats(working)
        if faults := self.settings.frame.faults(frame):
            return Findings(faults=tuple(faults))
        faults += self.settings.grey_map.colour_faults(image)
        if self._golden:
            reference = self._golden(working)
        candidates, signature = self.scan(self.settings.stacked(working, reference), frame.exposure, least_score)
        if self._guard:
            threshold = self.rules.min_score
            least_score = threshold if least_score is None else least_score
            candidates = self._guard.with_anomalies(candidates, working, frame.exposure, least_score, threshold)
        if not signature_distances(signature, self.arrays["signatures"]).min() <= self.settings.likeness_limit:
            faults.append(UNLIKE)
        return Findings(candidates, faults=tuple(faults))

    def scan(self, stacked: Image, exposure: float, least_score: float | None = None) -> tuple[Defects, Array]:
        """Return the candidates in a stacked working image, and the frame's signature.

        `exposure` is the frame's, in grey levels. Candidates from `least_score` are kept; by default, the threshold.
        """
        height, width = stacked.shape[:2]
        levels = [
            self._scan_level(image, level, exposure, width, height)
            for level, image in enumerate(pyramid(stacked, self.settings.scales))
        ]
        lines, patches = self._chains([level.links for level in levels], width, height)
        regions = [*lines, *(tile for level in levels for tile in level.regions), *patches]
        boxes, scores = map(np.concatenate, zip(*regions, strict=True))
        min_score = self.rules.min_score if least_score is None else least_score
        candidates = candidates_of(boxes, scores, self._names, min_score, sum(len(chains.boxes) for chains in lines))
        mean_features = np.average(levels[0].signatures, 0, levels[0].tile_sizes)
        return candidates, signature_of(mean_features, stacked, exposure)

    def _scan_level(self, image: Image, level: int, exposure: float, width: int, height: int) -> _LevelScan:
        """Run the network over the tiles of one level of an image that was `width` by `height`."""
        stretch = np.array((width / image.shape[1], height / image.shape[0]) * 2)
        cells = (-(-side // LINK) for side in image.shape[:2])
        links = np.zeros((len(self.settings.chained), *cells), np.float32)
        scan = _LevelScan([], LinkMap(links, stretch * LINK), [], [])
        for x, y in tiles(image.shape[1], image.shape[0], TILE, TILE_MARGIN, GRID):
            planes = normalise(image[y.start : y.stop, x.start : x.stop], exposure)
            inputs = {"image": padded_batch(planes, self.settings.crop), "level": np.array([level])}
            boxes, scores, tile_links, signature = self._run(inputs)
            boxes = clip_boxes(boxes, planes.shape[1], planes.shape[0]) + (x.start, y.start) * 2
            centres = box_centres(boxes)
            after_start = centres >= (x.own_start - _SEAM, y.own_start - _SEAM)
            before_stop = centres < (x.own_stop + _SEAM, y.own_stop + _SEAM)
            kept = np.all(after_start & before_stop & (box_sides(boxes) > 0), axis=1)
            scan.regions.append(_Regions(boxes[kept] * stretch, scores[kept]))
            scan.signatures.append(signature)
            scan.tile_sizes.append(planes.size)
            if len(links):
                links[:, y.cells(LINK), x.cells(LINK)] = tile_links[:, y.cells(LINK, y.start), x.cells(LINK, x.start)]
        return scan

    def _chains(self, maps: list[LinkMap], width: int, height: int) -> tuple[list[_Regions], list[_Regions]]:
        """Return the chains of the classes that are lines, and of those that are patches."""
        settings = self.settings
        lines: list[_Regions] = []
        patches: list[_Regions] = []
        for index, label in enumerate(settings.chained):
            boxes, scores = chains_of(maps, index, settings.broad.get(label), settings.traced.get(label, 0))
            chains = _Regions(clip_boxes(boxes, width, height), scores[:, None] * (self._names == label))
            (patches if label in settings.broad else lines).append(chains)
        return lines, patches
