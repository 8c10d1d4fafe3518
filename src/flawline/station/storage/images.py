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
from flawline.station.storage.database import IMAGES_PER_FOLDER, Database

_log = logging.getLogger(__name__)
_OK, _REJECTED, _CORRECTED = range(3)
"""An image's `worth` in the database. The least worth is deleted first, and corrected images never."""
_SUFFIX_BY_MAGIC = {
    b"\x89P": ".png",
    b"\xff\xd8": ".jpg",
    b"BM": ".bmp",
    b"II": ".tif",
    b"MM": ".tif",
    b"P5": ".pgm",
    b"P6": ".ppm",
}
_MAX_WAITING_IMAGES = 8
"""Images that wait in memory for the disk, before the line waits too."""
_RETRIES_PER_IMAGE = 8
"""Files that could not be deleted are tried again in turn, so few at a time that many do not slow the line."""
_UNDELETED_ALARM = 0.1
"""The share of the budget that such files may take before it is an alarm. A few that are being viewed take less."""


class ImageStore:
    """Keeps parts' images within `budget_bytes`, and at most `ok_images` of good parts.

    Images are written by a thread of their own, after their parts are answered. An upload keeps its own bytes.
    """

    def __init__(self, database: Database, budget_bytes: float, ok_images: int) -> None:
        self._database = database
        self._budget_bytes = budget_bytes
        self._ok_images = ok_images
        self._folder = database.image_folder
        self._lock = threading.Lock()
        self._stored_bytes = database.rows("SELECT total(bytes) FROM images")[0][0]
        self._pending: dict[int, bytes | Image] = {}
        self._queue: queue.Queue[tuple[int, str] | None] = queue.Queue(_MAX_WAITING_IMAGES)
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name="images", daemon=True)
        self._thread.start()

    @property
    def alarm(self) -> str | None:
        """What is wrong with the stored images or their records, as an alarm."""
        return "; ".join(filter(None, [self._failure, self._database.warning])) or None

    def hold(self, result_id: int, image: bytes | Image) -> None:
        """Make an image readable at once; `keep` must follow."""
        self._pending[result_id] = image

    def keep(self, result_id: int, verdict: str) -> None:
        """Queue a held image for writing. A slow disk holds the line back rather than lose a rejected part's image."""
        self._queue.put((result_id, verdict))

    def close(self) -> None:
        """Write the images that wait."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while job := self._queue.get():
            result_id, verdict = job
            try:
                self._write(result_id, verdict)
                self._failure = self._undeleted_alarm()
            except (FlawlineError, OSError, sqlite3.Error, cv2.error) as error:
                self._failure = f"images cannot be saved: {error}"
                _log.error("the image of result %d is lost: %s", result_id, error)
            finally:
                del self._pending[result_id]
                self._queue.task_done()

    def _write(self, result_id: int, verdict: str) -> None:
        content = self._pending[result_id]
        if not isinstance(content, bytes):
            content = cv2.imencode(".png", content[..., ::-1] if content.ndim == 3 else content)[1].tobytes()
        name = self._unused_name(result_id, _SUFFIX_BY_MAGIC.get(content[:2], ".bin"))
        # The row comes first, so that a crash leaves no file that the budget does not know of.
        with self._lock:
            with self._database.writing(durable=False) as writer:
                writer.execute(
                    "INSERT INTO images VALUES (?, ?, ?, ?)",
                    (result_id, name, len(content), _OK if verdict == "ok" else _REJECTED),
                )
            self._stored_bytes += len(content)
            self._retry_deletions()
            self._evict(result_id)
        write_file(self._folder / name, content, durable=False)

    def _unused_name(self, result_id: int, suffix: str) -> str:
        """Whatever lies in the folder is evidence of some part, even if the records do not know it."""
        name = f"{result_id // IMAGES_PER_FOLDER}/{result_id}{suffix}"
        copies = 1
        while (self._folder / name).exists():
            copies += 1
            name = f"{result_id // IMAGES_PER_FOLDER}/{result_id}-{copies}{suffix}"
        return name

    def _evict(self, newest_id: int) -> None:
        """Delete the `ok` images beyond their number, and then the least valuable until the budget holds."""
        surplus = "SELECT * FROM images WHERE worth = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        for image in reversed(self._database.rows(surplus, _OK, self._ok_images)):
            self._discard(image)
        least_valuable = "SELECT * FROM images WHERE worth < ? AND id != ? ORDER BY worth, id LIMIT 1"
        while self._stored_bytes > self._budget_bytes:
            if not (images := self._database.rows(least_valuable, _CORRECTED, newest_id)):
                break
            self._discard(images[0])

    def _discard(self, image: sqlite3.Row) -> None:
        with self._database.writing(durable=False) as writer:
            writer.execute("DELETE FROM images WHERE id = ?", (image["id"],))
            if error := self._delete(writer, image):
                _log.warning("images/%s cannot be deleted yet (%s)", image["file"], error)
        self._stored_bytes -= image["bytes"]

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
        if self._database.rows("SELECT total(bytes) FROM discarded")[0][0] <= _UNDELETED_ALARM * self._budget_bytes:
            return None
        return "old images cannot be deleted: close the programs that have them open"

    def path(self, result_id: int) -> Path:
        """Return a result's image file. Raises `FlawlineError` if none is stored."""
        rows = self._database.rows("SELECT file FROM images WHERE id = ?", result_id)
        if rows and (file := self._folder / rows[0]["file"]).exists():
            return file
        remedy = "Raise image_budget_mb or ok_images to keep more"
        raise FlawlineError(f"result {result_id}", "has no stored image", remedy)

    def read(self, result_id: int) -> Image:
        """Return a result's pixels, also before they are written. Raises `FlawlineError` if there are none."""
        if (held := self._pending.get(result_id)) is None:
            return read_image(self.path(result_id))
        return decode_image(held, f"result {result_id}") if isinstance(held, bytes) else held

    def correct(self, result_id: int, correction: Mapping[str, Any]) -> None:
        """Store what an operator says of a part, and keep its image for good.

        Raises `FlawlineError` if the image is gone already.
        """
        if result_id in self._pending:
            self._queue.join()
        with self._lock:
            # A viewer on Windows may keep writers out. The system then flushes the file in its own time.
            with suppress(PermissionError), self.path(result_id).open("r+b") as file:
                os.fsync(file.fileno())
            with self._database.writing() as writer:
                writer.execute("UPDATE images SET worth = ? WHERE id = ?", (_CORRECTED, result_id))
                writer.execute("UPDATE results SET correction = ? WHERE id = ?", (json.dumps(correction), result_id))
