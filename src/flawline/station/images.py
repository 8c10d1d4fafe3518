"""Keeping parts' images under a disk budget, and operators' corrections of them."""

import json
import queue
import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2

from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.types import Image
from flawline.imaging.decode import decode_image, read_image
from flawline.station.database import Database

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


class ImageKeeper:
    """Images are written by a thread of their own, after their parts are answered. An upload keeps its own bytes."""

    def __init__(self, database: Database, budget_bytes: float, ok_images: int) -> None:
        self._database, self._budget, self._ok_images = database, budget_bytes, ok_images
        self._folder, self._lock = database.folder / "images", threading.Lock()
        self._bytes = database.rows("SELECT total(bytes) FROM images")[0][0]
        self._pending: dict[int, bytes | Image] = {}
        self._queue: queue.Queue[tuple[int, str] | None] = queue.Queue(_WAITING)
        self.trouble: str | None = None
        self._thread = threading.Thread(target=self._run, name="images", daemon=True)
        self._thread.start()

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
                self.trouble = None
            except (FlawlineError, OSError, sqlite3.Error, cv2.error) as error:
                self.trouble = f"images cannot be saved: {error}"
            finally:
                del self._pending[job[0]]
                self._queue.task_done()

    def _write(self, number: int, verdict: str) -> None:
        content = self._pending[number]
        if not isinstance(content, bytes):
            content = cv2.imencode(".png", content[..., ::-1] if content.ndim == 3 else content)[1].tobytes()
        name = f"{number // 1000}/{number}{_SUFFIXES.get(content[:2], '.bin')}"
        # The row comes first, so that a crash leaves no file that the budget does not know of.
        with self._lock:
            with self._database.writing(durable=False) as writer:
                writer.execute(
                    "INSERT INTO images VALUES (?, ?, ?, ?)",
                    (number, name, len(content), _OK if verdict == "ok" else _REJECTED),
                )
            self._bytes += len(content)
            self._evict(number)
        write_file(self._folder / name, content, durable=False)

    def _evict(self, newest: int) -> None:
        rows = self._database.rows
        surplus = rows("SELECT * FROM images WHERE worth = ? ORDER BY id DESC LIMIT -1 OFFSET ?", _OK, self._ok_images)
        oldest = "SELECT * FROM images WHERE worth < ? AND id != ? ORDER BY worth, id LIMIT 1"
        while surplus or (self._bytes > self._budget and (surplus := rows(oldest, _CORRECTED, newest))):
            row = surplus.pop()
            (self._folder / row["file"]).unlink(missing_ok=True)
            with self._database.writing(durable=False) as writer:
                writer.execute("DELETE FROM images WHERE id = ?", (row["id"],))
            self._bytes -= row["bytes"]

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
            write_file(path := self.path(number), path.read_bytes(), durable=True)
            with self._database.writing() as writer:
                writer.execute("UPDATE images SET worth = ? WHERE id = ?", (_CORRECTED, number))
                writer.execute("UPDATE results SET correction = ? WHERE id = ?", (json.dumps(correction), number))
