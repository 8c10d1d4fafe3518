"""teach(): from good parts to a model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, Progress
from flawline.core.report_files import check_report_folder
from flawline.core.types import Image, ImageSource, PathLike
from flawline.imaging.decode import read_image
from flawline.imaging.light import GreyMap
from flawline.models.appearance.model import AppearanceModel
from flawline.models.appearance.training.adding import add_to_appearance
from flawline.models.base import Model
from flawline.models.golden.model import GoldenModel
from flawline.models.golden.training.teach import add_to_golden
from flawline.models.load import load_model
from flawline.models.options import TeachingImage, TeachOptions
from flawline.models.teaching.additions import check_covered, review_additions
from flawline.models.teaching.candidate import Lesson
from flawline.models.teaching.choice import Chooser, Contender
from flawline.models.teaching.known_bad import NamedImage, keep_rejecting, lower_threshold, remember
from flawline.models.teaching.regions import Shape, marked_region, shape_pixels
from flawline.models.teaching.sources import good_images, named_images

METHODS = ("auto", "aligned", "contour", "appearance")


def teach(
    good: ImageSource | Sequence[ImageSource],
    *,
    method: str = "auto",
    roi: Shape | None = None,
    mask: ImageSource | None = None,
    locate: Shape | None = None,
    bad: ImageSource | Sequence[ImageSource] = (),
    weights: PathLike | None = None,
    add_to: Model | PathLike | None = None,
    variant: bool = False,
    tolerance: float | None = None,
    sensitivity: float | None = None,
    min_size: float | None = None,
    parts: int | None = None,
    allow_strays: bool = False,
    max_angle: float | None = None,
    max_scale: float | None = None,
    max_ms: float | None = None,
    report: PathLike | None = None,
    progress: Progress = SILENT,
) -> Model:
    """Learn a part from good images, and test the model on planted defects.

    Args:
        good: Arrays (grey or RGB), files or folders.
        method: `auto`, `aligned`, `contour` or `appearance`. `auto` chooses by the self-test.
        roi: What to inspect in the first image: x, y, width and height in pixels, or text such as `circle:X,Y,R`,
            `ring:X,Y,R1,R2` or `polygon:X,Y,X,Y,...`.
        mask: The same as a picture, white on the part.
        locate: What to find the part by in the first image, if not by what is inspected; written as `roi` is.
        bad: Known bad parts. The threshold is lowered until they are rejected.
        weights: A folder with the backbones' weights, or `random`. By default they are downloaded, once.
        add_to: A taught model, or its file, that is to take the images in. It is not changed.
        variant: With `add_to`: the images show another accepted face.
        tolerance: Pixels by which an edge may lie from its place.
        sensitivity: 2 rejects marks half as strong.
        min_size: Pixels. Shorter marks are no defects.
        parts: An image with fewer parts is rejected.
        allow_strays: Whether unknown objects may lie beside the parts.
        max_angle: Degrees either way. A part that is turned further is rejected.
        max_scale: The share, such as 0.05, by which a part may appear larger or smaller.
        max_ms: The most milliseconds that an inspection may take on this machine.
        report: A folder for the self-test's report.
        progress: Is told what was learned, and what the self-test found.

    Returns:
        The model. Its `provenance["self_test"]` holds the self-test's figures.

    Raises:
        FlawlineError: For bad input, and if the model misses gross defects, rejects its own images or is too slow.

    >>> import numpy as np
    >>> from flawline.samples.metal import render_bracket
    >>> random = np.random.default_rng(0)
    >>> model = teach([render_bracket(random).image for _ in range(6)], method="aligned")
    >>> [model.inspect(render_bracket(random, flaw, 60).image).verdict for flaw in (None, "dent")]
    ['ok', 'ng']
    """
    if method not in METHODS:
        raise FlawlineError(method, "is not a method", f"Choose one of {', '.join(METHODS)}")
    options = TeachOptions.checked(
        tolerance=tolerance,
        sensitivity=sensitivity,
        min_size=min_size,
        parts=parts,
        allow_strays=allow_strays,
        max_angle=max_angle,
        max_scale=max_scale,
        max_ms=max_ms,
    )
    if report:
        check_report_folder(report)
    sources = good_images(good, any(marked is not None for marked in (roi, mask, locate)), progress)
    earlier = _earlier_model(add_to, variant)
    grey_map = earlier.settings.grey_map if earlier else GreyMap.learn(read_image(source) for _, source in sources)
    images = [TeachingImage(name, partial(_working, grey_map, source)) for name, source in sources]
    locating = None if locate is None else shape_pixels(locate, images[0])
    lesson = Lesson(images, grey_map, options, marked_region(images[0], roi, mask), locating, weights)
    known_bad = named_images(bad)
    if earlier:
        if report or max_ms:
            raise FlawlineError("--add", "runs no self-test", "Leave out --report and --max-ms, or teach a new model")
        return _add(earlier, lesson, sources, known_bad, variant, progress)
    tested = _teach_by(method, Chooser(lesson, known_bad, progress))
    return _finished(tested, sources, known_bad, report, progress)


def _working(grey_map: GreyMap, source: ImageSource) -> Image:
    return grey_map.apply(read_image(source))


def _teach_by(method: str, chooser: Chooser) -> Contender:
    if method == "auto":
        return chooser.auto()
    if method != "appearance":
        return chooser.golden("contour" if method == "contour" else "aligned")
    if chooser.lesson.options.tolerance is not None:
        raise FlawlineError("appearance", "compares no outline", "Leave out --tolerance")
    return chooser.appearance()


def _finished(
    tested: Contender,
    sources: Sequence[NamedImage],
    known_bad: Sequence[NamedImage],
    report: PathLike | None,
    progress: Progress,
) -> Model:
    """Return the chosen model with its threshold set for the known bad parts, and tell the user about it."""
    candidate, test = tested.candidate, tested.test
    for message in (*candidate.messages, *test.statement()):
        progress.say(message)
    model = candidate.model
    model.provenance = model.provenance | {"self_test": test.to_dict()}
    if known_bad:
        lower_threshold(model, known_bad, sources, candidate.good_scores, progress)
        remember(model, known_bad, progress)
    if report:
        from flawline.reports.self_test import write_self_test_report

        progress.say(f"Report: {write_self_test_report(Path(report), test, candidate.messages)}")
    return model


def _earlier_model(add_to: Model | PathLike | None, variant: bool) -> GoldenModel | AppearanceModel | None:
    if add_to is None:
        if variant:
            raise FlawlineError("--variant", "needs a model to add to", "Pass --add as well")
        return None
    earlier = add_to if isinstance(add_to, Model) else load_model(add_to)
    if not isinstance(earlier, GoldenModel | AppearanceModel):
        raise FlawlineError(add_to, "was not taught from good parts", "Add to a model that `flawline teach` made")
    return earlier


def _add(
    earlier: GoldenModel | AppearanceModel,
    lesson: Lesson,
    sources: Sequence[NamedImage],
    known_bad: Sequence[NamedImage],
    variant: bool,
    progress: Progress,
) -> Model:
    """Return the earlier model with the lesson's images taken in, and its known bad parts still rejected."""
    marks_or_sets = lesson.region is not None or lesson.locating is not None or lesson.options != TeachOptions()
    if isinstance(earlier, AppearanceModel) and (marks_or_sets or variant):
        cause = "keeps an appearance model's part, region and limits"
        raise FlawlineError("--add", cause, "Teach a new model to change them; for variants, use --method aligned")
    if not variant:
        review_additions(earlier, sources, progress)
    model: Model
    if isinstance(earlier, AppearanceModel):
        model = add_to_appearance(earlier, lesson.images, progress)
    else:
        model = add_to_golden(earlier, lesson.images, lesson.region, variant, lesson.options, progress, lesson.locating)
    # What the self-test found is no longer true of a model that has taken in more.
    model.provenance = {name: fact for name, fact in model.provenance.items() if name != "self_test"}
    check_covered(model, sources, some_left_out=variant)
    keep_rejecting(model, earlier.known_bad, sources, progress)
    if known_bad:
        lower_threshold(model, known_bad, sources, np.zeros(0), progress)
        remember(model, known_bad, progress)
    return model
