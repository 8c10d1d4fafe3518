"""Writing files so that a crash never leaves half of one, and reading the settings files that people type."""

import itertools
import os
import secrets
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike

MAX_SETTINGS_BYTES = 1_000_000


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    draft = path.parent / f".{secrets.token_hex(6)}.part"
    try:
        if path.is_dir():
            raise FlawlineError(path, "is a folder", "Name a file to write")
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
    except OSError as error:
        remedy = "Choose a writable place with free space"
        raise FlawlineError(path, f"cannot be written ({error.strerror})", remedy) from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def atomic_file(
    path: PathLike, durable: bool = True, diverted: Callable[[Path, Path], None] | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once the block has ended without an error.

    A `durable` file is on the disk by then, and so outlasts a power cut. Windows refuses to replace a file
    that another program holds open. With `diverted`, the file then takes a free name, and both names are passed to it.
    Raises `FlawlineError` if the file cannot be written.
    """
    with _draft_of(Path(path)) as draft:
        with draft.open("xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        try:
            draft.replace(path)
        except PermissionError:
            if diverted is None:
                raise
            free_path = next(namesake for namesake in numbered(Path(path)) if not os.path.lexists(namesake))
            diverted(Path(path), draft.rename(free_path))


def numbered(path: Path) -> Iterator[Path]:
    """Yield `path` and then, without end, its namesakes: lot.csv, lot-2.csv, lot-3.csv."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def write_file(path: PathLike, content: bytes | str, durable: bool = True) -> None:
    """Write `content` as `atomic_file` does, with its errors. Text is UTF-8."""
    with atomic_file(path, durable) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def check_writable(path: PathLike) -> None:
    """Raise now, before minutes of work, if `path` could not be written."""
    with _draft_of(Path(path)) as draft:
        draft.touch()


def read_settings_text(path: Path) -> str:
    """Return the text of a typed settings file. Raises `FlawlineError` if it is unreadable, too large or not UTF-8."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise FlawlineError(path, f"is over the limit of {MAX_SETTINGS_BYTES // 10**6} MB", "Name a .toml file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FlawlineError(path, "is not UTF-8 text", "Save it as UTF-8") from error
    except OSError as error:
        raise FlawlineError(path, f"cannot be read ({error.strerror})", "Check the path") from error


def lower_keys(given: dict[Any, Any]) -> dict[Any, Any]:
    """Return a table with its keys in lower case, unless two of them would then be one."""
    lowered = {str(key).lower(): value for key, value in given.items()}
    return lowered if len(lowered) == len(given) else given


def parse_toml(text: str, name: object) -> dict[str, Any]:
    """Return the table in `text`, with its top keys in lower case. Bad TOML raises `FlawlineError` about `name`."""
    try:
        return lower_keys(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        remedy = "Correct it; a Windows path needs 'single quotes'"
        raise FlawlineError(name, f"is not valid TOML ({error})", remedy) from error
