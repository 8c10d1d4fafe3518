"""Finding files in folders."""

import os
import re
from collections.abc import Iterator

from flawline.core.errors import FlawlineError
from flawline.core.report_files import report_pictures
from flawline.core.types import PathLike

MAX_DEPTH = 32
_DIGITS = re.compile(r"(\d+)")


def natural_key(name: str) -> list[str]:
    """Return a key that sorts part2 before part10."""
    return [piece.zfill(24) if piece.isdigit() else piece for piece in _DIGITS.split(name.casefold())]


def files_under(folder: PathLike, depth: int = MAX_DEPTH) -> Iterator[str]:
    """Yield the files of a folder in natural order, then those of its subfolders, `depth` levels down.

    Hidden files, the copies that macOS adds to archives, and the pictures of Flawline's own reports are left out.
    Links are followed, but never in a circle.
    """
    yield from _walk(os.fspath(folder), depth, frozenset())


def _walk(folder: str, depth: int, above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:
        return
    if len(above) > MAX_DEPTH:
        raise FlawlineError(folder, f"lies over {MAX_DEPTH} folders deep", "Name a folder nearer to the files")
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise FlawlineError(folder, f"cannot be listed ({error.strerror})", "Check the path and its rights") from error
    entries.sort(key=lambda entry: natural_key(entry.name))
    of_report = report_pictures(folder, [entry.name for entry in entries])
    yield from (entry.path for entry in entries if not entry.is_dir() and entry.name not in of_report)
    for entry in entries if depth > 0 else ():
        if entry.is_dir():
            yield from _walk(entry.path, depth if depth == MAX_DEPTH else depth - 1, above | {real})
