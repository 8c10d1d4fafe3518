"""Teaching what good patches look like."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flawline.appearance.features import STRIDES, patches_of
from flawline.appearance.memory import Memory, greedy_coreset
from flawline.appearance.model import AppearanceModel, AppearanceSettings, watched
from flawline.core.errors import FlawlineError
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.types import Array, PathLike
from flawline.datasets.copies import alike_by_look, alike_by_name, fingerprint, join
from flawline.imaging.frames import FrameLimits, FrameStats, frame_stats, usual_sharpness
from flawline.imaging.light import GreyMap
from flawline.learning.extras import backbone_weights, require_train_extra
from flawline.learning.limits import limit_of, odd_one
from flawline.learning.presets import MOBILENET
from flawline.learning.wishes import Shot, Wishes
from flawline.modelfile.archive import provenance
from flawline.modelfile.runtime import Graph, open_graph

LEAST_PARTS = 3
_POOL = 30_000
_REMEMBERED = (600, 1000, 1000)
_AXES = 96
_MOST_ADDED = 1000
_FALSE_REJECTS = 0.02
_MANY_PARTS = 40
_SMALLEST_SEEN = 4
"""A defect needs about this many working pixels across."""


class Seen(NamedTuple):
    levels: list[Array]
    """The (N, D) features of an image's patches on each level."""
    frame: FrameStats
    fingerprint: Array


class Looker(NamedTuple):
    run: Graph
    zoom: float
    region: Array | None

    def at(self, shot: Shot) -> Seen:
        working = shot.working()
        if self.region is not None and self.region.shape != working.shape[:2]:
            raise FlawlineError(
                shot.name, "has another size than the image with the marked region", "Teach from one camera"
            )
        frame, levels = frame_stats(working), [list[Array]() for _ in STRIDES]
        tiles = list(patches_of(self.run, working, frame.exposure, self.zoom))
        wholes = {level: np.empty((rows.stop, columns.stop), bool) for level, (rows, columns), _ in tiles}
        inside = {level: np.broadcast_to(watched(self.region, whole), whole.shape) for level, whole in wholes.items()}
        for level, cells, features in tiles:
            levels[level].append(features[inside[level][cells]])
        return Seen([np.concatenate(own) for own in levels], frame, fingerprint(working))

    def each(self, shots: Sequence[Shot], stage: str, progress: Progress) -> Iterator[Seen]:
        for done, seen in enumerate(map_in_order(self.at, shots, ahead=1), 1):
            progress.advance(stage, done / len(shots))
            yield seen


def _memory(features: Array, count: int) -> tuple[Memory, Array]:
    """Return a memory of patches, and which were chosen. Directions in which good patches vary little count for more."""
    centre = features.mean(0)
    variances, axes = np.linalg.eigh(np.cov(features.T))
    axes = (axes / (variances.clip(0) + 0.01 * variances.mean() + 1e-12) ** WHITEN)[:, -_AXES:].astype(np.float32)
    points = (features - centre) @ axes
    chosen = greedy_coreset(points, count)
    return Memory(centre, axes, points[chosen]), chosen


WHITEN = 0.25


def _remember(pools: Sequence[Sequence[Array]], kept: Array, parts: Array) -> tuple[list[Memory], list[Array]]:
    """Return each level's memory of the kept images' patches, and the physical part that each remembered one is from."""
    memories, owners = [], []
    for level, count in enumerate(_REMEMBERED):
        own = [pools[index][level] for index in kept]
        memory, chosen = _memory(np.concatenate(own), count)
        memories.append(memory)
        owners.append(np.repeat(parts[kept], list(map(len, own)))[chosen])
    return memories, owners


def _peaks(memories: Sequence[Memory], seen: Seen, among: Sequence[Array | slice]) -> list[float]:
    return [
        float(replace(memory, patches=memory.patches[own]).distances(memory.project(features)).max())
        for memory, features, own in zip(memories, seen.levels, among, strict=True)
    ]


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
    from flawline.learning.networks.patches import patch_graph

    graph, licence = patch_graph(MOBILENET, 3 if grey_map.colour else 1, backbone_weights(MOBILENET, weights))
    looker = Looker(open_graph(graph, 1), min(1.0, _SMALLEST_SEEN / (wishes.min_size or 1)), region)
    random, share = np.random.default_rng(0), max(1, _POOL // len(shots))
    pools, frames, prints = [], [], []
    for seen in looker.each(shots, "Learning patches", progress):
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
        memories, owners = _remember(pools, kept, parts)
        left_out = zip(kept, looker.each([shots[index] for index in kept], "Setting limits", progress), strict=True)
        peaks = np.array(
            [_peaks(memories, seen, [_others(own, parts[index]) for own in owners]) for index, seen in left_out]
        )
        if attempt or not (odd := _odd_ones(peaks)):
            break
        for index in kept[odd]:
            progress.say(f"{shots[index].name} is left out: it is unlike the others, and may be a bad part.")
        kept = np.delete(kept, odd)
    limits = _limits(peaks, len(set(parts[kept]))) / (wishes.sensitivity or 1)
    if bad:
        bad_peaks = np.array(
            [_peaks(memories, seen, [slice(None)] * len(STRIDES)) for seen in looker.each(bad, "Checking", progress)]
        )
        limits *= _lowering((peaks / limits).max(1), (bad_peaks / limits).max(1), progress)
    rejected = int(((peaks / limits).max(1) >= 1).sum())
    progress.say(
        f"Taught the appearance of {len(kept)} images. Each left out in turn, {rejected} of them would be rejected."
    )
    frame = FrameLimits.learn([frames[index] for index in kept])
    settings = AppearanceSettings(
        grey_map=grey_map,
        sharpness=usual_sharpness(frames),
        zoom=looker.zoom,
        frame=frame,
        limits=tuple(limits.tolist()),
    )
    facts = provenance(
        images=len(kept), backbone={"name": MOBILENET, "pretrained": licence is not None, "licence": licence}
    )
    return AppearanceModel(settings, graph, memories, region, facts)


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
    units = np.maximum(np.percentile(peaks, 75, axis=0), 1e-3)
    worst = (peaks / units).max(1)
    if parts >= _MANY_PARTS:
        return units * np.quantile(worst, 1 - _FALSE_REJECTS, method="higher") * 1.01
    return units * max(limit_of(worst, _FALSE_REJECTS), 1.1 * worst.max(), 1e-3)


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
    for seen in Looker(model.run, model.settings.zoom, model.region).each(shots, "Learning patches", progress):
        for level, (memory, limit) in enumerate(zip(memories, model.settings.limits, strict=True)):
            points = memory.project(seen.levels[level])
            new = points[greedy_coreset(points, _MOST_ADDED + 1, memory.distances(points), 0.75 * limit)]
            memories[level] = replace(memory, patches=np.vstack([memory.patches, new]))
            if len(memories[level].patches) > _REMEMBERED[level] + _MOST_ADDED:
                raise FlawlineError("--add", "has filled the model's memory", "Teach a new model from all good images")
    progress.say(f"Added {len(shots)} images.")
    settings = model.settings.model_copy(update={"rules": model.rules, "scale": model.scale})
    facts = model.provenance | provenance(images=model.provenance["images"] + len(shots))
    return AppearanceModel(settings, model.graph, memories, model.region, facts)
