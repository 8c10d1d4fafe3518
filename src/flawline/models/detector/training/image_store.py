"""Training images on disk, so that memory does not grow with the data set."""

import tempfile
import threading
from typing import Any

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Image


class ImageStore:
    """Raw images in one temporary file, read back a few rows at a time."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        self._entries: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
        self._end = 0
        self._reading = threading.Lock()

    def add(self, image: Image) -> int:
        """Store an image and return its key. Raises FlawlineError if the disk cannot hold it."""
        try:
            self._file.seek(self._end)
            self._file.write(np.ascontiguousarray(image).data)
            self._file.flush()
        except OSError as error:
            remedy = "Free some space, or point TMPDIR or TEMP at a larger disk"
            raise FlawlineError(
                tempfile.gettempdir(), f"cannot hold the training images ({error.strerror})", remedy
            ) from error
        self._entries.append((self._end, image.shape, image.dtype))
        self._end += image.nbytes
        return len(self._entries) - 1

    def size(self, key: int) -> tuple[int, int]:
        """Return an image's width and height."""
        shape = self._entries[key][1]
        return shape[1], shape[0]

    def rows(self, key: int, start: int, stop: int) -> Image:
        """Return an image's rows from `start` to before `stop`. Threads may call this side by side."""
        offset, shape, dtype = self._entries[key]
        rows = np.empty((stop - start, *shape[1:]), dtype)
        with self._reading:
            self._file.seek(offset + start * rows.strides[0])
            self._file.readinto(rows.data)
        return rows

    def close(self) -> None:
        """Delete the file."""
        self._file.close()
