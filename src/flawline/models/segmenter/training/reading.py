"""Making the foundation model ready for a data set."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.sample import Sample
from flawline.core.types import PathLike
from flawline.imaging.decode import read_image
from flawline.imaging.light import GreyMap
from flawline.models.appearance.training.feature_graphs import feature_graphs
from flawline.models.foundation import FoundationFeatures
from flawline.models.segmenter.training.resolution import choose_patches, foundation_ms
from flawline.models.segmenter.training.views import ViewReader
from flawline.nn.foundation import DINOV2


class Foundation(NamedTuple):
    """The graphs `foundation` and `search`, and the licence of the weights, which is None for random ones."""

    graphs: dict[str, bytes]
    licence: str | None

    @classmethod
    def exported(cls, weights: PathLike | None) -> Foundation:
        """Return the graphs with the user's `weights`. Raises FlawlineError if those cannot be had."""
        graphs, licences = feature_graphs(1, weights)
        return cls({name: graphs[name] for name in ("foundation", "search")}, licences[DINOV2])

    def reader(
        self, samples: Sequence[Sample], grey_map: GreyMap, deadline: float, max_ms: float | None, progress: Progress
    ) -> ViewReader:
        """Return a reader at the resolution that the samples need, if they can be read by the `deadline`.

        Raises FlawlineError if no resolution is fast enough for `max_ms`.
        """
        graph = self.graphs["foundation"]
        ms_of = partial(foundation_ms, graph, grey_map.apply(read_image(samples[0].image)))
        patches = choose_patches(samples, ms_of, 1000 * (deadline - time.monotonic()) / len(samples), max_ms)
        if patches is None:
            raise FlawlineError("--max-ms", "leaves the foundation model too little time on this machine", "Allow more")
        return ViewReader(grey_map, FoundationFeatures(graph, patches, grey_map.exposure, 1), progress)
