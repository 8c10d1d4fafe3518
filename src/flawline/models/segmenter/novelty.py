"""Finding kinds of defect that nobody has labelled, as patches that are unlike those of good parts."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from pydantic import PositiveFloat

from flawline.core.boxes import whole_pixels
from flawline.core.defects import Defects
from flawline.core.settings import Settings
from flawline.core.types import Array
from flawline.modelfile.runtime import Graph, open_graph
from flawline.models.appearance.levels.maps import UNWATCHED, smoothed
from flawline.models.appearance.levels.patches import PatchGrid, PatchMemory
from flawline.models.segmenter.regions import regions_of, sigmoid

ANOMALY = "anomaly"
_EXPECTED_SHARE = 0.5
"""How much of the distance that is usual for such a patch is allowed for."""
_SMOOTHING = 0.55
"""Patches."""
_BOOST = 5.0
"""Logits for each unit of log distance. The head's mistakes mostly lie on what good parts show too."""
_MAX_BOOST = 1.5
"""Logits. What the head does not know must come out as an anomaly, and not under a labelled name."""
_USUAL_BELOW_LIMIT = 6.0
"""Logits. A usual good part scores so far below the threshold, and so leaves the ranking to the labelled kinds."""
_EXPLAINED_MARGIN = 2
"""A named defect explains what is unusual up to this many patches around its box, and no further: a recipe may
tolerate its class, and must not thereby tolerate something larger that surrounds it."""


class NoveltyLimit(Settings):
    """Turns distances from the good patches into scores."""

    usual: float
    """The logarithm of a usual good part's greatest distance."""
    margin: PositiveFloat
    """How much more than that just rejects."""
    logit: float
    """That of the model's threshold, which that distance scores."""

    def boost(self, distances: Array) -> Array:
        """Return what a map from `Novelty.distances` adds to the logits of the labelled kinds."""
        return np.minimum(_BOOST * (distances - self.usual), _MAX_BOOST)

    def logits(self, distances: Array) -> Array:
        """Return the logits of a map from `Novelty.distances`."""
        return self.logit + _USUAL_BELOW_LIMIT * ((distances - self.usual) / self.margin - 1)


class Novelty(NamedTuple):
    """The good patches, and the graph that searches them."""

    memory: PatchMemory
    search: Graph

    @classmethod
    def from_members(cls, graphs: Mapping[str, bytes], arrays: Mapping[str, Array], threads: int | None) -> Self:
        """Return what a model file's members hold."""
        return cls(PatchMemory.from_arrays(arrays), open_graph(graphs["search"], threads))

    def distances(self, grid: PatchGrid) -> Array:
        """Return the (rows, columns) logarithms of how far each patch lies from the good ones."""
        residuals = self.memory.residuals(self.search, grid.features, grid.places)
        distances = residuals.distances - _EXPECTED_SHARE * residuals.expected
        return smoothed(distances.reshape(grid.watched.shape), grid.watched, _SMOOTHING)


def grid_of(features: Array) -> PatchGrid:
    """Return a frame's (blocks, rows, columns, D) features in the form that the memory compares."""
    watched = np.ones(features.shape[1:3], bool)
    places = (np.argwhere(watched) + 0.5) / watched.shape - 0.5
    mean = features.mean(0).reshape(watched.size, -1)
    return PatchGrid(watched, mean, places.astype(np.float32), mean.mean(0, keepdims=True))


def with_anomalies(
    named: Defects, logits: Array, shape: tuple[int, ...], least_score: float, threshold: float
) -> Defects:
    """Return the `named` candidates of an image of this `shape`, and an anomaly for each region of the novelty's map.

    An anomaly is left out where a named defect that reaches the `threshold` explains it. Logits that are not
    finite give one candidate without a score, which cannot pass.
    """
    if not np.isfinite(logits).all():
        return Defects([(0, 0, 1, 1)], [ANOMALY], [np.nan])
    unexplained = logits.copy()
    cells = named.boxes[named.scores >= threshold] * np.tile(np.divide(logits.shape[::-1], shape[1::-1]), 2)
    for box in cells + _EXPLAINED_MARGIN * np.array([-1, -1, 1, 1]):
        x0, y0, x1, y1 = whole_pixels(box.clip(min=0))
        unexplained[y0:y1, x0:x1] = UNWATCHED
    regions = [region for region in regions_of(unexplained, least_score) if region.logit > UNWATCHED]
    scores = sigmoid(np.array([region.logit for region in regions]))
    anomalies = Defects([region.box(shape) for region in regions], [ANOMALY] * len(regions), scores)
    return Defects.concatenate([named, anomalies])
