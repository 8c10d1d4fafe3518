"""Running the self-test: planting defects on good images, and showing them to a model as it opens from its file."""

import itertools
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.boxes import box_areas, intersections
from flawline.core.inspection import Inspection
from flawline.core.parallel import map_in_order
from flawline.core.progress import Progress
from flawline.core.types import Array, Image
from flawline.evaluation.metrics import Rate
from flawline.evaluation.self_test import SelfTest, Trial, smallest_found
from flawline.models.appearance.model import AppearanceModel
from flawline.models.base import Model
from flawline.models.golden.model import GoldenModel
from flawline.models.options import TeachingImage, spread_over
from flawline.models.teaching.candidate import MOST_LEFT_OUT, Candidate
from flawline.samples.planted import SURFACE_KINDS, GoodPart, PlantedDefect

CONTRASTS = 0.2, 0.35
"""Shares of the part's exposure: what a person sees on a second look, and on a first."""
_SIZES = 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180, 256, 360, 512, 720, 1024
"""Pixels, in steps of about the root of two."""
_STEPS = 7
"""How many of the sizes are tried, up to `_LARGEST` of the part's size."""
_LARGEST = 0.16
_EACH_SIZE = 20
"""Enough to tell nine in ten from seven in ten."""
_GROSS_SIZE, _GROSS_CONTRAST = 0.25, 0.6
"""A defect of this share of the part's size and exposure is one that nobody could overlook."""
_GROSS_COUNT = 8
_SURVEY_PLACES = 36
_LEAST_SURVEY_PX = 11
"""A place counts as blind only if spots of at least this size pass: smaller ones hide in any edge's tolerance."""
_TOGETHER, _PIXELS_FOR_EACH = 4, 500_000
"""This many defects share one image, far apart, to save time; in a large image, one for each so many pixels."""
_APART = 0.15
"""The share of the part's size that lies between them at least."""
_MOST_PIXELS = 12_000_000
"""Of the images that defects are planted on, together."""
_CLOSE_UP = 96
"""Pixels along a close-up's side."""


def for_working_images(model: Model, threads: int | None = None) -> Model:
    """Return a model as it opens from its file, except that it takes images whose greys are mapped already."""
    file = model.contents()
    grey_map = file.settings["grey_map"] | {"white": 255.0, "band": None}
    return type(model).from_file(replace(file, settings=file.settings | {"grey_map": grey_map}), threads)


@dataclass(frozen=True)
class Plan:
    """The good parts and the defects of a self-test. Methods are compared on one plan."""

    parts: Sequence[GoodPart]
    on_unseen: bool
    min_size: float
    """Pixels. The user has said that smaller marks are no defects."""

    @classmethod
    def of(cls, candidate: Candidate, images: Sequence[TeachingImage], min_size: float) -> Self | None:
        """Return a plan on the left-out images that pass; failing that, on `images`. None if none of those passes."""
        for on_unseen, model, tried in ((True, candidate.twin, candidate.left_out), (False, candidate.model, images)):
            if tried and (parts := list(_good_parts(for_working_images(model), spread_over(tried, MOST_LEFT_OUT)))):
                return cls(parts, on_unseen, min_size)
        return None

    @property
    def part_size(self) -> float:
        """The side in pixels of a square as large as the part."""
        return float(np.sqrt(np.count_nonzero(self.parts[0].body)))

    @property
    def sizes(self) -> Sequence[int]:
        """The sizes of the graded defects, in pixels."""
        allowed = [size for size in _SIZES if size > self.min_size] or [round(1.5 * self.min_size)]
        fitting = [size for size in allowed if size <= _LARGEST * self.part_size] or allowed[:1]
        # On a large part the steps are doubled, so that they still reach down to small defects.
        return fitting[::-2][:_STEPS][::-1] if len(fitting) > 1.5 * _STEPS else fitting[-_STEPS:]


def run_self_test(candidate: Candidate, plan: Plan, progress: Progress) -> SelfTest:
    """Return what a candidate makes of a plan's defects."""
    model = candidate.twin if plan.on_unseen else candidate.model
    bench = _Bench(for_working_images(model, threads=1), plan, progress)
    random = np.random.default_rng(0)
    together = max(_TOGETHER, plan.parts[0].body.size // _PIXELS_FOR_EACH)
    graded = bench.trials(_graded(random, plan), "Self-test: sizes", together)
    gross = bench.trials(_gross(random, plan), "Self-test: gross defects", together=1)
    survey = bench.trials(_survey(plan, smallest_found(graded)), "Self-test: places", together)
    first, timed = plan.parts[0], for_working_images(candidate.model)
    ms = float(np.median([timed.inspect(first.working).ms for _ in range(5)]))
    scores = candidate.good_scores
    rejects = Rate.of(int((scores >= candidate.model.rules.min_score).sum()), len(scores))
    picture, aim = cv2.convertScaleAbs(first.working), candidate.expected_false_rejects
    return SelfTest(graded, gross, survey, picture, first.body, plan.on_unseen, rejects, aim, ms)


def _good_parts(model: Model, images: Sequence[TeachingImage]) -> Iterator[GoodPart]:
    assert isinstance(model, GoldenModel | AppearanceModel)
    pixels = 0
    for working in (image.working() for image in images):
        if model.inspect(working).verdict == "ok" and (body := model.inspected_pixels(working)).any():
            yield GoodPart(working, body)
            pixels += body.size
        if pixels > _MOST_PIXELS:
            return


type _Planting = tuple[int, PlantedDefect]
"""A defect, and the index of the plan's part that it is planted on."""


def _graded(random: Generator, plan: Plan) -> list[_Planting]:
    plantings = []
    for number, (size, _) in enumerate(itertools.product(plan.sizes, range(_EACH_SIZE))):
        index = int(random.integers(len(plan.parts)))
        kinds = plan.parts[index].kinds
        contrast = CONTRASTS[number // len(kinds) % len(CONTRASTS)]
        plantings.append((index, plan.parts[index].draw_defect(random, kinds[number % len(kinds)], size, contrast)))
    return plantings


def _gross(random: Generator, plan: Plan) -> list[_Planting]:
    size = round(max(_GROSS_SIZE * plan.part_size, 2 * plan.min_size, _SIZES[3]))
    hosts = (number % len(plan.parts) for number in range(_GROSS_COUNT))
    return [
        (index, plan.parts[index].draw_defect(random, kind, size, _GROSS_CONTRAST))
        for index, kind in zip(hosts, itertools.cycle(SURFACE_KINDS))
    ]


def _survey(plan: Plan, smallest: float | None) -> list[_Planting]:
    """Return spots on an even grid over the first part: of the smallest size found, or a middling one, and smaller."""
    body, sizes = plan.parts[0].body, plan.sizes
    middling = sizes[max(len(sizes) - 3, 0)]
    largest = max(min(smallest or middling, middling), _LEAST_SURVEY_PX, sizes[0])
    step = max(1, round(plan.part_size / np.sqrt(_SURVEY_PLACES)))
    places = np.argwhere(body[step // 2 :: step, step // 2 :: step]) * step + step // 2
    if len(places) < _SURVEY_PLACES / 2:  # A thin part slips through the grid.
        places = np.array(spread_over(np.argwhere(body).tolist(), _SURVEY_PLACES))
    tried = [size for size in sizes if size <= largest][::-2][:2]
    return [(0, PlantedDefect("spot", size, CONTRASTS[-1], x, y)) for size in tried for y, x in places.tolist()]


@dataclass(frozen=True)
class _Bench:
    model: Model
    plan: Plan
    progress: Progress

    def trials(self, plantings: Sequence[_Planting], stage: str, together: int) -> list[Trial]:
        groups, trials = self._groups(plantings, together), []
        for done, found in enumerate(map_in_order(self._try, enumerate(groups), ahead=1), 1):
            trials += found
            self.progress.advance(stage, done / len(groups))
        return trials

    def _groups(self, plantings: Sequence[_Planting], together: int) -> list[list[_Planting]]:
        """Return the defects of each image. They have one size, lest a large one hide a small one or betray it."""
        groups: list[list[_Planting]] = []
        gap = _APART * self.plan.part_size * np.array([-1, -1, 1, 1])
        for index, defect in plantings:
            around = np.array([defect.box + gap])
            for group in groups:
                has_room = len(group) < together and (group[0][0], group[0][1].size) == (index, defect.size)
                if has_room and not intersections(around, np.array([other.box for _, other in group])).any():
                    group.append((index, defect))
                    break
            else:
                groups.append([(index, defect)])
        return groups

    def _try(self, numbered: tuple[int, Sequence[_Planting]]) -> list[Trial]:
        seed, group = numbered
        defects = [defect for _, defect in group]
        image = self.plan.parts[group[0][0]].planted(np.random.default_rng(seed), defects)
        result = self.model.inspect(image)
        found = [_is_found(defect, result, len(defects) == 1) for defect in defects]
        return [
            Trial(*defect, is_found, None if is_found else _close_up(image, defect))
            for defect, is_found in zip(defects, found, strict=True)
        ]


def _is_found(defect: PlantedDefect, result: Inspection, alone: bool) -> bool:
    """A defect is found if a reported one lies on it, or if it keeps the part from being recognised at all."""
    if result.verdict == "ok":
        return False
    if alone or not len(result.defects):
        return True
    box = np.array([defect.box])
    shared = intersections(box, result.defects.boxes)[0]
    return bool((shared > 0.1 * np.minimum(box_areas(box), box_areas(result.defects.boxes))).any())


def _close_up(image: Image, defect: PlantedDefect) -> Array:
    side = round(max(4 * defect.size, 32))
    around = cv2.getRectSubPix(image, (side, side), (defect.x, defect.y))
    return cv2.convertScaleAbs(cv2.resize(around, (_CLOSE_UP, _CLOSE_UP), interpolation=cv2.INTER_CUBIC))
