"""The search for unlabelled kinds of defect, for a model that has no foundation features of its own."""

from collections.abc import Mapping

from pydantic import Field

from flawline.core.defects import Defects
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.models.foundation import FoundationFeatures
from flawline.models.segmenter.novelty import Novelty, NoveltyLimit, grid_of, with_anomalies
from flawline.models.segmenter.patches import MAX_PATCHES, patch_features


class GuardSettings(Settings):
    """About how many patches a frame is resized to, and the limit."""

    patches: int = Field(ge=1, le=MAX_PATCHES)
    limit: NoveltyLimit


class Guard:
    """Adds anomalies to another method's candidates, on images whose usual exposure is `exposure`."""

    def __init__(
        self,
        settings: GuardSettings,
        exposure: float,
        graphs: Mapping[str, bytes],
        arrays: Mapping[str, Array],
        threads: int | None,
    ) -> None:
        self._limit = settings.limit
        self._foundation = FoundationFeatures(graphs["foundation"], settings.patches, exposure, threads)
        self._novelty = Novelty.from_members(graphs, arrays, threads)

    def with_anomalies(
        self, named: Defects, working: Image, exposure: float, least_score: float, threshold: float
    ) -> Defects:
        """Return the candidates of a working image with its anomalies, as `novelty.with_anomalies` does."""
        features = patch_features(self._foundation, self._foundation.resized(working), exposure)
        logits = self._limit.logits(self._novelty.distances(grid_of(features)))
        return with_anomalies(named, logits, working.shape, least_score, threshold)
