"""Building the patch level's memories from good views' patches. N patches; D features."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from flawline.core.types import Array
from flawline.modelfile.runtime import Graph
from flawline.models.appearance.levels.patches import NEIGHBOURS, PatchGrid, PatchMemory
from flawline.models.appearance.memory import MemoryBank

REMEMBERED_VIEWS = 16, 32
"""The memory holds as many patches as this many views: a fifth of them all, within these bounds. More take longer."""
LEFT_OUT_GROUPS = 42
"""Parts are left out in no more groups than this, so that hundreds need no more fits than a few dozen.

It is a multiple of the discriminators' folds, so that a group lies in one fold.
"""
_SEARCH_AXES = 64
"""Neighbours found on these many principal axes explain a patch as well as those found on all."""
_CANDIDATES = 80_000
"""The most patches that the memory is chosen from."""
_FITTED = 8000
"""How many patches the axes, the whitening and the expected distance are fitted to."""
_CORESET_ROUNDS = 6
_SHRINKAGE = 0.1
"""This share of the mean variance is added in every direction, so that one which few parts show is not blown up."""
_RIDGE = 300.0
"""Holds the slopes of the expected distance; it is about what 300 patches without any trend would do."""
_LAYOUT_CELLS = 5
"""Along each side of a view, for telling whether its features keep to their places."""
_BLOCK = 2000
"""Patches that are compared with the memory at once."""


def learn_patch_memory(
    search: Graph, grids: Sequence[PatchGrid], parts: Array, size: int, whiten: bool = True
) -> tuple[PatchMemory, Array]:
    """Return a memory of about `size` patches, and the physical part that each is from. `parts` has each grid's.

    Unless it is to `whiten`, its distances are plain ones.
    """
    random = np.random.default_rng(0)
    owners = np.repeat(parts, [len(grid.features) for grid in grids])
    order = random.permutation(len(owners))[:_CANDIDATES]
    owners = owners[order]
    features = np.concatenate([grid.features for grid in grids])[order].astype(np.float32)
    places = np.concatenate([grid.places for grid in grids])[order]
    centre = features.mean(0)
    features -= centre
    variances, directions = np.linalg.eigh(features[:_FITTED].T @ features[:_FITTED] / len(features[:_FITTED]))
    axes = np.ascontiguousarray(directions[:, -_SEARCH_AXES:])
    place_weight = np.sqrt(variances.sum(keepdims=True)) * min(1, 2 * _share_of_layout(features, places))
    kept = _coreset(np.column_stack([features @ axes, places * place_weight]), size)
    plain = np.eye(len(centre), dtype=np.float32)
    # Rounded as they will be stored, so that the limits are those of the saved model.
    values = features[kept].astype(np.float16).astype(np.float32)
    memory = PatchMemory(centre, axes, place_weight, values, places[kept], plain, np.zeros_like(centre))
    if whiten:
        fitted = slice(-_FITTED, None)
        memory = _whitened(search, memory, owners[kept], features[fitted] + centre, places[fitted], owners[fitted])
    return memory, owners[kept]


def without_parts(memory: PatchMemory, owners: Array, parts: Sequence[int] | Array) -> PatchMemory:
    """Return a memory without some physical parts' patches, unless too few would be left."""
    others = ~np.isin(owners, parts)
    return memory.only(others) if others.sum() >= NEIGHBOURS else memory


def learn_whole_memory(features: Array) -> MemoryBank:
    """Return a bank whose distance is Mahalanobis's from the views' mean (Rippel et al., 2020)."""
    centre, spread = features.mean(0), features.std(0)
    spread = spread + _SHRINKAGE * spread.mean() + 1e-9
    scaled = (features - centre) / spread
    factor = np.linalg.cholesky(scaled.T @ scaled / len(features) + _SHRINKAGE * np.eye(len(centre)))
    axes = (np.linalg.inv(factor).T / spread[:, None]).astype(np.float32)
    return MemoryBank(centre, axes, np.zeros((1, len(centre)), np.float32))


def _share_of_layout(features: Array, places: Array) -> float:
    """Return the share of the centred features' variance that their rough place in the view explains."""
    cells = ((places + 0.5) * _LAYOUT_CELLS).astype(int) @ (_LAYOUT_CELLS, 1)
    explained = sum(np.square(features[cells == cell].sum(0)).sum() / (cells == cell).sum() for cell in set(cells))
    return float(explained / (np.square(features).sum() + 1e-9))


def _coreset(points: Array, size: int) -> Array:
    """Return the indices of `size` shuffled points: the first half as they come, and then, in rounds, the farthest.

    The first half shows what is common, and the rest keeps what is rare from being taken for a defect.
    """
    if len(points) <= size:
        return np.arange(len(points))
    squares = np.einsum("ij,ij->i", points, points)
    distances = np.full(len(points), np.inf, np.float32)
    chosen = [np.arange(size // 2)]
    for _ in range(_CORESET_ROUNDS):
        newest = chosen[-1]
        for start in range(0, len(points), _BLOCK):
            block = slice(start, start + _BLOCK)
            nearest = (squares[newest] - 2 * points[block] @ points[newest].T).min(1) + squares[block]
            distances[block] = np.minimum(distances[block], nearest)
        distances[newest] = -np.inf
        chosen.append(np.argsort(-distances)[: max(1, size // 2 // _CORESET_ROUNDS)])
    return np.concatenate(chosen)


def _whitened(
    search: Graph, memory: PatchMemory, owners: Array, features: Array, places: Array, parts: Array
) -> PatchMemory:
    """Return the memory with what good patches show when their own physical part is left out of it."""
    groups = parts % LEFT_OUT_GROUPS
    found = []
    for group in np.unique(groups):
        others = without_parts(memory, owners % LEFT_OUT_GROUPS, [group])
        found.append(others.residuals(search, features[groups == group], places[groups == group]))
    residuals = np.concatenate([residuals.whitened for residuals in found])
    neighbours = np.concatenate([residuals.neighbours for residuals in found])
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening = directions / np.sqrt(np.maximum(variances, 0) + _SHRINKAGE * variances.mean() + 1e-6)
    distances = np.log(np.linalg.norm(residuals @ whitening, axis=1) + 1e-2)
    neighbours -= neighbours.mean(0)
    normal = neighbours.T @ neighbours + _RIDGE * np.eye(neighbours.shape[1])
    slopes = np.linalg.solve(normal, neighbours.T @ (distances - distances.mean()))
    return replace(memory, whitening=whitening.astype(np.float32), slopes=slopes.astype(np.float32))
