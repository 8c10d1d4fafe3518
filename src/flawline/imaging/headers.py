"""What an image file says of itself before any pixel is decoded."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from PIL import BmpImagePlugin, ExifTags, ImageFile, JpegImagePlugin, PngImagePlugin, PpmImagePlugin

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike

MAX_PIXELS = 400_000_000
MAX_FILE_BYTES = 2_000_000_000
TIFF_STARTS = b"II", b"MM"
_MAX_REMEMBERED_BYTES = 4096
"""A longer header is parsed for every file: it holds EXIF data or a preview, which differ from file to file."""

# Pillow reads only the headers. Its classes are used directly because Image.open has a lower, process-wide limit.
_HEADER_READERS: dict[tuple[bytes, ...], Callable[[BinaryIO], ImageFile.ImageFile]] = {
    (b"\x89P",): PngImagePlugin.PngImageFile,
    (b"\xff\xd8",): JpegImagePlugin.JpegImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
    (b"P",): PpmImagePlugin.PpmImageFile,
}
SAVE_AGAIN = "Copy or save the image again"


@dataclass(frozen=True, slots=True)
class Header:
    """The upright size, and the EXIF orientation, from 1 to 8, in which the pixels are stored."""

    width: int
    height: int
    orientation: int = 1


def parse_header(file: BinaryIO, name: object) -> Header:
    """Return an image's header; `name` is for messages. Raise FlawlineError unless it is one image within the limit."""
    try:
        width, height, orientation, several_pages = _stored_layout(file)
    except Exception as error:  # Neither Pillow nor tifffile keeps to a few kinds of error on damaged bytes.
        raise FlawlineError(name, "is not a readable PNG, JPEG, BMP, TIFF or PGM image", SAVE_AGAIN) from error
    if several_pages:
        raise FlawlineError(name, "has several pages or frames", "Save each as a file of its own")
    if width * height > MAX_PIXELS:
        cause = f"has {width}x{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
        raise FlawlineError(name, cause, "Cut it into smaller images")
    if orientation in (5, 6, 7, 8):
        return Header(height, width, orientation)
    return Header(width, height, orientation if orientation in (2, 3, 4) else 1)


def _stored_layout(file: BinaryIO) -> tuple[int, int, int, bool]:
    """Return the width and height as stored, the orientation, and whether there are several pages."""
    start = file.read(2)
    file.seek(0)
    if start in TIFF_STARTS:
        from flawline.imaging.tiff import read_layout  # Only those who read TIFFs wait for tifffile to load.

        return read_layout(file)
    header = next(reader for marks, reader in _HEADER_READERS.items() if start.startswith(marks))(file)
    # Asking a PNG that has no EXIF for it would decode the pixels.
    orientation = header.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in header.info else 1
    return *header.size, orientation, getattr(header, "is_animated", False)


def open_image_file(path: PathLike) -> BinaryIO:
    """Open a file to read its bytes. Raises `FlawlineError` if it is unreadable, empty or over `MAX_FILE_BYTES`."""
    try:
        status = os.stat(path)
        size = status.st_size
        if not stat.S_ISREG(status.st_mode):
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
        self._start = b""
        self._header = Header(0, 0)

    def read(self, path: PathLike) -> Header:
        """Return a file's header, with the errors of `open_image_file` and `parse_header`."""
        with open_image_file(path) as file:
            if not self._start or file.read(len(self._start)) != self._start:
                file.seek(0)
                self._header = parse_header(file, path)
                length = file.tell()
                file.seek(0)
                start = file.read(min(length, _MAX_REMEMBERED_BYTES + 1))
                # A TIFF's header may lie anywhere in its file.
                self._start = b"" if start.startswith(TIFF_STARTS) or len(start) > _MAX_REMEMBERED_BYTES else start
            return self._header
