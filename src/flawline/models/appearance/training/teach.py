"""Teaching what good surfaces look like."""

from collections.abc import Sequence
from copy import replace
from pathlib import Path

import numpy as np

from flawline.core.extras import require_extra
from flawline.core.progress import Progress
from flawline.core.types import Array, Image, PathLike
from flawline.datasets.copies import alike_by_look, alike_by_name, join
from flawline.imaging.frames import FrameLimits, usual_sharpness
from flawline.imaging.light import GreyMap, exposure
from flawline.modelfile.archive import provenance
from flawline.modelfile.runtime import open_graph
from flawline.models.appearance.evidence import NOTHING, Knowledge
from flawline.models.appearance.features import LEVELS, WHOLE, FeatureExtractor
from flawline.models.appearance.memory import Memory, greedy_coreset
from flawline.models.appearance.model import AppearanceModel, AppearanceSettings
from flawline.models.appearance.training.limits import LEAST_PARTS, limits_for, lowering, odd_ones
from flawline.models.appearance.training.sampling import Gleaned, for_each, glean
from flawline.models.options import TeachingImage, TeachOptions
from flawline.nn.weights import EFFICIENTNET, MOBILENET, backbone_weights

_REMEMBERED = 1500
_FIRST_BACKBONE = 96
"""How many of a coarse patch's features are the small backbone's."""
_WHOLE_FOLDS = 20
_LEAST_STEPS, _MOST_STEPS = 300, 700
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
    from flawline.models.appearance.training.discriminator import Examples, learn_critic

    good = np.concatenate([own.cells for own in gleaned])
    some = good[:: max(1, len(good) // 20_000)].astype(np.float32)
    centre, spread = some.mean(0), some.std(0) + np.float32(0.1 * some.std(0).mean() + 1e-6)
    kinds, contrasts, bad = map(np.array, zip(*(one for own in gleaned for one in own.defects), strict=True))
    good_folds = folds.repeat([len(own.cells) for own in gleaned])
    bad_folds = folds.repeat([len(own.defects) for own in gleaned])
    steps = int(np.clip(2 * len(gleaned), _LEAST_STEPS, _MOST_STEPS))
    graph = learn_critic(Examples(good, good_folds, bad, bad_folds, kinds, contrasts), centre, spread, steps)
    return graph, Memory(centre, np.diag(1 / spread), some[:0])


def _learn(
    eyes: FeatureExtractor, shots: Sequence[TeachingImage], gleaned: Sequence[Gleaned], parts: Array, progress: Progress
) -> tuple[bytes, Knowledge, Array]:
    """Return the critic, all knowledge, and each image's (N, levels) peaks by what other physical parts taught."""
    from flawline.models.appearance.training.discriminator import FOLDS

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


def _physical_parts(shots: Sequence[TeachingImage], gleaned: Sequence[Gleaned]) -> Array:
    looks = sorted(alike_by_look(np.array([own.fingerprint for own in gleaned])))
    copies = [*alike_by_name([Path(shot.name) for shot in shots]), *(pair[1:] for pair in looks)]
    parts = np.unique(join([str(index) for index in range(len(shots))], copies), return_inverse=True)[1]
    return parts if parts.max() + 1 >= LEAST_PARTS else np.arange(len(shots))


def teach_appearance(
    shots: Sequence[TeachingImage],
    bad: Sequence[TeachingImage],
    region: Array | None,
    grey_map: GreyMap,
    weights: PathLike | None,
    options: TeachOptions,
    progress: Progress,
) -> AppearanceModel:
    require_extra("train", "the appearance method")
    from flawline.models.appearance.training.feature_graphs import feature_graphs

    files = {name: backbone_weights(name, weights) for name in (MOBILENET, EFFICIENTNET)}
    graphs, licences = feature_graphs(3 if grey_map.colour else 1, files)
    eyes = FeatureExtractor(graphs, min(1.0, _SMALLEST_SEEN / (options.min_size or 1)), grey_map.exposure, region, 1)
    gleaned = glean(eyes, shots, progress)
    parts, kept = _physical_parts(shots, gleaned), np.arange(len(shots))
    for attempt in range(2):
        taken = [shots[index] for index in kept.tolist()], [gleaned[index] for index in kept.tolist()]
        graphs["critic"], knowledge, peaks = _learn(eyes, *taken, parts[kept], progress)
        if attempt or not (odd := odd_ones(peaks)):
            break
        for index in kept[odd]:
            progress.say(f"{shots[index].name} is left out: it is unlike the others, and may be a bad part.")
        kept = np.delete(kept, odd)
    limits = limits_for(peaks, len(set(parts[kept]))).sharpened(options.sensitivity or 1)
    if bad:

        def peaks_of(_: int, working: Image) -> list[float]:
            return [own.max() for own in knowledge.maps(working, exposure(working), limits.usual)]

        known = limits.strengths(np.array(list(for_each(peaks_of, eyes, bad, "Checking", progress))))
        factor = lowering(limits.strengths(peaks), known, progress)
        limits = limits.model_copy(update={"limit": limits.limit * factor})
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
    eyes = FeatureExtractor(graphs, eyes.zoom, grey_map.exposure, region, None)
    knowledge = replace(knowledge, eyes=eyes, critic=open_graph(graphs["critic"], eyes.threads))
    return AppearanceModel(settings, knowledge, provenance(images=len(kept), backbone_licences=licences))


def _others(owners: Array, part: int) -> Array | slice:
    return owners != part if (owners != part).any() else slice(None)
