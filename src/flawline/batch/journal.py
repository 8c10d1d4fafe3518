"""The results of a batch so far, from which an interrupted one goes on."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from flawline.batch.workers import Job
from flawline.core.errors import FlawlineError
from flawline.core.files import atomic_file, write_file
from flawline.core.inspection import Inspection
from flawline.core.records import from_record, to_record
from flawline.core.rules import Rules
from flawline.imaging.decode import read_encoded

FORMAT = 2
type Stamp = tuple[str, ...]


def stamp_of(job: Job) -> Stamp | None:
    """Return an image's full path and the SHA-256 of its bytes and its twin's, or None if either cannot be read.

    A size and a time would not do: every BMP from one camera has the same size, and copying tools keep the time.
    """
    try:
        digests = [hashlib.sha256(read_encoded(path)).hexdigest() for path in job if path is not None]
    except FlawlineError, OSError:
        return None
    return os.path.abspath(job.image), *digests


def _line(content: object) -> bytes:
    return json.dumps(content).encode() + b"\n"


def _from_format_1(lines: Iterable[bytes], last_written_ns: int) -> Iterator[bytes]:
    """Yield anew the entries, stamped with a size and a time, whose files have not been touched since the journal."""
    for line in lines:
        with suppress(ValueError, TypeError, OSError):
            (image, size, modified_ns), record = json.loads(line)
            status = os.stat(image)
            matches_stamp = status.st_size == size and status.st_mtime_ns == modified_ns
            untouched = matches_stamp and status.st_ctime_ns <= last_written_ns
            if untouched and (stamp := stamp_of(Job(image, None))):
                yield _line([stamp, record])


class Journal:
    """A file of JSON lines: what the batch is run with, and then a stamp and a record for each image.

    Raises FlawlineError if the file holds anything else, or a journal that was run with something else.
    """

    def __init__(self, path: Path, run_with: str, rules: Rules) -> None:
        self._path = path
        self._rules = rules
        self._offsets: dict[Stamp, int] = {}
        heading = _line({"journal": FORMAT, "run_with": run_with})
        try:
            if not path.exists() or not path.stat().st_size:
                write_file(path, heading)
            self._migrate(_line({"journal": 1, "run_with": run_with}), heading)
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
        self._index_entries()
        self._images = {stamp[0] for stamp in self._offsets if stamp}

    def _index_entries(self) -> None:
        """Note where each entry after the heading starts."""
        end = self._file.tell()
        for line in self._file:
            # A line that a crash cut short is written over.
            if line.endswith(b"\n"):
                with suppress(ValueError, LookupError, TypeError):
                    self._offsets[tuple(json.loads(line)[0])] = end
                end += len(line)
        self._file.truncate(end)

    def _migrate(self, old_heading: bytes, heading: bytes) -> None:
        with self._path.open("rb") as old:
            if old.readline(len(old_heading)) != old_heading:
                return
            entries = list(_from_format_1(old, self._path.stat().st_mtime_ns))
        with atomic_file(self._path) as file:
            file.writelines([heading, *entries])

    def find(self, job: Job) -> Stamp | None:
        """Return the stamp under which the journal holds a result for a job's files as they are now, if it does."""
        stamp = stamp_of(job) if os.path.abspath(job.image) in self._images else None
        return stamp if stamp in self._offsets else None

    def result(self, stamp: Stamp) -> Inspection:
        """Return the result under a stamp that `find` gave."""
        self._file.seek(self._offsets[stamp])
        return from_record(json.loads(self._file.readline())[1], self._rules)

    def add(self, job: Job, before: Stamp | None, result: Inspection) -> None:
        """Keep a result, given the job's stamp from `before` it was inspected.

        Errors are not kept, so that they are tried again. Nor is the result of a file that changed meanwhile.
        """
        if result.verdict == "error" or before is None or stamp_of(job) != before:
            return
        try:
            self._file.seek(0, os.SEEK_END)
            self._file.write(_line([before, to_record(result)]))
            self._file.flush()
        except OSError as error:
            raise FlawlineError(self._path, f"cannot be written ({error.strerror})", "Free some space") from error

    def close(self) -> None:
        """Close the file. Every result was flushed when it was added."""
        with suppress(OSError):
            self._file.close()
