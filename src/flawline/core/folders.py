"""Finding files in folders."""

import os
import re
from collections.abc import Iterable, Iterator

from flawline.core.errors import FlawlineError
from flawline.core.report_files import report_pictures
from flawline.core.types import PathLike

MAX_DEPTH = 32
_DIGITS = re.compile(r"(\d+)")


def natural_key(name: str) -> list[str]:
    """Return a key that sorts numbers by their value, and letters whatever their case.

    >>> sorted(["part10", "Part2"], key=natural_key)
    ['Part2', 'part10']
    """
    return [piece.zfill(24) if piece.isdigit() else piece for piece in _DIGITS.split(name.casefold())]


def files_under(folder: PathLike, depth: int = MAX_DEPTH, skip: Iterable[PathLike] = ()) -> Iterator[str]:
    """Yield the files of a folder in natural order, then those of its subfolders, `depth` levels down.

    The subfolders in `skip` are not entered, under whichever path or link they are met. Hidden files, the copies that
    macOS adds to archives, and the pictures of Flawline's own reports are left out. Links are followed, but never in a
    circle. Raises `FlawlineError` for a folder that cannot be listed or that lies over `MAX_DEPTH` levels down.
    """
    skipped = frozenset(map(os.path.realpath, skip))

    def walk(folder: str, parents: frozenset[str]) -> Iterator[str]:
        if len(parents) > MAX_DEPTH:
            raise FlawlineError(folder, f"lies over {MAX_DEPTH} folders deep", "Name a folder nearer to the files")
        entries = _visible_entries(folder)
        pictures = report_pictures(folder, [entry.name for entry in entries])
        yield from (entry.path for entry in entries if not entry.is_dir() and entry.name not in pictures)
        # At the default depth the walk goes on to the error above, so that no file is left out in silence.
        if len(parents) >= depth and depth != MAX_DEPTH:
            return
        parents |= {os.path.realpath(folder)}
        not_entered = parents | skipped
        for entry in entries:
            if entry.is_dir() and os.path.realpath(entry.path) not in not_entered:
                yield from walk(entry.path, parents)

    yield from walk(os.fspath(folder), frozenset())


def _visible_entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise FlawlineError(folder, f"cannot be listed ({error.strerror})", "Check the path and its rights") from error
    return sorted(entries, key=lambda entry: natural_key(entry.name))
