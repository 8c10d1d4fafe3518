"""Teaching what good parts and surfaces look like."""

import time
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from flawline.core.defects import score_of
from flawline.core.errors import FlawlineError
from flawline.core.extras import require_extra
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.rules import Rules
from flawline.core.types import Array
from flawline.datasets.copies import alike_by_look, alike_by_name, join
from flawline.imaging.frame_checks import FrameLimits, FrameStats, frame_stats, usual_sharpness
from flawline.locate.correlation import Match
from flawline.modelfile.archive import provenance
from flawline.models.appearance.fusion import Limits
from flawline.models.appearance.levels.fine import FineFeatures
from flawline.models.appearance.levels.maps import KINDS, UNWATCHED
from flawline.models.appearance.levels.patches import BLOCKS, LAST_BLOCK, PatchLevel
from flawline.models.appearance.levels.pixels import grid_size
from flawline.models.appearance.model import AppearanceModel, AppearanceSettings, Levels
from flawline.models.appearance.training.finder import is_round, learn_finder
from flawline.models.appearance.training.limits import LEAST_PARTS, learn_limits, odd_ones, strengths_of
from flawline.models.appearance.training.memories import LEFT_OUT_GROUPS
from flawline.models.appearance.training.sampling import Sampler, TeachingView, ViewSample, for_each_view
from flawline.models.appearance.views import FixedWindow, PartFinder, View
from flawline.models.foundation import FoundationFeatures
from flawline.models.options import TeachingImage, spread_over
from flawline.models.teaching.candidate import Candidate, Lesson, left_out_count

if TYPE_CHECKING:
    from flawline.models.appearance.training.levels import LearnedLevels

MOST_VIEWS = 400
"""More add little, and take minutes."""
_SMALLEST_SEEN = 4
"""A defect needs about this many pixels across at the fine level's zoom."""
_NUDGE = 4.0
"""Degrees by which copies of a view are turned."""
_NO_PEAKS = (UNWATCHED,) * KINDS
_LEVELS_OVER_BACKBONES = 1.15
"""About how much longer a whole inspection takes than its locator and backbones."""
_STRAY_ROOM = 2.0
"""Times what lay beside the taught parts."""


class Resolution(NamedTuple):
    """How closely a model looks."""

    patches: int
    fine_zoom: float


RESOLUTIONS = Resolution(640, 1), Resolution(400, 1), Resolution(220, 1), Resolution(110, 0.5), Resolution(50, 0.25)
"""From the most accurate to the fastest. More patches than the first found no more defects on development data."""


class _Scene(NamedTuple):
    """What one teaching image shows."""

    matches: list[Match | None]
    """None stands for the fixed view."""
    frame: FrameStats
    leftover: float


class AppearanceTeacher:
    """Teaches one lesson at any `Resolution`. Raises FlawlineError if the images or the installation forbid it."""

    def __init__(self, lesson: Lesson, finder: PartFinder | None, progress: Progress) -> None:
        if len(lesson.images) < LEAST_PARTS:
            raise FlawlineError("appearance", f"needs at least {LEAST_PARTS} images", "Give ten or more good parts")
        require_extra("train", "the appearance method")
        from flawline.models.appearance.training.feature_graphs import feature_graphs

        self._lesson, self._progress, self._messages = lesson, progress, list[str]()
        progress.advance("Loading the backbones", 0)
        colours = 3 if lesson.grey_map.colour else 1
        self._graphs, self._licences = feature_graphs(colours, lesson.weights, (*BLOCKS, LAST_BLOCK))
        progress.advance("Finding the part", 0)
        if finder is None and (lesson.locating is not None or lesson.region is None):
            finder = learn_finder(lesson.images, lesson.region, lesson.locating, lesson.options)
        self._finder = finder or FixedWindow(lesson.region)
        if lesson.options.parts and not finder:
            raise FlawlineError("--parts", "needs parts that can be located", "Mark one with --locate")
        self._images = spread_over(lesson.images, MOST_VIEWS)
        self._scenes = list(map_in_order(self._scene, self._images, ahead=1))
        self._views = spread_over(list(self._teaching_views()), MOST_VIEWS)
        if len(self._views) < LEAST_PARTS:
            raise FlawlineError("appearance", f"needs at least {LEAST_PARTS} whole parts", "Give ten or more")

    def least_ms(self, resolution: Resolution) -> float:
        """Return about how long an inspection would take on this machine, without teaching."""
        sampler, working = self._sampler(resolution, None), self._images[self._views[0].image].working()
        times = []
        for _ in range(3):
            start = time.perf_counter()
            for view in self._finder.views(working):
                list(sampler.fine.tiles(sampler.fine.resized(view.pixels), view.exposure))
                sampler.foundation.tokens(sampler.foundation.resized(view.pixels), view.exposure)
            times.append(time.perf_counter() - start)
        return 1000 * _LEVELS_OVER_BACKBONES * min(times)

    def teach(self, resolution: Resolution) -> Candidate:
        """Return the model, with its twin for the self-test."""
        from flawline.models.appearance.training.levels import LearnedLevels

        sampler, views, messages = self._sampler(resolution, 1), self._views, list(self._messages)
        samples = for_each_view(sampler.sample, views, "Learning patches", self._progress)
        for may_leave_out in (True, False):
            parts = self._physical_parts(views, samples)
            learned = LearnedLevels(sampler, self._graphs, samples, parts, self._progress)
            maps, synthetic = self._left_out_evidence(learned, views, samples, parts)
            if not (odd := odd_ones(maps) if may_leave_out else []):
                break
            names = (self._images[views[index].image].name for index in odd)
            messages += [f"{name} is left out: it is unlike the others, and may be a bad part." for name in names]
            views = [view for index, view in enumerate(views) if index not in odd]
            samples = [sample for index, sample in enumerate(samples) if index not in odd]
        limits, false_rejects = learn_limits(maps, synthetic)
        limits = limits.sharpened(self._lesson.options.sensitivity or 1)
        used = sorted({view.image for view in views})
        model = self._model(sampler, limits, used, *learned.of_all())
        hidden = _parts_to_leave_out(parts)
        twin = self._model(sampler, limits, used, *learned.without(hidden))
        seen = {view.image for view, part in zip(views, parts, strict=True) if part not in hidden}
        left_out = [self._images[index] for index in used if index not in seen]
        scores = np.array([score_of(strength) for strength in strengths_of(limits, maps)])
        messages.append(f"Taught the appearance of {self._description()} from {len(used)} images.")
        aim = None if self._lesson.options.sensitivity else false_rejects
        return Candidate("appearance", model, twin, left_out, scores, messages, aim)

    def _scene(self, image: TeachingImage) -> _Scene:
        working, finder = image.working(), self._finder
        if isinstance(finder, FixedWindow):
            if not finder.fits(working):
                cause = "has another size than the image with the marked region"
                raise FlawlineError(image.name, cause, "Teach from one camera")
            return _Scene([None], frame_stats(working), 0)
        views = finder.views(working)
        leftover = finder.leftover(working, views)[0] if views and finder.settings.max_stray else 0
        whole = [view for view in views if finder.part(view, working.shape).whole]
        return _Scene([view.match for view in whole], frame_stats(working), leftover)

    def _teaching_views(self) -> Iterator[TeachingView]:
        for number, (image, scene) in enumerate(zip(self._images, self._scenes, strict=True)):
            if not scene.matches:
                self._messages.append(f"{image.name} is left out: it does not show the whole part that the others do.")
            yield from (TeachingView(number, partial(self._view, image, match)) for match in scene.matches)

    def _view(self, image: TeachingImage, match: Match | None) -> View:
        if match and isinstance(self._finder, PartFinder):
            return self._finder.view(image.working(), match)
        return self._finder.views(image.working())[0]

    def _sampler(self, resolution: Resolution, threads: int | None) -> Sampler:
        finder, options = self._finder, self._lesson.options
        exposure = finder.settings.exposure if isinstance(finder, PartFinder) else self._lesson.grey_map.exposure
        zoom = min(resolution.fine_zoom, _SMALLEST_SEEN / (options.min_size or 1))
        fine = FineFeatures(self._graphs["fine"], zoom, exposure, finder.region, threads)
        foundation = FoundationFeatures(self._graphs["foundation"], resolution.patches, exposure, threads)
        # The light on a round part comes from any side, whether or not the part can be turned upright.
        any_angle = isinstance(finder, PartFinder) and is_round(finder)
        cells = grid_size(self._views[0].view().pixels.shape)
        return Sampler(fine, foundation, cells, 180 if any_angle else _NUDGE, len(self._views))

    def _physical_parts(self, views: Sequence[TeachingView], samples: Sequence[ViewSample]) -> Array:
        """Return a number for each view, which copies and other exposures of one physical part share."""
        pairs = list(alike_by_name([Path(self._images[view.image].name) for view in views]))
        # Upright views of different parts look alike too, so only a frame's look can tell of a copy.
        if isinstance(self._finder, FixedWindow):
            looks = sorted(alike_by_look(np.array([sample.fingerprint for sample in samples])))
            pairs += [(first, second) for _, first, second in looks]
        parts = np.unique(join([str(index) for index in range(len(views))], pairs), return_inverse=True)[1]
        return parts if parts.max() + 1 >= LEAST_PARTS else np.arange(len(views))

    def _left_out_evidence(
        self, learned: LearnedLevels, views: Sequence[TeachingView], samples: Sequence[ViewSample], parts: Array
    ) -> tuple[list[list[Array]], Array]:
        """Return each view's maps by levels that do not know its part, and their peak on each synthetic defect."""
        maps: list[list[Array]] = [[] for _ in views]
        synthetic: list[float] = []

        def leave_out(group: Array) -> None:
            levels = learned.without(np.unique(parts[group]))[0]
            assert isinstance(levels.patches, PatchLevel) and levels.pixels
            for index in group.tolist():
                view, sample = views[index].view(), samples[index]
                fine = levels.fine.maps(view.pixels, view.exposure, _NO_PEAKS)
                maps[index] = [*fine, *levels.patches.maps_of(sample.grids[0]), levels.pixels.map_of(sample.tones)]
                for grid, defects in sample.painted_grids:
                    evidence = levels.patches.maps_of(grid)[0][grid.watched]
                    synthetic.extend(evidence[patches].max() for patches in defects)

        groups = [np.flatnonzero(parts % LEFT_OUT_GROUPS == group) for group in np.unique(parts % LEFT_OUT_GROUPS)]
        for done, _ in enumerate(map_in_order(leave_out, groups, ahead=1), 1):
            self._progress.advance("Setting limits", done / len(groups))
        return maps, np.array(synthetic)

    def _model(
        self, sampler: Sampler, limits: Limits, used: Sequence[int], levels: Levels, graphs: Mapping[str, bytes]
    ) -> AppearanceModel:
        """Return the model of the images `used`, as it opens from its file."""
        scenes, finder = [self._scenes[index] for index in used], self._finder
        frames = [scene.frame for scene in scenes]
        if isinstance(finder, PartFinder) and finder.settings.max_stray:
            max_stray = max(finder.settings.max_stray, _STRAY_ROOM * max(scene.leftover for scene in scenes))
            finder = replace(finder, settings=finder.settings.model_copy(update={"max_stray": max_stray}))
        settings = AppearanceSettings(
            grey_map=self._lesson.grey_map,
            sharpness=usual_sharpness(frames),
            rules=self._rules(scenes),
            zoom=sampler.fine.zoom,
            patches=sampler.foundation.patches,
            finder=finder.settings if isinstance(finder, PartFinder) else None,
            frame=FrameLimits.learn(frames),
            limits=limits,
        )
        facts = provenance(images=len(used), backbone_licences=self._licences)
        return AppearanceModel.from_file(AppearanceModel(settings, finder, levels, graphs, facts).contents())

    def _rules(self, scenes: Sequence[_Scene]) -> Rules:
        """If every image shows as many parts, one more is a doubled part and one fewer a missing one."""
        if isinstance(self._finder, FixedWindow):
            return Rules()
        counts = {len(scene.matches) for scene in scenes}
        if self._lesson.options.parts or len(counts) > 1:
            return Rules(min_parts=self._lesson.options.parts or 1)
        return Rules(min_parts=min(counts), max_parts=max(counts))

    def _description(self) -> str:
        finder = self._finder
        if isinstance(finder, FixedWindow):
            return "the whole frame" if finder.marked is None else "the marked region, which is fixed in the frame,"
        _, _, width, height = cv2.boundingRect(finder.body.view(np.uint8))
        angle = min(finder.settings.max_angle or 180, finder.locator.max_angle)
        turned = "at any angle" if angle >= 180 or is_round(finder) else f"turned by up to {angle:g} degrees"
        return f"a part of {width}x{height} px, which is located {turned},"


def _parts_to_leave_out(parts: Array) -> Array:
    """Return a few physical parts of one fold, spread over all."""
    from flawline.models.appearance.training.discriminator import FOLDS

    distinct = np.unique(parts)
    return np.array(spread_over(distinct[distinct % FOLDS == 1].tolist(), left_out_count(len(distinct))))
