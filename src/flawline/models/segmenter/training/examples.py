"""A training set's frozen features, computed once and kept in memory."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from flawline.core.parallel import map_in_order
from flawline.core.sample import Sample
from flawline.core.types import Array
from flawline.datasets.splits import group_of
from flawline.models.segmenter.novelty import grid_of
from flawline.models.segmenter.patches import head_inputs, in_bytes
from flawline.models.segmenter.training.good_parts import LEAST_GOOD_PARTS, REMEMBERED_PATCHES, GoodParts
from flawline.models.segmenter.training.head import INPUT_STEP
from flawline.models.segmenter.training.views import SeenView, View, ViewReader

_MAX_PATCHES = 1_200_000
"""Of all views together. They take about 1 GB."""
_FIRST_SHARE = 0.4
"""The most of the time that goes to the first views, from which the units and the good patches are learned."""
_UNIT_PATCHES = 50
"""The features' centre and spread are measured on about so many patches of each of those views."""
_FLIPS = (1,), (0,), (0, 1)
_MAX_FLIPPED_VIEWS = 300


class Example(NamedTuple):
    """A view, as the head learns from it."""

    view: View
    features: Array
    """(N, D) int8."""
    distances: Array | None = None
    """Its map from `GoodParts.distances`, if it is an image as it was taken and there are good parts."""
    signature: Array | None = None


def by_priority(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """Return the samples in an order whose start is varied: kinds in turn, and each part before any second image."""
    seen, ranked = Counter[str](), []
    for index in np.random.default_rng(seed).permutation(len(samples)).tolist():
        seen[group := group_of(samples[index])] += 1
        ranked.append((seen[group], samples[index]))
    kinds = defaultdict(list)
    for _, sample in sorted(ranked, key=lambda pair: pair[0]):
        kinds[sample.status, min(sample.defects.labels, default="")].append(sample)
    good = kinds.pop(("good", ""), [])
    return _in_turn(_in_turn(*kinds.values()), good)


def _in_turn[Item](*lists: Sequence[Item]) -> list[Item]:
    return [item for items in zip_longest(*lists) for item in items if item is not None]


class Examples:
    """Reads as many of the `samples`, in their order, as memory and the `time.monotonic()` of `deadline` allow."""

    def __init__(
        self, reader: ViewReader, graphs: Mapping[str, bytes], samples: Sequence[Sample], deadline: float
    ) -> None:
        self._reader, self._start = reader, time.monotonic()
        patches = reader.foundation.patches
        self._room = _MAX_PATCHES // patches
        samples = samples[: self._room]
        good_counts = np.cumsum([sample.status == "good" for sample in samples])
        remembered = REMEMBERED_PATCHES // patches
        count = min(int(np.searchsorted(good_counts, remembered)) + 1, 2 * remembered)
        first: list[SeenView] = []
        for seen in reader.read(samples[:count], self._start + _FIRST_SHARE * (deadline - self._start)):
            first.append(seen._replace(features=seen.features.astype(np.float16)))
            reader.progress.advance("Reading images", len(first) / len(samples))
        self.originals: list[Example] = []
        self.copies: list[Example] = []
        self.good_parts: GoodParts | None = None
        if not first:
            return
        self._learn_from(first, graphs)
        rest = reader.read(samples[samples.index(first[-1].view.sample) + 1 :], deadline)
        for view, features, signature in chain(first, rest):
            features = features.astype(np.float32, copy=False)
            distances = self.good_parts and self.good_parts.distances(grid_of(features), group_of(view.sample))
            self.originals.append(Example(view, self._in_bytes(features), distances, signature))
            reader.progress.advance("Reading images", max(len(first), len(self.originals)) / len(samples))

    def augment(self, deadline: float) -> None:
        """Add mirrored copies of outlined defects, while there is room and time.

        A bad image without an outline is not mirrored: its fault may be that the part lies the wrong way round.
        """
        views = [example.view for example in self.originals]
        flips = [(view, axes) for axes in _FLIPS for view in views if view.outlines][:_MAX_FLIPPED_VIEWS]
        copies = (view.flipped(axes) for view, axes in flips)
        for view, features in map_in_order(lambda view: (view, self._reader.features(view)), copies, ahead=1):
            if time.monotonic() > deadline or len(views) + len(self.copies) >= self._room:
                return
            self.copies.append(Example(view, self._in_bytes(features)))
            self._reader.progress.advance("Varying the defects", len(self.copies) / len(flips))

    def _learn_from(self, first: Sequence[SeenView], graphs: Mapping[str, bytes]) -> None:
        inputs = (head_inputs(seen.features.astype(np.float32)) for seen in first)
        some = np.concatenate([patches[:: len(patches) // _UNIT_PATCHES + 1].copy() for patches in inputs])
        self.centre, self.step = some.mean(0), (some.std(0) + np.float32(1e-3)) * np.float32(INPUT_STEP)
        good = [seen for seen in first if seen.view.sample.status == "good"]
        groups = [group_of(seen.view.sample) for seen in good]
        if len(set(groups)) >= LEAST_GOOD_PARTS:
            self.good_parts = GoodParts(graphs, [grid_of(seen.features.astype(np.float32)) for seen in good], groups)

    def _in_bytes(self, features: Array) -> Array:
        return in_bytes(head_inputs(features), self.centre, self.step)
