"""What an image file says of itself before any pixel is decoded."""

import os
import stat
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin, ImageFile, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, TiffImagePlugin

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike

MAX_PIXELS = 400_000_000
MAX_FILE_BYTES = 2_000_000_000
_TIFF = b"II", b"MM"
_LONGEST_START = 4096

# Pillow reads only the headers. Its classes are used directly because Image.open has a lower, process-wide limit.
_HEADER_READERS: dict[tuple[bytes, ...], Callable[[BinaryIO], ImageFile.ImageFile]] = {
    (b"\x89P",): PngImagePlugin.PngImageFile,
    (b"\xff\xd8",): JpegImagePlugin.JpegImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
    (b"P",): PpmImagePlugin.PpmImageFile,
    _TIFF: TiffImagePlugin.TiffImageFile,
}
_ORIENTATION_TAG, _BITS_TAG = 274, 258
SAVE_AGAIN = "Copy or save the image again"


@dataclass(frozen=True, slots=True)
class Header:
    """The upright size, and a TIFF's bits a sample."""

    width: int
    height: int
    bits: int


def parse_header(file: BinaryIO, name: object) -> Header:
    start = file.read(2)
    for reader in (reader for marks, reader in _HEADER_READERS.items() if start.startswith(marks)):
        file.seek(0)
        try:
            header = reader(file)
            width, height = header.size
            tiff = isinstance(header, TiffImagePlugin.TiffImageFile)
            pages = getattr(header, "is_animated", False)
            bits = np.max(header.tag_v2.get(_BITS_TAG, 1)) if tiff else 8  # type: ignore[attr-defined]
            # Pillow gives a TIFF's size upright already; asking a PNG that has no EXIF for it would decode the pixels.
            sideways = not tiff and "exif" in header.info and header.getexif().get(_ORIENTATION_TAG) in (5, 6, 7, 8)
        except SyntaxError, OSError, ValueError, EOFError, struct.error:
            continue
        if pages:
            raise FlawlineError(name, "has several pages or frames", "Save each as a file of its own")
        if width * height > MAX_PIXELS:
            cause = f"has {width}x{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
            raise FlawlineError(name, cause, "Cut it into smaller images")
        return Header(height, width, int(bits)) if sideways else Header(width, height, int(bits))
    raise FlawlineError(name, "is not a readable PNG, JPEG, BMP, TIFF or PGM image", SAVE_AGAIN)


def open_image_file(path: PathLike) -> BinaryIO:
    try:
        facts = os.stat(path)
        size = facts.st_size
        if not stat.S_ISREG(facts.st_mode):
            raise FlawlineError(path, "is not a file", "Name an image file")
        if size == 0:
            raise FlawlineError(path, "is empty", SAVE_AGAIN)
        if size > MAX_FILE_BYTES:
            raise FlawlineError(
                path, f"is over the limit of {MAX_FILE_BYTES // 10**9} GB", "Cut it into smaller images"
            )
        return open(path, "rb")
    except OSError as error:
        raise FlawlineError(path, f"cannot be read ({error.strerror})", "Check the path") from error
    except ValueError as error:
        raise FlawlineError(repr(path), "is not a valid path", "Check the path") from error


class HeaderReader:
    """Reads many files' headers. One camera's files mostly begin with the same bytes, which need parsing only once."""

    def __init__(self) -> None:
        self._start, self._header = b"", Header(0, 0, 0)

    def read(self, path: PathLike) -> Header:
        with open_image_file(path) as file:
            if not self._start or file.read(len(self._start)) != self._start:
                file.seek(0)
                self._header, length = parse_header(file, path), file.tell()
                file.seek(0)
                start = file.read(min(length, _LONGEST_START + 1))
                # A TIFF's header may lie anywhere in its file.
                self._start = b"" if start.startswith(_TIFF) or len(start) > _LONGEST_START else start
            return self._header
