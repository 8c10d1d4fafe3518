"""Teaching what good surfaces look like."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from flawline.appearance.evidence import NOTHING, Knowledge, Limits
from flawline.appearance.features import COARSE, LEVELS, WHOLE, Eyes
from flawline.appearance.memory import Memory, greedy_coreset
from flawline.appearance.model import AppearanceModel, AppearanceSettings
from flawline.core.errors import FlawlineError
from flawline.core.extras import require_extra
from flawline.core.progress import Progress
from flawline.core.types import Array, Image, PathLike
from flawline.datasets.copies import alike_by_look, alike_by_name, join
from flawline.imaging.frames import FrameLimits, usual_sharpness
from flawline.imaging.light import GreyMap, exposure
from flawline.learning.limits import limit_of, odd_one
from flawline.learning.presets import EFFICIENTNET, MOBILENET
from flawline.learning.sampling import Gleaned, for_each, glean
from flawline.learning.weights import backbone_weights
from flawline.learning.wishes import Shot, Wishes
from flawline.modelfile.archive import provenance
from flawline.modelfile.runtime import open_graph

LEAST_PARTS = 3
_REMEMBERED, _MOST_REMEMBERED = 1500, 4000
_FIRST_BACKBONE = 96
"""How many of a coarse patch's features are the small backbone's."""
_WHOLE_FOLDS = 20
_LEAST_STEPS, _MOST_STEPS = 300, 700
_FALSE_REJECTS = 0.03
_MANY_PARTS = 40
_FEW_FALSE_REJECTS = 0.1
"""A part left out of a few looks much stranger to the rest than a new one will to all, so this overstates the rate."""
_LEAST_LIMIT = 5.5
"""A few parts that happen to be very alike do not bring the limit nearer than this."""
_SMALLEST_SEEN = 4
"""A defect needs about this many working pixels across."""
_NO_PEAKS = (NOTHING,) * LEVELS


def _coarse_memory(features: Array) -> tuple[Memory, Array]:
    """Return a memory of patches, and which were chosen. The two backbones count equally.

    Whitening each feature would fit the few taught images too closely.
    """
    variances = [np.full(own.shape[1], own.var(0).sum() + 1e-12) for own in np.hsplit(features, [_FIRST_BACKBONE])]
    memory = Memory(features.mean(0), np.diag(np.concatenate(variances) ** -0.5).astype(np.float32), features)
    chosen = greedy_coreset(points := memory.project(features), _REMEMBERED)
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


def _critic(gleaned: Sequence[Gleaned], folds: Array) -> tuple[bytes, Memory]:
    """Return the critic's graph, and an empty memory in the units of its features."""
    from flawline.learning.networks.critic import Examples, learn_critic

    good = np.concatenate([own.cells for own in gleaned])
    some = good[:: max(1, len(good) // 20_000)].astype(np.float32)
    centre, spread = some.mean(0), some.std(0) + np.float32(0.1 * some.std(0).mean() + 1e-6)
    kinds, contrasts, bad = map(np.array, zip(*(one for own in gleaned for one in own.defects), strict=True))
    good_folds, bad_folds = (np.repeat(folds, [len(own[field]) for own in gleaned]) for field in range(2))
    steps = int(np.clip(2 * len(gleaned), _LEAST_STEPS, _MOST_STEPS))
    graph = learn_critic(Examples(good, good_folds, bad, bad_folds, kinds, contrasts), centre, spread, steps)
    return graph, Memory(centre, np.diag(1 / spread), some[:0])


def _learn(
    eyes: Eyes, shots: Sequence[Shot], gleaned: Sequence[Gleaned], parts: Array, progress: Progress
) -> tuple[bytes, Knowledge, Array]:
    """Return the critic, all knowledge, and each image's (N, levels) peaks by what other physical parts taught."""
    from flawline.learning.networks.critic import FOLDS

    parts = np.unique(parts, return_inverse=True)[1]
    progress.advance("Learning made-up defects", 0)
    critic, excused = _critic(gleaned, parts % FOLDS)
    coarse, chosen = _coarse_memory(np.concatenate([own.coarse for own in gleaned]))
    owners = np.repeat(parts, [len(own.coarse) for own in gleaned])[chosen]
    wholes = np.concatenate([own.whole for own in gleaned])
    knowledge = Knowledge(eyes, open_graph(critic, 1), coarse, _whole_memory(wholes), excused)

    def left_out(number: int, working: Image) -> list[float]:
        fitted, light, fold = eyes.fitted(working), gleaned[number].frame.exposure, parts[number] % FOLDS
        maps = knowledge.fine_maps(fitted, eyes.fine(fitted, light), _NO_PEAKS, slice(fold, fold + 1))
        others = replace(knowledge, coarse=replace(coarse, patches=coarse.patches[_others(owners, parts[number])]))
        return [*map(np.max, maps), others.coarse_map(eyes.coarse(fitted, light)[0]).max(), 0]

    peaks = np.array(list(for_each(left_out, eyes, shots, "Setting limits", progress)))
    looks = len(gleaned[0].whole)
    for fold in np.unique(folds := parts % _WHOLE_FOLDS):
        others = replace(knowledge, whole=_whole_memory(wholes[_others(folds.repeat(looks), fold)]))
        peaks[folds == fold, WHOLE] = others.whole_map(wholes[::looks][folds == fold])
    return critic, knowledge, peaks


def _physical_parts(shots: Sequence[Shot], gleaned: Sequence[Gleaned]) -> Array:
    looks = sorted(alike_by_look(np.array([own.fingerprint for own in gleaned])))
    copies = [*alike_by_name([Path(shot.name) for shot in shots]), *(pair[1:] for pair in looks)]
    parts = np.unique(join([str(index) for index in range(len(shots))], copies), return_inverse=True)[1]
    return parts if parts.max() + 1 >= LEAST_PARTS else np.arange(len(shots))


def teach_appearance(
    shots: Sequence[Shot],
    bad: Sequence[Shot],
    region: Array | None,
    grey_map: GreyMap,
    weights: PathLike | None,
    wishes: Wishes,
    progress: Progress,
) -> AppearanceModel:
    require_extra("train", "the appearance method")
    from flawline.learning.networks.patches import feature_graphs

    files = {name: backbone_weights(name, weights) for name in (MOBILENET, EFFICIENTNET)}
    graphs, licences = feature_graphs(3 if grey_map.colour else 1, files)
    eyes = Eyes(graphs, min(1.0, _SMALLEST_SEEN / (wishes.min_size or 1)), grey_map.exposure, region, 1)
    gleaned = glean(eyes, shots, progress)
    parts, kept = _physical_parts(shots, gleaned), np.arange(len(shots))
    for attempt in range(2):
        taken = [shots[index] for index in kept.tolist()], [gleaned[index] for index in kept.tolist()]
        graphs["critic"], knowledge, peaks = _learn(eyes, *taken, parts[kept], progress)
        if attempt or not (odd := _odd_ones(peaks)):
            break
        for index in kept[odd]:
            progress.say(f"{shots[index].name} is left out: it is unlike the others, and may be a bad part.")
        kept = np.delete(kept, odd)
    limits = _limits(peaks, len(set(parts[kept])))
    limits = limits.model_copy(update={"limit": limits.limit / (wishes.sensitivity or 1)})
    if bad:

        def peaks_of(_: int, working: Image) -> list[float]:
            return [own.max() for own in knowledge.maps(working, exposure(working), limits.usual)]

        known = limits.strengths(np.array(list(for_each(peaks_of, eyes, bad, "Checking", progress))))
        lowering = _lowering(limits.strengths(peaks), known, progress)
        limits = limits.model_copy(update={"limit": limits.limit * lowering})
    rejected = int((limits.strengths(peaks) >= 1).sum())
    progress.say(
        f"Taught the appearance of {len(kept)} images. Each left out in turn, {rejected} of them would be rejected."
    )
    frames = [gleaned[index].frame for index in kept.tolist()]
    settings = AppearanceSettings(
        grey_map=grey_map,
        sharpness=usual_sharpness(frames),
        zoom=eyes.zoom,
        frame=FrameLimits.learn(frames),
        limits=limits,
    )
    eyes = Eyes(graphs, eyes.zoom, grey_map.exposure, region, None)
    knowledge = replace(knowledge, eyes=eyes, critic=open_graph(graphs["critic"]))
    return AppearanceModel(settings, knowledge, provenance(images=len(kept), backbone_licences=licences))


def _others(owners: Array, part: int) -> Array | slice:
    return owners != part if (owners != part).any() else slice(None)


def _units(peaks: Array, share: float) -> Limits:
    """Return limits of one, with each level's spread reaching from its median to this quantile.

    A critic meets surprises in new good parts until it has seen many. Coarse distances count for more where good
    patches lie near remembered ones, as on an object, than on a random surface.
    """
    usual, high = np.quantile(peaks, (0.5, share), axis=0)
    spreads = np.maximum(high - usual, [*[1 + 25 / len(peaks)] * COARSE, 0.1, 0.2])
    spreads[COARSE] *= np.clip(np.exp(usual[COARSE]), 0.7, 1.6)
    return Limits(usual=tuple(usual.tolist()), spreads=tuple(spreads.tolist()))


def _odd_ones(peaks: Array) -> list[int]:
    worst = _units(peaks, 0.9 if len(peaks) >= _MANY_PARTS else 0.7).strengths(peaks)
    left, odd = np.arange(len(worst)), list[int]()
    while (
        len(odd) < 2 + len(worst) // 50
        and len(left) > LEAST_PARTS
        and (found := odd_one(worst[left], 0, 2.5)) is not None
    ):
        odd.append(int(left[found]))
        left = np.delete(left, found)
    return odd


def _limits(peaks: Array, parts: int) -> Limits:
    """Return limits, from (N, levels) peaks of good images, that few of them exceed."""
    units = _units(peaks, 0.9)
    worst = units.strengths(peaks)
    if parts >= _MANY_PARTS:
        return units.model_copy(update={"limit": 1.01 * float(np.quantile(worst, 1 - _FALSE_REJECTS, method="higher"))})
    return units.model_copy(update={"limit": max(limit_of(worst, _FEW_FALSE_REJECTS), _LEAST_LIMIT)})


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


def _with_new(memory: Memory, features: Array, distances: Array | None, enough: float) -> Memory:
    points = memory.project(features)
    patches = np.vstack([memory.patches, points[greedy_coreset(points, _MOST_REMEMBERED, distances, enough)]])
    if len(patches) > _MOST_REMEMBERED:
        raise FlawlineError("--add", "has filled the model's memory", "Teach a new model from all good images")
    return replace(memory, patches=patches)


def add_to_appearance(model: AppearanceModel, shots: Sequence[Shot], progress: Progress) -> AppearanceModel:
    """Return the model with whatever is unusual in the images remembered as good. This needs no PyTorch."""
    eyes, known, usual = model.eyes, model.knowledge, np.array(model.settings.limits.usual)
    for working in for_each(lambda _, working: working, eyes, shots, "Learning patches", progress):
        fitted, light = eyes.fitted(working), exposure(working)
        for tile in eyes.fine(fitted, light):
            suspects = tile.features[(known.logits(tile.features) > usual[:COARSE]).any(1)]
            if len(known.excused.patches) and len(suspects):
                suspects = suspects[~known.is_excused(suspects)]
            if len(suspects):
                near = 0.4 * np.linalg.norm(known.excused.project(suspects), axis=1).min()
                known = replace(known, excused=_with_new(known.excused, suspects, None, near))
        patches, whole = eyes.coarse(fitted, light)
        coarse, wholes = (
            _with_new(memory, features, eyes.distances(memory, features), np.exp(usual[level]))
            for memory, features, level in ((known.coarse, patches.features, COARSE), (known.whole, whole, WHOLE))
        )
        known = replace(known, coarse=coarse, whole=wholes)
    progress.say(f"Added {len(shots)} images.")
    settings = model.settings.model_copy(update={"rules": model.rules, "scale": model.scale})
    return AppearanceModel(
        settings, known, model.provenance | provenance(images=model.provenance["images"] + len(shots))
    )
