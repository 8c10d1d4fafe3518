"""Learning what good parts look like, so that a kind of defect that was never labelled does not pass."""

from collections.abc import Mapping, Sequence

import numpy as np

from flawline.core.types import Array
from flawline.modelfile.runtime import open_graph
from flawline.models.appearance.levels.patches import PatchGrid
from flawline.models.appearance.training.limits import gumbel_limits
from flawline.models.appearance.training.memories import learn_patch_memory, without_parts
from flawline.models.segmenter.novelty import Novelty, NoveltyLimit
from flawline.models.segmenter.regions import logit_of

LEAST_GOOD_PARTS = 5
"""Fewer cannot show how far good parts differ."""
REMEMBERED_PATCHES = 60_000
"""The memory is chosen from about so many."""
_MEMORY = 8000
FALSE_REJECT_RATE = 0.01
"""The share of good parts that the limit is set to reject."""
_LEAST_MARGIN = 0.1
"""Log distance. A few parts that happen to be very alike do not bring the limit nearer to the usual than this."""


class GoodParts:
    """A memory of good views' `grids`, each of the physical part in `groups`. Its graph runs on one thread."""

    def __init__(self, graphs: Mapping[str, bytes], grids: Sequence[PatchGrid], groups: Sequence[str]) -> None:
        names, parts = np.unique(groups, return_inverse=True)
        self._numbers = {name: number for number, name in enumerate(names.tolist())}
        self._search = open_graph(graphs["search"], 1)
        self.memory, self._owners = learn_patch_memory(open_graph(graphs["search"]), grids, parts, _MEMORY)

    def distances(self, grid: PatchGrid, group: str) -> Array:
        """Return a view's `Novelty.distances` from all the physical parts but its own, as a new part will have them."""
        is_known = group in self._numbers
        memory = without_parts(self.memory, self._owners, [self._numbers[group]]) if is_known else self.memory
        return Novelty(memory, self._search).distances(grid)


def novelty_limit(peaks: Sequence[float], threshold: float, rate: float = FALSE_REJECT_RATE) -> NoveltyLimit:
    """Return the limit that a `rate` of good views' highest `distances` would exceed, for a model's `threshold`."""
    usual = float(np.median(peaks))
    margin = max(gumbel_limits(np.array(peaks), np.array([rate])).item() - usual, _LEAST_MARGIN)
    return NoveltyLimit(usual=usual, margin=margin, logit=logit_of(threshold))
