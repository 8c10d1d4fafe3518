"""Teaching by one method or by several, self-testing each, and choosing among them."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, MessageLog, Progress
from flawline.core.types import Array
from flawline.evaluation.self_test import SelfTest
from flawline.models.appearance.training.finder import follows_region
from flawline.models.appearance.training.limits import LEAST_PARTS
from flawline.models.appearance.training.teach import RESOLUTIONS, AppearanceTeacher
from flawline.models.base import Model
from flawline.models.golden.training.teach import teach_golden
from flawline.models.options import TeachingImage, spread_over
from flawline.models.teaching.candidate import Candidate, Lesson, left_out_count
from flawline.models.teaching.known_bad import NamedImage
from flawline.models.teaching.planting import Plan, for_working_images, run_self_test

_FIRST_TRIAL = 16
"""`aligned` is first tried on this many images, which soon shows whether it suits the part."""
_MOST_REJECTED = 1 / 3
"""A model that rejects more of its own teaching images is not saved."""
_LEAST_GROSS = 0.75
"""Nor is one that finds a smaller share of the gross defects."""
_SHARP_PX, _SHARP_SHARE = 11, 0.03
"""A model needs no rival if it finds defects of this many pixels, or of this share of the part's size.

The appearance method's patches are 14 px across, and it seldom finds smaller defects nine times in ten.
"""
_SHARP_FOUND = 0.85
"""Of that size and the next: nine in ten, less the scatter of 40 trials."""
_SHARP_BLIND = 0.1
"""The share of the part that such a model may be blind on."""
_AS_GOOD = 0.05
"""Merits that differ by less are within the self-test's own scatter, and the faster model is taken."""
_FAR_BEHIND = 0.3
"""If the first trial of `aligned` has this much less merit than `appearance`, a fair second one is not needed."""
_ALLOWED_FALSE_REJECTS, _FALSE_REJECT_COST = 0.05, 1.5
"""Each share of false rejects above the first costs as much merit as this many shares of missed defects."""


@dataclass(frozen=True)
class Contender:
    """A candidate with its self-test, and the share of the known bad parts that it rejects; 1 if there are none."""

    candidate: Candidate
    plan: Plan
    test: SelfTest
    bad_rejected: float

    @property
    def merit(self) -> float:
        """The shares of planted and of known defects that are found, less a price for false rejects."""
        excess = max((self.test.false_rejects.rate or 0) - _ALLOWED_FALSE_REJECTS, 0)
        return self.test.found_share + self.bad_rejected - _FALSE_REJECT_COST * excess

    @property
    def is_sharp(self) -> bool:
        """Whether the model does so well that no slower one need be taught."""
        test = self.test
        small = max(_SHARP_PX, _SHARP_SHARE * test.part_size)
        shares = test.found_by_size
        finds_small = np.mean([shares[size] for size in shares if size >= min(small, max(shares))][:2]) >= _SHARP_FOUND
        is_right = self.bad_rejected == 1 and not test.false_rejects.count
        return bool(finds_small and test.blind_share <= _SHARP_BLIND and is_right)

    def summary(self) -> str:
        """Return the figures that it is chosen by."""
        test, rejects = self.test, self.test.false_rejects
        figures = f"finds {test.found_share:.0%} of the planted defects in {test.ms:.0f} ms"
        figures += f", rejects {rejects.count} of {rejects.total} good parts left out" if rejects.count else ""
        figures += f", passes {1 - self.bad_rejected:.0%} of the known bad parts" if self.bad_rejected < 1 else ""
        return f"{self.candidate.method} {figures}"


@dataclass(frozen=True)
class Chooser:
    """Teaches a lesson. Each of its methods raises FlawlineError if it gets no model that is fit to be saved."""

    lesson: Lesson
    known_bad: Sequence[NamedImage]
    progress: Progress

    def auto(self) -> Contender:
        """Return the fastest of the models that are as good as the best and fit the cycle time, and say why."""
        images = self.lesson.images
        aligned = first_trial = self._attempt_aligned(spread_over(images, _FIRST_TRIAL))

        @cache
        def aligned_on_all() -> Contender | FlawlineError:
            return self._attempt_aligned(images) if len(images) > _FIRST_TRIAL else first_trial

        if isinstance(aligned, Contender) and aligned.is_sharp:
            aligned = aligned_on_all()
        if isinstance(aligned, Contender) and aligned.is_sharp:
            return self._chosen(aligned, "it finds small defects all over the part, and is the fastest")
        if len(images) < LEAST_PARTS:
            return self._chosen(aligned, f"appearance needs at least {LEAST_PARTS} images")
        if self.lesson.options.tolerance is not None:
            return self._chosen(aligned_on_all(), "only it has an outline for --tolerance to apply to")
        try:
            appearance = self.appearance(may_follow_region=True)
        except FlawlineError as error:
            if isinstance(aligned, FlawlineError):
                cause = f"no method suits these images. With aligned, {_why(aligned)}. With appearance, {_why(error)}"
                raise FlawlineError("teach", cause, error.remedy) from error
            return self._chosen(aligned_on_all(), f"appearance is ruled out ({str(error).rstrip('.')})")
        if isinstance(aligned, Contender) and aligned.merit > appearance.merit - _FAR_BEHIND:
            aligned = self._attempt_aligned(images, appearance)
        if isinstance(aligned, FlawlineError):
            return self._chosen(appearance, f"aligned is ruled out ({_why(aligned)})")
        faster, slower = sorted((aligned, appearance), key=lambda tested: tested.test.ms)
        # With a cycle time to keep, both fit it, and speed counts for nothing more.
        slack = 0 if self.lesson.options.max_ms else _AS_GOOD
        best, other = (faster, slower) if faster.merit >= slower.merit - slack else (slower, faster)
        return self._chosen(best, f"{best.summary()}, and {other.summary()}")

    def golden(
        self,
        method: Literal["aligned", "contour"],
        images: Sequence[TeachingImage] | None = None,
        rival: Contender | None = None,
    ) -> Contender:
        """Return a golden-part model of the lesson or of some of its `images`, tested on a `rival`'s plan if given."""
        images, log = images or self.lesson.images, MessageLog()
        self.progress.advance(f"Teaching {method}", 0)
        model = self._teach_golden(method, images, log)
        passing = _passing(model, images)
        # A region is marked in the first image, so that one is never left out.
        left_out = spread_over(passing[:0:-1], left_out_count(len(passing))) if len(passing) > 1 else []
        if rival and rival.plan.on_unseen:
            left_out = list(rival.candidate.left_out)
        marked = self.lesson.region is not None or self.lesson.locating is not None
        kept = [
            image for image in images if (image in passing and image not in left_out) or (marked and image is images[0])
        ]
        twin = self._teach_golden(method, kept, SILENT) if left_out and kept else model
        candidate = Candidate(method, model, twin, left_out, _scores(twin, left_out), log.messages)
        return self._within_time(self._tested(candidate, images, rival.plan if rival else None))

    def appearance(self, may_follow_region: bool = False) -> Contender:
        """Return the most accurate appearance model that fits the cycle time."""
        lesson, max_ms = self.lesson, self.lesson.options.max_ms
        finder = None
        if may_follow_region and lesson.region is not None and lesson.locating is None:
            finder = follows_region(lesson.images, lesson.region, lesson.options)
        teacher = AppearanceTeacher(lesson, finder, self.progress)
        ms = 0.0
        for resolution in RESOLUTIONS:
            if max_ms and (ms := teacher.least_ms(resolution)) > max_ms:
                continue
            tested = self._tested(teacher.teach(resolution), lesson.images, None)
            if (ms := tested.test.ms) <= (max_ms or np.inf):
                return tested
        raise self._too_slow("appearance", ms)

    def _attempt_aligned(
        self, images: Sequence[TeachingImage], rival: Contender | None = None
    ) -> Contender | FlawlineError:
        try:
            return self.golden("aligned", images, rival)
        except FlawlineError as error:
            return error

    def _teach_golden(
        self, method: Literal["aligned", "contour"], images: Sequence[TeachingImage], progress: Progress
    ) -> Model:
        lesson = self.lesson
        return teach_golden(images, lesson.region, lesson.grey_map, method, lesson.options, progress, lesson.locating)

    def _tested(self, candidate: Candidate, images: Sequence[TeachingImage], plan: Plan | None) -> Contender:
        method, tried = candidate.method, spread_over(images, _FIRST_TRIAL)
        passing = _passing(candidate.model, tried)
        # Those that it named and left out as unlike the others are rightly rejected.
        odd = sum(any(line.startswith(f"{image.name} is left out") for line in candidate.messages) for image in tried)
        plan = plan or Plan.of(candidate, passing, self.lesson.options.min_size or 0)
        if plan is None or len(tried) - odd - len(passing) > _MOST_REJECTED * len(tried):
            rejected = next(image for image in tried if image not in passing)
            reasons = "; ".join(for_working_images(candidate.model).inspect(rejected.working()).reasons[:2])
            cause = f"is rejected by the model that {method} made of it ({reasons}), as are other teaching images"
            remedy = "Lower --sensitivity, check --parts, or teach from images of one product in one light"
            raise FlawlineError(rejected.name, cause, remedy)
        test = run_self_test(candidate, plan, self.progress)
        if (found := sum(trial.found for trial in test.gross)) < _LEAST_GROSS * len(test.gross):
            cause = f"finds only {found} of {len(test.gross)} planted gross defects, {test.gross[0].size:g} px across"
            remedy = "Teach from good parts that look more alike, mark one with --roi, or try another --method"
            raise FlawlineError(f"the {method} model", cause, remedy)
        rejected_bad = [candidate.model.inspect(source).verdict != "ok" for _, source in self.known_bad]
        return Contender(candidate, plan, test, float(np.mean(rejected_bad or [True])))

    def _within_time(self, tested: Contender) -> Contender:
        if tested.test.ms > (self.lesson.options.max_ms or np.inf):
            raise self._too_slow(tested.candidate.method, tested.test.ms)
        return tested

    def _too_slow(self, method: str, ms: float) -> FlawlineError:
        cause = f"is not met: the fastest {method} model takes {ms:.0f} ms on this machine"
        return FlawlineError(f"--max-ms {self.lesson.options.max_ms:g}", cause, "Allow more, or mark less with --roi")

    def _chosen(self, tested: Contender | FlawlineError, reason: str) -> Contender:
        if isinstance(tested, FlawlineError):
            raise tested
        why = f"Using the method {tested.candidate.method}, because {reason}."
        return replace(tested, candidate=replace(tested.candidate, messages=[why, *tested.candidate.messages]))


def _why(error: FlawlineError) -> str:
    return f"{error.subject} {error.cause}"


def _passing(model: Model, images: Sequence[TeachingImage]) -> list[TeachingImage]:
    at_work = for_working_images(model)
    return [image for image in images if at_work.inspect(image.working()).verdict == "ok"]


def _scores(model: Model, images: Sequence[TeachingImage]) -> Array:
    """Return good images' scores; 1 for one that is rejected for anything but its score."""
    at_work = for_working_images(model)
    results = [at_work.inspect(image.working()) for image in images]
    return np.array([result.score if result.verdict == "ok" or len(result.defects) else 1 for result in results])
