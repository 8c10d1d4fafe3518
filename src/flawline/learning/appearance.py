"""Teaching what good patches look like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flawline.appearance.features import LEVELS, WHOLE, Eyes, Patches
from flawline.appearance.memory import Memory, greedy_coreset
from flawline.appearance.model import AppearanceModel, AppearanceSettings
from flawline.core.errors import FlawlineError
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.types import Array, PathLike
from flawline.datasets.copies import alike_by_look, alike_by_name, fingerprint, join
from flawline.imaging.frames import FrameLimits, FrameStats, frame_stats, usual_sharpness
from flawline.imaging.light import GreyMap
from flawline.learning.extras import backbone_weights, require_train_extra
from flawline.learning.limits import limit_of, odd_one
from flawline.learning.presets import EFFICIENTNET, MOBILENET
from flawline.learning.wishes import Shot, Wishes
from flawline.modelfile.archive import provenance

LEAST_PARTS = 3
_BACKBONES = {"fine": (MOBILENET, (2, 3)), "coarse": (EFFICIENTNET, (5, 7))}
_POOL = 16_000
_REMEMBERED = (400, 600, 1500)
_FOLDS = 20
_MOST_REMEMBERED = 2500
_ROOM = (1.3, 1.2, 1.0, 1.0)
"""Dust and grain make the two fine levels' peaks scatter most, so their limits stand further out."""
_FALSE_REJECTS = 0.02
_MANY_PARTS = 40
_FEW_FALSE_REJECTS = 0.1
"""A part left out of a few looks much stranger to the rest than a new one will to all, so this overstates the rate."""
_SMALLEST_SEEN = 4
"""A defect needs about this many working pixels across."""


class Seen(NamedTuple):
    levels: list[Array]
    """The (N, D) features of an image's patches on each level."""
    tiles: list[Patches]
    shapes: list[tuple[int, int]]
    frame: FrameStats
    fingerprint: Array


def _see(eyes: Eyes, shots: Sequence[Shot], stage: str, progress: Progress) -> Iterator[Seen]:
    def see(shot: Shot) -> Seen:
        working = shot.working()
        if eyes.region is not None and eyes.region.shape != working.shape[:2]:
            raise FlawlineError(
                shot.name, "has another size than the image with the marked region", "Teach from one camera"
            )
        tiles = list(eyes.look(working, (frame := frame_stats(working)).exposure))
        levels = [np.concatenate([own.features for own in tiles if own.level == level]) for level in range(LEVELS)]
        return Seen(levels, tiles, eyes.shapes(working), frame, fingerprint(working))

    for done, seen in enumerate(map_in_order(see, shots, ahead=1), 1):
        progress.advance(stage, done / len(shots))
        yield seen


def _patch_memory(features: Array, count: int, split: int) -> tuple[Memory, Array]:
    """Return a memory of patches, and which were chosen. The features before and after `split` count equally.

    Whitening each feature would fit the few taught images too closely.
    """
    variances = [np.full(own.shape[1], own.var(0).sum() + 1e-12) for own in np.hsplit(features, [split])]
    memory = Memory(features.mean(0), np.diag(np.concatenate(variances) ** -0.5).astype(np.float32), features)
    chosen = greedy_coreset(points := memory.project(features), count)
    return replace(memory, patches=points[chosen]), chosen


def _whole_memory(features: Array) -> Memory:
    """Return a memory whose distance is Mahalanobis's from the images' mean (Rippel et al., 2020)."""
    centre, spread = features.mean(0), features.std(0)
    spread = spread + 0.1 * spread.mean() + 1e-9
    scaled = (features - centre) / spread
    factor = np.linalg.cholesky(scaled.T @ scaled / len(features) + 0.1 * np.eye(len(centre)))
    return Memory(
        centre, (np.linalg.inv(factor).T / spread[:, None]).astype(np.float32), np.zeros((1, len(centre)), np.float32)
    )


def _learn(
    eyes: Eyes, shots: Sequence[Shot], pools: Sequence[Sequence[Array]], parts: Array, progress: Progress
) -> tuple[list[Memory], Array]:
    """Return the memories, and each image's (N, levels) peaks against what the other physical parts gave to them."""
    memories, owners = [], []
    for level, count in enumerate(_REMEMBERED):
        memory, chosen = _patch_memory(np.concatenate([own[level] for own in pools]), count, pools[0][1].shape[1])
        memories.append(memory)
        owners.append(np.repeat(parts, [len(own[level]) for own in pools])[chosen])
    wholes, peaks = np.concatenate([own[WHOLE] for own in pools]), np.zeros((len(shots), LEVELS))
    for index, seen in enumerate(_see(eyes, shots, "Setting limits", progress)):
        others = [
            replace(memory, patches=memory.patches[_others(own, parts[index])])
            for memory, own in zip(memories, owners, strict=True)
        ]
        peaks[index, :WHOLE] = _peaks(eyes, others, seen)
    for fold in np.unique(folds := parts % _FOLDS):
        memory = _whole_memory(wholes[_others(folds, fold)])
        peaks[folds == fold, WHOLE] = eyes.distances(memory, wholes[folds == fold])
    return [*memories, _whole_memory(wholes)], peaks


def _peaks(eyes: Eyes, memories: Sequence[Memory], seen: Seen) -> list[float]:
    return [float(own.max()) for own in eyes.maps(memories, seen.shapes, seen.tiles)]


def teach_appearance(
    shots: Sequence[Shot],
    bad: Sequence[Shot],
    region: Array | None,
    grey_map: GreyMap,
    weights: PathLike | None,
    wishes: Wishes,
    progress: Progress,
) -> AppearanceModel:
    require_train_extra("the appearance method")
    from flawline.learning.networks.patches import nearest_graph, patch_graph

    graphs, licences = {"nearest": nearest_graph()}, {}
    for role, (name, cuts) in _BACKBONES.items():
        graphs[role], licences[name] = patch_graph(
            name, 3 if grey_map.colour else 1, backbone_weights(name, weights), cuts
        )
    eyes = Eyes(graphs, min(1.0, _SMALLEST_SEEN / (wishes.min_size or 1)), grey_map.exposure, region, 1)
    random, share = np.random.default_rng(0), max(1, _POOL // len(shots))
    pools, frames, prints = [], [], []
    for seen in _see(eyes, shots, "Learning patches", progress):
        pools.append([own[random.permutation(len(own))[:share]] for own in seen.levels])
        frames.append(seen.frame)
        prints.append(seen.fingerprint)
    copies = [
        *alike_by_name([Path(shot.name) for shot in shots]),
        *(pair[1:] for pair in sorted(alike_by_look(np.array(prints)))),
    ]
    parts = np.unique(join([str(index) for index in range(len(shots))], copies), return_inverse=True)[1]
    parts = parts if parts.max() + 1 >= LEAST_PARTS else np.arange(len(shots))

    kept = np.arange(len(shots))
    for attempt in range(2):
        taken = [shots[index] for index in kept.tolist()]
        memories, peaks = _learn(eyes, taken, [pools[index] for index in kept], parts[kept], progress)
        if attempt or not (odd := _odd_ones(peaks)):
            break
        for index in kept[odd]:
            progress.say(f"{shots[index].name} is left out: it is unlike the others, and may be a bad part.")
        kept = np.delete(kept, odd)
    limits = _limits(peaks, len(set(parts[kept]))) / (wishes.sensitivity or 1)
    if bad:
        bad_peaks = np.array([_peaks(eyes, memories, seen) for seen in _see(eyes, bad, "Checking", progress)])
        limits *= _lowering((peaks / limits).max(1), (bad_peaks / limits).max(1), progress)
    rejected = int(((peaks / limits).max(1) >= 1).sum())
    progress.say(
        f"Taught the appearance of {len(kept)} images. Each left out in turn, {rejected} of them would be rejected."
    )
    frame = FrameLimits.learn([frames[index] for index in kept])
    settings = AppearanceSettings(
        grey_map=grey_map,
        sharpness=usual_sharpness(frames),
        zoom=eyes.zoom,
        frame=frame,
        limits=tuple(limits.tolist()),
    )
    facts = provenance(images=len(kept), backbone_licences=licences)
    return AppearanceModel(settings, Eyes(graphs, eyes.zoom, grey_map.exposure, region, None), memories, facts)


def _others(owners: Array, part: int) -> Array | slice:
    return owners != part if (owners != part).any() else slice(None)


def _odd_ones(peaks: Array) -> list[int]:
    worst = (peaks / np.maximum(np.median(peaks, axis=0), 1e-9)).max(1)
    left, odd = np.arange(len(worst)), list[int]()
    while (
        len(odd) < 2 + len(worst) // 50
        and len(left) > LEAST_PARTS
        and (found := odd_one(worst[left], 0, 1.5)) is not None
    ):
        odd.append(int(left[found]))
        left = np.delete(left, found)
    return odd


def _limits(peaks: Array, parts: int) -> Array:
    """Return each level's limit, from (N, levels) peaks of good images, such that few of them exceed any."""
    units = np.maximum(np.percentile(peaks, 75, axis=0), 1e-3) * _ROOM
    worst = (peaks / units).max(1)
    if parts >= _MANY_PARTS:
        return units * np.quantile(worst, 1 - _FALSE_REJECTS, method="higher") * 1.01
    return units * max(limit_of(worst, _FEW_FALSE_REJECTS), 1.01 * worst.max(), 1e-3)


def _lowering(good: Array, bad: Array, progress: Progress) -> float:
    """Return the factor that makes the limit reject every known bad part, with as much room as the good ones leave."""
    factor = min(
        1.0,
        max(
            (good.max() + bad.min()) / 2 if good.max() < bad.min() else 0,
            0.97 * bad.min() * (good.max() >= bad.min()),
            1e-3,
        ),
    )
    caught = f"{(bad >= 1).sum()} of the {len(bad)} known bad parts exceed the good parts' limit"
    progress.say(
        f"{caught}." if factor == 1 else f"{caught}; it is lowered by {1 - factor:.0%} to reject them all with room."
    )
    return float(factor)


def add_to_appearance(model: AppearanceModel, shots: Sequence[Shot], progress: Progress) -> AppearanceModel:
    """Return the model with those patches of the images remembered that come near its limits. This needs no PyTorch."""
    memories = list(model.memories)
    for seen in _see(model.eyes, shots, "Learning patches", progress):
        for level, (memory, limit) in enumerate(zip(memories, model.settings.limits, strict=True)):
            points = memory.project(seen.levels[level])
            new = points[
                greedy_coreset(points, _MOST_REMEMBERED, model.eyes.distances(memory, seen.levels[level]), 0.75 * limit)
            ]
            memories[level] = replace(memory, patches=np.vstack([memory.patches, new]))
            if len(memories[level].patches) > _MOST_REMEMBERED:
                raise FlawlineError("--add", "has filled the model's memory", "Teach a new model from all good images")
    progress.say(f"Added {len(shots)} images.")
    settings = model.settings.model_copy(update={"rules": model.rules, "scale": model.scale})
    facts = model.provenance | provenance(images=model.provenance["images"] + len(shots))
    return AppearanceModel(settings, model.eyes, memories, facts)
