"""From the arrays, files and folders that a user names to the images to teach from."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.progress import Progress
from flawline.core.types import ImageSource, PathLike
from flawline.datasets.formats.names import status_named
from flawline.imaging.decode import list_images, read_image
from flawline.models.teaching.known_bad import NamedImage


def named_images(
    sources: ImageSource | Sequence[ImageSource], files: Callable[[list[PathLike]], list[str]] = list_images
) -> list[NamedImage]:
    """Return each array under its number, and each of a path's `files` under its own path."""
    named: list[NamedImage] = []
    for number, source in enumerate([sources] if isinstance(sources, str | os.PathLike | np.ndarray) else sources, 1):
        if isinstance(source, np.ndarray):
            named.append((f"image {number}", source))
        else:
            named += [(file, file) for file in files([source])]
    return named


def good_images(good: ImageSource | Sequence[ImageSource], needs_first: bool, progress: Progress) -> list[NamedImage]:
    """Return each image with its name; one that cannot be read is named and left out.

    Raise FlawlineError if none can be read, or if the first cannot and `needs_first`, as a region refers to it.
    """
    readable, errors = [], []
    for name, source in named_images(good, _good_files):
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
    if not any(status_named(name) for path in folders for name in path):
        return files
    good = {file: path for file, path in zip(files, folders, strict=True) if path and status_named(path[-1]) == "good"}
    for_teaching = [file for file, path in good.items() if {"teach", "train"} & {name.lower() for name in path}]
    if not good:
        raise FlawlineError(source, "holds folders of bad parts", "Name the folder of good parts alone")
    return for_teaching or list(good)
