"""teach(): from good parts to a model."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import SILENT, Progress
from flawline.core.types import Array, Image, ImageSource, PathLike
from flawline.datasets.formats.names import status_named
from flawline.golden.model import GoldenModel
from flawline.imaging.decode import list_images, read_image
from flawline.imaging.inspector import Model
from flawline.imaging.light import GreyMap, to_grey
from flawline.learning.golden import Wishes, add_to_golden, teach_golden
from flawline.learning.rigid import Shot
from flawline.recipes.load import load_model

METHODS = ("auto", "aligned", "contour")
Roi = tuple[int, int, int, int]


def teach(
    good: ImageSource | Sequence[ImageSource],
    *,
    method: str = "auto",
    roi: Roi | None = None,
    mask: ImageSource | None = None,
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
    wishes = Wishes.checked(
        tolerance=tolerance, sensitivity=sensitivity, min_size=min_size, parts=parts, allow_strays=allow_strays
    )
    sources = _readable(good, roi is not None or mask is not None, progress)
    earlier: Any = add_to if add_to is None or isinstance(add_to, Model) else load_model(add_to)
    if variant and earlier is None:
        raise FlawlineError("--variant", "needs a model to add to", "Pass --add as well")
    if earlier is not None and not isinstance(earlier, GoldenModel):
        raise FlawlineError(add_to, "was not taught from good parts", "Add to a model that `flawline teach` made")
    first = [source for _, source in sources[:24]]
    grey_map = earlier.settings.grey_map if earlier else GreyMap.learn(map(read_image, first))
    shots = [Shot(name, partial(_working, grey_map, source)) for name, source in sources]
    region = _region(shots[0], roi, mask)
    if earlier:
        return add_to_golden(earlier, shots, region, variant, wishes, progress)
    return teach_golden(shots, region, grey_map, "contour" if method == "contour" else "aligned", wishes, progress)


def _working(grey_map: GreyMap, source: ImageSource) -> Image:
    return grey_map.apply(read_image(source))


def _readable(
    good: ImageSource | Sequence[ImageSource], needs_first: bool, progress: Progress
) -> list[tuple[str, ImageSource]]:
    """Return each image with its name. In a folder, those in a subfolder named bad or the like are no good parts."""
    named: list[tuple[str, ImageSource]] = []
    for number, source in enumerate([good] if isinstance(good, str | os.PathLike | np.ndarray) else good, 1):
        named += (
            [(f"image {number}", source)]
            if isinstance(source, np.ndarray)
            else [(file, file) for file in _good_files(source)]
        )
    readable, errors = [], []
    for name, source in named:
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


def _good_files(source: PathLike) -> list[str]:
    files = list_images([source])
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


def _region(first: Shot, roi: Roi | None, mask: ImageSource | None) -> Array | None:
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
