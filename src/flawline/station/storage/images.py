"""Keeping parts' images under a disk budget, and operators' corrections of them."""

import json
import logging
import os
import queue
import sqlite3
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2

from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.types import Image
from flawline.imaging.decode import decode_image, read_image
from flawline.station.storage.database import Database

_log = logging.getLogger(__name__)
_OK, _REJECTED, _CORRECTED = range(3)
_SUFFIXES = {
    b"\x89P": ".png",
    b"\xff\xd8": ".jpg",
    b"BM": ".bmp",
    b"II": ".tif",
    b"MM": ".tif",
    b"P5": ".pgm",
    b"P6": ".ppm",
}
_WAITING = 8
_RETRIES_PER_IMAGE = 8
"""Files that could not be deleted are tried again in turn, so few at a time that many do not slow the line."""
_UNDELETED_ALARM = 0.1
"""The share of the budget that such files may take before it is an alarm. A few that are being viewed take less."""


class ImageStore:
    """Images are written by a thread of their own, after their parts are answered. An upload keeps its own bytes."""

    def __init__(self, database: Database, budget_bytes: float, ok_images: int) -> None:
        self._database = database
        self._budget = budget_bytes
        self._ok_images = ok_images
        self._folder = database.image_folder
        self._lock = threading.Lock()
        self._bytes = database.rows("SELECT total(bytes) FROM images")[0][0]
        self._pending: dict[int, bytes | Image] = {}
        self._queue: queue.Queue[tuple[int, str] | None] = queue.Queue(_WAITING)
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name="images", daemon=True)
        self._thread.start()

    @property
    def alarm(self) -> str | None:
        """What is wrong with the stored images or their records, as an alarm."""
        return "; ".join(filter(None, [self._failure, self._database.warning])) or None

    def hold(self, number: int, image: bytes | Image) -> None:
        """Make an image readable at once; `keep` must follow."""
        self._pending[number] = image

    def keep(self, number: int, verdict: str) -> None:
        """A disk that falls behind holds the line back rather than lose a rejected part's image."""
        self._queue.put((number, verdict))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while job := self._queue.get():
            try:
                self._write(*job)
                self._failure = self._undeleted_alarm()
            except (FlawlineError, OSError, sqlite3.Error, cv2.error) as error:
                self._failure = f"images cannot be saved: {error}"
                _log.error("the image of result %d is lost: %s", job[0], error)
            finally:
                del self._pending[job[0]]
                self._queue.task_done()

    def _write(self, number: int, verdict: str) -> None:
        content = self._pending[number]
        if not isinstance(content, bytes):
            content = cv2.imencode(".png", content[..., ::-1] if content.ndim == 3 else content)[1].tobytes()
        name = self._unused_name(number, _SUFFIXES.get(content[:2], ".bin"))
        # The row comes first, so that a crash leaves no file that the budget does not know of.
        with self._lock:
            with self._database.writing(durable=False) as writer:
                writer.execute(
                    "INSERT INTO images VALUES (?, ?, ?, ?)",
                    (number, name, len(content), _OK if verdict == "ok" else _REJECTED),
                )
            self._bytes += len(content)
            self._retry_deletions()
            self._evict(number)
        write_file(self._folder / name, content, durable=False)

    def _unused_name(self, number: int, suffix: str) -> str:
        """Whatever lies in the folder is evidence of some part, even if the records do not know it."""
        name = f"{number // 1000}/{number}{suffix}"
        copies = 1
        while (self._folder / name).exists():
            copies += 1
            name = f"{number // 1000}/{number}-{copies}{suffix}"
        return name

    def _evict(self, newest: int) -> None:
        rows = self._database.rows
        surplus = rows("SELECT * FROM images WHERE worth = ? ORDER BY id DESC LIMIT -1 OFFSET ?", _OK, self._ok_images)
        oldest = "SELECT * FROM images WHERE worth < ? AND id != ? ORDER BY worth, id LIMIT 1"
        while surplus or (self._bytes > self._budget and (surplus := rows(oldest, _CORRECTED, newest))):
            row = surplus.pop()
            with self._database.writing(durable=False) as writer:
                writer.execute("DELETE FROM images WHERE id = ?", (row["id"],))
                if error := self._delete(writer, row):
                    _log.warning("images/%s cannot be deleted yet (%s)", row["file"], error)
            self._bytes -= row["bytes"]

    def _delete(self, writer: sqlite3.Connection, image: sqlite3.Row) -> OSError | None:
        """Delete a file, or note it for later and return why: Windows deletes none that another program has open."""
        try:
            (self._folder / image["file"]).unlink(missing_ok=True)
        except OSError as error:
            writer.execute("REPLACE INTO discarded VALUES (?, ?)", (image["file"], image["bytes"]))
            return error
        return None

    def _retry_deletions(self) -> None:
        for image in self._database.rows("SELECT * FROM discarded ORDER BY rowid LIMIT ?", _RETRIES_PER_IMAGE):
            with self._database.writing(durable=False) as writer:
                writer.execute("DELETE FROM discarded WHERE file = ?", (image["file"],))
                self._delete(writer, image)

    def _undeleted_alarm(self) -> str | None:
        if self._database.rows("SELECT total(bytes) FROM discarded")[0][0] <= _UNDELETED_ALARM * self._budget:
            return None
        return "old images cannot be deleted: close the programs that have them open"

    def path(self, number: int) -> Path:
        files = [
            self._folder / row["file"] for row in self._database.rows("SELECT file FROM images WHERE id = ?", number)
        ]
        if not files or not files[0].exists():
            raise FlawlineError(
                f"result {number}", "has no stored image", "Raise image_budget_mb or ok_images to keep more"
            )
        return files[0]

    def read(self, number: int) -> Image:
        if (held := self._pending.get(number)) is None:
            return read_image(self.path(number))
        return decode_image(held, f"result {number}") if isinstance(held, bytes) else held

    def correct(self, number: int, correction: Mapping[str, Any]) -> None:
        """Store what an operator says of a part, and keep its image for good."""
        if number in self._pending:
            self._queue.join()
        with self._lock:
            # A viewer on Windows may keep writers out. The system then flushes the file in its own time.
            with suppress(PermissionError), self.path(number).open("r+b") as file:
                os.fsync(file.fileno())
            with self._database.writing() as writer:
                writer.execute("UPDATE images SET worth = ? WHERE id = ?", (_CORRECTED, number))
                writer.execute("UPDATE results SET correction = ? WHERE id = ?", (json.dumps(correction), number))
