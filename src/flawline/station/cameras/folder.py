"""A watched folder."""

import hashlib
import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.folders import files_under
from flawline.imaging.decode import LISTED_SUFFIXES, decode_image, read_encoded
from flawline.station.cameras.alarm import LossAlarm
from flawline.station.config import FolderSettings
from flawline.station.line import Answer, Line, Submission

_LOOK_SECONDS = 0.05
"""The shortest pause between looks. A version that lasts less may be missed."""
_PAUSE_PER_LOOK = 4
"""A pause lasts this many times as long as the look before it, so a large folder takes at most a fifth of a core."""
_MAX_SETTLING_TIMES = 20
"""A file that is not a whole image is waited for this many settling times before it is an error."""
_COPIES_BYTES = 256_000_000
"""The memory for copies of the files that wait."""


class _Stamp(NamedTuple):
    modified_ns: int
    size: int
    changed_ns: int
    inode: int


@dataclass(eq=False)
class _Version:
    """What a file held for a time."""

    file: str
    stamp: _Stamp
    seen: float
    due: float
    """The `time.monotonic()` of the next try at inspecting it."""
    content: bytes | None = None
    """A copy from when it was first seen, in case it is overwritten while it waits."""
    complete: bool = False
    """It was the same at two looks, so it was not caught in the middle of a write."""
    gone: bool = False


def watch_folder(line: Line, settings: FolderSettings, stop: threading.Event) -> None:
    """Inspect each version of each file once, oldest first. Its key is stored with its result, so restarts are safe.

    A version that is overwritten or removed before its turn is inspected from a copy, and raises an alarm.
    """
    watcher = _Watcher(line, settings)
    while not stop.is_set():
        began = time.monotonic()
        watcher.look()
        next_look = time.monotonic() + max(_LOOK_SECONDS, _PAUSE_PER_LOOK * (time.monotonic() - began))
        watcher.inspect_until(next_look, stop)
        stop.wait(next_look - time.monotonic())
    watcher.finish()


class _Watcher:
    def __init__(self, line: Line, settings: FolderSettings) -> None:
        self._line = line
        self._settings = settings
        self._losses = LossAlarm(line, "files")
        self._stamps: dict[str, _Stamp] = {}
        self._waiting: list[_Version] = []
        self._in_inspection: tuple[_Version, Future[Answer]] | None = None

    def look(self) -> None:
        """Note the versions that have come and gone since the last look."""
        self._losses.expire()
        try:
            stamps = _stamps(self._settings.path, self._line.settings.data_dir)
        except FlawlineError as error:
            self._line.faults["folder"] = str(error)
            return
        self._line.faults.pop("folder", None)
        arrived = self._copy_new(stamps)
        for version in [version for version in self._waiting if not version.gone]:
            if stamps.get(version.file) == version.stamp:
                version.complete = True
            else:
                self._retire(version, arrived)
        self._stamps = stamps
        self._waiting += arrived

    def _copy_new(self, stamps: dict[str, _Stamp]) -> list[_Version]:
        now = time.monotonic()
        room = _COPIES_BYTES - sum(len(version.content or b"") for version in self._waiting)
        arrived = [
            _Version(file, stamp, now, now + self._settings.settle_seconds)
            for file, stamp in stamps.items()
            if stamp != self._stamps.get(file)
        ]
        arrived.sort(key=lambda version: version.stamp)
        for version in reversed(arrived):  # The newest are the likeliest to be overwritten.
            if version.stamp.size <= room:
                with suppress(FlawlineError, OSError):
                    version.content = read_encoded(version.file)
                    room -= version.stamp.size
        return arrived

    def _retire(self, version: _Version, arrived: list[_Version]) -> None:
        """Forget a version that was a stage in the writing of a newer one. Any other was a part."""
        if any(_grew_into(version, newer) for newer in arrived):
            self._waiting.remove(version)
            return
        # A writer that renames its files into place has finished each of them.
        version.complete |= any(
            newer.file == version.file and newer.stamp.inode != version.stamp.inode for newer in arrived
        )
        version.gone = True
        version.due = 0.0

    def inspect_until(self, end: float, stop: threading.Event) -> None:
        """Inspect the versions that are due, one at a time, without holding up the look at `end`."""
        for version in list(self._waiting):
            if not self._line_is_free(end) or stop.is_set():
                return
            if version.due <= time.monotonic():
                self._hand_over(version)
                if time.monotonic() >= end:
                    return

    def finish(self) -> None:
        """Hand over the versions that only memory holds. The folder keeps the others for the next start."""
        for version in [version for version in self._waiting if version.gone]:
            self._hand_over(version)

    def _line_is_free(self, end: float) -> bool:
        if self._in_inspection:
            version, answer = self._in_inspection
            if not wait([answer], max(0.0, end - time.monotonic())).done:
                return False
            self._in_inspection = None
            if answer.result()["id"] is None:  # It could not be stored.
                self._waiting.insert(0, version)
        return True

    def _hand_over(self, version: _Version) -> None:
        version.due = time.monotonic() + self._settings.settle_seconds
        try:
            part = self._part(version)
        except _StillBeingWritten:
            return
        self._waiting.remove(version)
        if part:
            self._in_inspection = version, self._line.submit(part, wait=True)

    def _part(self, version: _Version) -> Submission | None:
        """Return what to record of a version, or None if it has been recorded or nothing of it is left."""
        name = version.file.encode(errors="replace").decode()
        content: bytes | str = b""
        pixels = None
        try:
            # A file's stamp is too coarse to show every write, so the copy serves only when the file is gone.
            content = (version.content or b"") if version.gone else _read(version)
            key = f"{version.file!a} {version.stamp.modified_ns} {hashlib.sha256(content).hexdigest()[:16]}"
            if self._line.records.has(key):
                return None
            if version.gone:
                self._losses.report(f"{name} was overwritten or removed before its turn, so parts may have been missed")
            pixels = decode_image(content, version.file)
        except (FlawlineError, OSError) as error:
            if version.gone:
                return None
            if time.monotonic() - version.seen < _MAX_SETTLING_TIMES * self._settings.settle_seconds:
                raise _StillBeingWritten from error
            content = content or str(error)
            key = f"{version.file!a} {version.stamp.modified_ns} unreadable"
            if self._line.records.has(key):
                return None
        if version.gone and not version.complete:
            content = f"{name} was overwritten or removed before it was known to be complete"
            pixels = None
        part_id = os.path.splitext(os.path.basename(name))[0]
        return Submission(content, "folder", name, part_id, source_key=key, pixels=pixels)


class _StillBeingWritten(Exception):
    """A file cannot be inspected as it is, but may still be being written."""


def _stamp(file: str) -> _Stamp:
    status = os.stat(file)
    return _Stamp(status.st_mtime_ns, status.st_size, status.st_ctime_ns, status.st_ino)


def _stamps(folder: str, data_dir: str) -> dict[str, _Stamp]:
    """Return the stamps of the images under a folder, but not of those that the station has stored itself."""
    records = Path(data_dir).resolve()
    if Path(folder).resolve().is_relative_to(records):
        records /= "images"
    # The walk skips the records' folder, but a link may still lead to a folder within it.
    holds_records = cache(lambda parent: Path(parent).resolve().is_relative_to(records))
    stamps = {}
    for file in files_under(folder, skip=[records]):
        with suppress(OSError):
            if file.lower().endswith(LISTED_SUFFIXES) and not holds_records(os.path.dirname(file)):
                stamps[file] = _stamp(file)
    return stamps


def _read(version: _Version) -> bytes:
    """Return a version's bytes. Raises FlawlineError or OSError if the file cannot be read, or is no longer that."""
    content = read_encoded(version.file)
    if _stamp(version.file) != version.stamp:
        raise FlawlineError(version.file, "changed while it was read", "Give each image a name of its own")
    return content


def _grew_into(older: _Version, newer: _Version) -> bool:
    """Return whether a newer version is the same picture: renamed, or with more of it written."""
    if older.file != newer.file and older.stamp.inode != newer.stamp.inode:
        return False
    if older.content is None or newer.content is None:
        renamed = (older.stamp.modified_ns, older.stamp.size) == (newer.stamp.modified_ns, newer.stamp.size)
        return renamed or (older.stamp.inode == newer.stamp.inode and older.stamp.size < newer.stamp.size)
    before, after = (np.frombuffer(content, np.uint8) for content in (older.content, newer.content))
    # Some writers make a file of zeros at its full size, and then fill it.
    return len(before) <= len(after) and bool(((before == after[: len(before)]) | (before == 0)).all())
