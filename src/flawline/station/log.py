"""The station's log file, which takes all that the `flawline` logger is told."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import override

from flawline.core.errors import FlawlineError

FILE_BYTES = 10_000_000
"""The size at which the log starts a new file."""
OLDER_FILES = 9
"""With the current file, the log takes about 100 MB at most."""
_ENTRY_CHARACTERS = 10_000
"""Enough for a traceback, while no single request can fill a file."""


class _OneLineFormatter(logging.Formatter):
    """Escapes line breaks and all else that does not print, so that no user's text can pose as an entry."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        text = super().format(record)[:_ENTRY_CHARACTERS]
        escaped = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
        return f"{time} {record.levelname} {escaped}"


class _PatientRotatingHandler(RotatingFileHandler):
    """Writes on in the same file for as long as it cannot be renamed, as on Windows while a viewer has it open."""

    @override
    def doRollover(self) -> None:
        if self.stream:
            self.stream.close()
            self.stream = None
        with suppress(OSError):
            # The base class drops the oldest file before it renames this one, and would do so at every attempt.
            os.rename(self.baseFilename, trial := f"{self.baseFilename}.0")
            os.rename(trial, self.baseFilename)
            super().doRollover()


@contextmanager
def logging_to(folder: Path) -> Iterator[None]:
    """Write Flawline's log and the web server's errors to `station.log` in `folder`, for the length of the block.

    Raises a `FlawlineError` if the file cannot be opened.
    """
    path = folder / "station.log"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = _PatientRotatingHandler(path, maxBytes=FILE_BYTES, backupCount=OLDER_FILES, encoding="utf-8")
    except OSError as error:
        raise FlawlineError(path, f"cannot be written ({error.strerror})", "Name another --data-dir") from error
    file.setFormatter(_OneLineFormatter())
    flawline = logging.getLogger("flawline")
    uvicorn = logging.getLogger("uvicorn")
    with closing(file), ExitStack() as undo:
        undo.callback(flawline.setLevel, flawline.level)
        flawline.setLevel(logging.INFO)
        for logger, handler in ((flawline, file), (uvicorn, file), (uvicorn, logging.StreamHandler())):
            logger.addHandler(handler)
            undo.callback(logger.removeHandler, handler)
        yield
