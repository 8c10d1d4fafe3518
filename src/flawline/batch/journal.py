"""The results of a batch so far, from which an interrupted one goes on."""

import json
import os
from contextlib import suppress
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.inspection import Inspection
from flawline.core.records import from_record, to_record
from flawline.core.rules import Rules

FORMAT = 1


def _stamp(image: str) -> list[object]:
    """An image that was changed since is inspected again."""
    try:
        facts = os.stat(image)
    except OSError, ValueError:
        return [image]
    return [os.path.abspath(image), facts.st_size, facts.st_mtime_ns]


class Journal:
    """A file of JSON lines: what the batch is run with, and then a stamp and a record for each image."""

    def __init__(self, path: Path, run_with: str, rules: Rules) -> None:
        self._path, self._rules = path, rules
        self._places: dict[int, int] = {}
        heading = json.dumps({"journal": FORMAT, "run_with": run_with}).encode() + b"\n"
        if not path.exists():
            write_file(path, heading)
        try:
            self._file = path.open("r+b")
        except OSError as error:
            raise FlawlineError(
                path, f"cannot be opened ({error.strerror})", "Name a file that can be written"
            ) from error
        if self._file.readline(len(heading)) != heading:
            self._file.close()
            raise FlawlineError(
                path, "is not a journal of this model with these options", "Use the same, or name a new file"
            )
        end = self._file.tell()
        for line in self._file:
            # A line that a crash cut short is written over.
            if line.endswith(b"\n"):
                with suppress(ValueError, LookupError, TypeError):
                    self._places[hash(tuple(json.loads(line)[0]))] = end
                end += len(line)
        self._file.truncate(end)

    def holds(self, image: str) -> bool:
        return hash(tuple(_stamp(image))) in self._places

    def result(self, image: str) -> Inspection:
        self._file.seek(self._places[hash(tuple(_stamp(image)))])
        return from_record(json.loads(self._file.readline())[1], self._rules)

    def add(self, result: Inspection) -> None:
        """Errors are not kept, so that they are tried again."""
        if result.image and result.verdict != "error":
            try:
                self._file.seek(0, os.SEEK_END)
                self._file.write(json.dumps([_stamp(result.image), to_record(result)]).encode() + b"\n")
                self._file.flush()
            except OSError as error:
                raise FlawlineError(self._path, f"cannot be written ({error.strerror})", "Free some space") from error

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
