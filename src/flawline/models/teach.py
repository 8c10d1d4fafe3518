"""teach(): from good parts to a model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, Progress
from flawline.core.types import Array, Image, ImageSource, PathLike
from flawline.datasets.formats.names import status_named
from flawline.imaging.decode import list_images, read_image
from flawline.imaging.light import GreyMap, to_grey
from flawline.models.appearance.model import AppearanceModel
from flawline.models.appearance.training.adding import add_to_appearance
from flawline.models.appearance.training.limits import LEAST_PARTS
from flawline.models.appearance.training.teach import teach_appearance
from flawline.models.base import Model
from flawline.models.golden.model import GoldenModel
from flawline.models.golden.training.teach import add_to_golden, teach_golden
from flawline.models.load import load_model
from flawline.models.options import TeachingImage, TeachOptions
from flawline.models.teaching.additions import check_covered, review_additions
from flawline.models.teaching.choice import choose_method
from flawline.models.teaching.known_bad import NamedImage, keep_rejecting, lower_threshold, remember

METHODS = ("auto", "aligned", "contour", "appearance")
Roi = tuple[int, int, int, int]


def teach(
    good: ImageSource | Sequence[ImageSource],
    *,
    method: str = "auto",
    roi: Roi | None = None,
    mask: ImageSource | None = None,
    bad: ImageSource | Sequence[ImageSource] = (),
    weights: PathLike | None = None,
    add_to: Model | PathLike | None = None,
    variant: bool = False,
    tolerance: float | None = None,
    sensitivity: float | None = None,
    min_size: float | None = None,
    parts: int | None = None,
    allow_strays: bool = False,
    progress: Progress = SILENT,
) -> Model:
    """Learn a part from good images: arrays, files or folders. docs/teach.md explains the options.

    `roi` (x, y, width, height) or `mask` marks the part in the first image.
    """
    if method not in METHODS:
        raise FlawlineError(method, "is not a method", f"Choose one of {', '.join(METHODS)}")
    options = TeachOptions.checked(
        tolerance=tolerance, sensitivity=sensitivity, min_size=min_size, parts=parts, allow_strays=allow_strays
    )
    sources = _readable(good, roi is not None or mask is not None, progress)
    earlier: Any = add_to if add_to is None or isinstance(add_to, Model) else load_model(add_to)
    if variant and earlier is None:
        raise FlawlineError("--variant", "needs a model to add to", "Pass --add as well")
    if earlier is not None and not isinstance(earlier, GoldenModel | AppearanceModel):
        raise FlawlineError(add_to, "was not taught from good parts", "Add to a model that `flawline teach` made")
    grey_map = earlier.settings.grey_map if earlier else GreyMap.learn(read_image(source) for _, source in sources)
    shots = [TeachingImage(name, partial(_working, grey_map, source)) for name, source in sources]
    region = _region(shots[0], roi, mask)
    bad_sources = _named(bad, list_images)
    model: Model
    if earlier:
        if isinstance(earlier, AppearanceModel) and (region is not None or bad_sources or options != TeachOptions()):
            raise FlawlineError(
                "--add", "keeps an appearance model's region and limits", "Teach a new model to change them"
            )
        if not variant:
            review_additions(earlier, sources, progress)
        if isinstance(earlier, AppearanceModel):
            model = add_to_appearance(earlier, shots, progress)
        else:
            model = add_to_golden(earlier, shots, region, variant, options, progress)
        check_covered(model, sources, some_left_out=variant)
        keep_rejecting(model, earlier.known_bad, sources, progress)
    else:
        known_bad = [TeachingImage(name, partial(_working, grey_map, source)) for name, source in bad_sources]
        model = _teach_anew(method, shots, known_bad, region, grey_map, weights, options, progress)
    if bad_sources:
        if isinstance(model, GoldenModel):
            lower_threshold(model, bad_sources, sources, progress)
        remember(model, bad_sources, progress)
    return model


def _teach_anew(
    method: str,
    shots: Sequence[TeachingImage],
    known_bad: Sequence[TeachingImage],
    region: Array | None,
    grey_map: GreyMap,
    weights: PathLike | None,
    options: TeachOptions,
    progress: Progress,
) -> Model:
    if method == "auto":
        method, reason = choose_method(shots, region)
        progress.say(f"Using the method {method}, because {reason}.")
    if method != "appearance":
        return teach_golden(shots, region, grey_map, "contour" if method == "contour" else "aligned", options, progress)
    if len(shots) < LEAST_PARTS:
        raise FlawlineError("appearance", f"needs at least {LEAST_PARTS} images", "Give ten or more good parts")
    if options.parts or options.tolerance is not None:
        raise FlawlineError("appearance", "has no parts to count and no outline", "Leave out --parts and --tolerance")
    return teach_appearance(shots, known_bad, region, grey_map, weights, options, progress)


def _named(
    sources: ImageSource | Sequence[ImageSource], files: Callable[[list[PathLike]], list[str]]
) -> list[NamedImage]:
    named: list[NamedImage] = []
    for number, source in enumerate([sources] if isinstance(sources, str | os.PathLike | np.ndarray) else sources, 1):
        named += (
            [(f"image {number}", source)]
            if isinstance(source, np.ndarray)
            else [(file, file) for file in files([source])]
        )
    return named


def parse_roi(text: str) -> Roi:
    try:
        x, y, width, height = (round(float(word)) for word in text.replace(";", " ").replace(",", " ").split())
    except (ValueError, OverflowError) as error:
        raise FlawlineError(f"the ROI {text}", "is not four numbers", "Give X,Y,WIDTH,HEIGHT in pixels") from error
    return x, y, width, height


def _working(grey_map: GreyMap, source: ImageSource) -> Image:
    return grey_map.apply(read_image(source))


def _readable(good: ImageSource | Sequence[ImageSource], needs_first: bool, progress: Progress) -> list[NamedImage]:
    """Return each image with its name; one that cannot be read is named and left out."""
    readable, errors = [], []
    for name, source in _named(good, _good_files):
        try:
            if np.ptp(read_image(source)) == 0:
                raise FlawlineError(name, "is blank", "Teach from images that show a good part")
            readable.append((name, source))
        except FlawlineError as error:
            if needs_first and not readable:
                raise
            errors.append(error)
    if not readable:
        raise errors[0] if errors else FlawlineError("teach", "was given no image", "Name images of good parts")
    for problem in errors:
        progress.say(f"Left out: {problem}")
    return readable


def _good_files(sources: list[PathLike]) -> list[str]:
    """Of a folder that is sorted into good and bad, return only the good, and of those the ones meant for teaching."""
    (source,), files = sources, list_images(sources)
    folders = [os.path.relpath(file, source).split(os.sep)[:-1] if os.path.isdir(source) else [] for file in files]
    if not any(status_named(name) for own in folders for name in own):
        return files
    good = [(file, own) for file, own in zip(files, folders, strict=True) if own and status_named(own[-1]) == "good"]
    kept = [file for file, own in good if {"teach", "train"} & {name.lower() for name in own}] or [
        file for file, _ in good
    ]
    if not kept:
        raise FlawlineError(source, "holds folders of bad parts", "Name the folder of good parts alone")
    return kept


def _region(first: TeachingImage, roi: Roi | None, mask: ImageSource | None) -> Array | None:
    if roi is None and mask is None:
        return None
    height, width = first.working().shape[:2]
    region = np.ones((height, width), bool)
    if mask is not None:
        drawn = to_grey(read_image(mask))
        if drawn.shape != region.shape or not drawn.any():
            name = "the mask" if isinstance(mask, np.ndarray) else mask
            raise FlawlineError(
                name, f"is empty or is not {width}x{height} like {first.name}", "Paint the part white on black"
            )
        region = drawn > drawn.max() / 2
    if roi is not None:
        x, y, across, down = map(round, roi)
        if min(x, y) < 0 or min(across, down) < 8 or x + across > width or y + down > height:
            cause = f"is under 8 px or lies outside {first.name}, which is {width}x{height}"
            raise FlawlineError(
                f"the ROI {x},{y},{across},{down}", cause, "Give X,Y,WIDTH,HEIGHT inside the first image"
            )
        region &= np.pad(np.ones((down, across), bool), ((y, height - y - down), (x, width - x - across)))
    if not region.any():
        raise FlawlineError("the mask", "lies outside the ROI", "Give one of them")
    return region
