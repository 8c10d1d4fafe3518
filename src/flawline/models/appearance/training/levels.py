"""Learning the levels of evidence from samples of good views, so that any physical part can be left out again."""

from collections.abc import Mapping, Sequence
from copy import replace

import numpy as np

from flawline.core.progress import Progress
from flawline.core.types import Array
from flawline.modelfile.runtime import open_graph
from flawline.models.appearance.levels.fine import FineLevel
from flawline.models.appearance.levels.maps import BROAD, KINDS
from flawline.models.appearance.levels.patches import PatchLevel, PatchMemory
from flawline.models.appearance.levels.pixels import PixelLevel
from flawline.models.appearance.memory import MemoryBank
from flawline.models.appearance.model import Levels
from flawline.models.appearance.training.discriminator import (
    FOLDS,
    Examples,
    Graphs,
    feature_units,
    train_discriminator,
)
from flawline.models.appearance.training.memories import (
    REMEMBERED_VIEWS,
    learn_patch_memory,
    learn_whole_memory,
    without_parts,
)
from flawline.models.appearance.training.sampling import Sampler, ViewSample

_FINE_STEPS = 300, 700
"""The least and the most steps of the fine discriminator; in between, two for each view."""
_PATCH_STEPS = 200
_MARGIN = 2.0
"""Logits. A mark of twice the contrast should score this much higher, so that scores rank what a person would."""
_MOST_GRIDS = 120
"""The patch discriminator's good examples come from no more views than this."""


class LearnedLevels:
    """The levels learned from `samples`, each of the physical part in `parts`. Their graphs run on one thread."""

    def __init__(
        self,
        sampler: Sampler,
        graphs: Mapping[str, bytes],
        samples: Sequence[ViewSample],
        parts: Array,
        progress: Progress,
    ) -> None:
        self._samples, self._parts, self._graphs = samples, parts, graphs
        self._search, nearest = open_graph(graphs["search"], 1), open_graph(graphs["nearest"], 1)
        progress.advance("Learning synthetic defects", 0)
        self._fine_graphs, excused = self._learn_fine()
        progress.advance("Learning synthetic defects", 0.4)
        grids = [grid for sample in samples for grid in sample.grids]
        self._grid_parts = parts.repeat([len(sample.grids) for sample in samples])
        self._wholes = np.concatenate([grid.whole for grid in grids])
        size = int(np.clip(len(grids) // 5, *REMEMBERED_VIEWS)) * sampler.foundation.patches
        memory, self._owners = learn_patch_memory(open_graph(graphs["search"]), grids, self._grid_parts, size)
        shape_grids = [grid.of_shapes for grid in grids]
        shapes, self._shape_owners = learn_patch_memory(self._search, shape_grids, self._grid_parts, size, whiten=False)
        progress.advance("Learning synthetic defects", 0.7)
        self._patch_graphs = self._learn_patch_discriminator(memory)
        self._blind_fine = [open_graph(graph, 1) for graph in self._fine_graphs.blind_to]
        self._blind_patches = [open_graph(graph, 1) for graph in self._patch_graphs.blind_to]
        self._tones = np.array([sample.tones for sample in samples])
        self._region = sampler.fine.region
        self._fine = FineLevel(sampler.fine, open_graph(self._fine_graphs.all_folds, 1), nearest, excused)
        discriminator, whole = open_graph(self._patch_graphs.all_folds, 1), learn_whole_memory(self._wholes)
        self._patches = PatchLevel(
            sampler.foundation, self._region, self._search, discriminator, nearest, memory, shapes, whole
        )

    def of_all(self) -> tuple[Levels, dict[str, bytes]]:
        """Return the levels that know every part, and their graphs."""
        levels = Levels(self._fine, self._patches, self._pixel_level(np.ones(len(self._parts), bool)))
        return levels, self._with_discriminators(self._fine_graphs.all_folds, self._patch_graphs.all_folds)

    def without(self, parts: Sequence[int] | Array) -> tuple[Levels, dict[str, bytes]]:
        """Return the levels that know nothing of some physical parts of one fold, and their graphs."""
        fold = parts[0] % FOLDS
        patches = replace(
            self._patches,
            discriminator=self._blind_patches[fold],
            memory=without_parts(self._patches.memory, self._owners, parts),
            shapes=without_parts(self._patches.shapes, self._shape_owners, parts),
            whole=learn_whole_memory(self._wholes[~np.isin(self._grid_parts, parts)]),
        )
        fine = replace(self._fine, discriminator=self._blind_fine[fold])
        levels = Levels(fine, patches, self._pixel_level(~np.isin(self._parts, parts)))
        return levels, self._with_discriminators(self._fine_graphs.blind_to[fold], self._patch_graphs.blind_to[fold])

    def _with_discriminators(self, fine: bytes, patches: bytes) -> dict[str, bytes]:
        return {**self._graphs, "critic": fine, "patch_critic": patches}

    def _pixel_level(self, kept: Array) -> PixelLevel:
        tones = self._tones[kept]
        return PixelLevel.from_moments(tones.mean(0), tones.var(0, ddof=1), self._region)

    def _learn_fine(self) -> tuple[Graphs, MemoryBank]:
        """Return the fine discriminator, and an empty bank of excused cells in the units of its features."""
        samples, folds = self._samples, self._parts % FOLDS
        good = np.concatenate([sample.cells for sample in samples])
        painted = (defect for sample in samples for defect in sample.painted_cells)
        kinds, contrasts, bad = map(np.array, zip(*painted, strict=True))
        is_small = kinds != BROAD
        margins = np.float32(_MARGIN * np.log2(contrasts / np.median(contrasts[is_small | ~is_small.any()])) * is_small)
        good_folds = folds.repeat([len(sample.cells) for sample in samples])
        bad_folds = folds.repeat([len(sample.painted_cells) for sample in samples])
        examples = Examples(good, good_folds, bad, bad_folds, kinds, margins, is_small)  # type: ignore[arg-type]
        graphs = train_discriminator(examples, KINDS, int(np.clip(2 * len(samples), *_FINE_STEPS)))
        centre, spread = feature_units(good)
        return graphs, MemoryBank(centre, np.diag(1 / spread), np.zeros((0, len(centre)), np.float32))

    def _learn_patch_discriminator(self, memory: PatchMemory) -> Graphs:
        """Each example is compared with the other parts only, as a new part will be."""
        search = open_graph(self._graphs["search"])
        good, good_folds, bad, bad_folds = [], [], [], []
        for number, (sample, part) in enumerate(zip(self._samples, self._parts.tolist(), strict=True)):
            others = without_parts(memory, self._owners, [part])
            for grid in sample.grids if number % -(-len(self._samples) // _MOST_GRIDS) == 0 else ():
                good.append(others.residuals(search, grid.features, grid.places).descriptors.astype(np.float16))
                good_folds += [part % FOLDS] * len(grid.features)
            for grid, defects in sample.painted_grids:
                for patches in defects:
                    bad.append(others.residuals(search, grid.features[patches], grid.places[patches]).descriptors)
                    bad_folds.append(part % FOLDS)
        kinds, margins, is_small = np.zeros(len(bad), int), np.zeros(len(bad), np.float32), np.zeros(len(bad), bool)
        examples = Examples(
            np.concatenate(good), np.array(good_folds), np.array(bad), np.array(bad_folds), kinds, margins, is_small
        )
        return train_discriminator(examples, 1, _PATCH_STEPS)
