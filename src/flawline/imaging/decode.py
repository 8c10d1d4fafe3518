"""Images from files and arrays: upright, grey or RGB, at their own depth."""

import glob
import io
import os
import stat
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import BmpImagePlugin, ImageFile, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, TiffImagePlugin

from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.folders import files_under, natural_key
from flawline.core.types import Image, ImageSource, PathLike
from flawline.imaging.light import displayable

IMAGE_SUFFIXES = frozenset({".bmp", ".jpe", ".jpeg", ".jfif", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"})
LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".avif", ".dng", ".gif", ".heic", ".jp2", ".jxl", ".raw", ".webp")
MAX_PIXELS = 400_000_000
MAX_FILE_BYTES = 2_000_000_000

# Pillow reads only the headers. Its classes are used directly because Image.open has a lower, process-wide limit.
_HEADER_READERS: dict[tuple[bytes, ...], Callable[[BinaryIO], ImageFile.ImageFile]] = {
    (b"\x89P",): PngImagePlugin.PngImageFile,
    (b"\xff\xd8",): JpegImagePlugin.JpegImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
    (b"P",): PpmImagePlugin.PpmImageFile,
    (b"II", b"MM"): TiffImagePlugin.TiffImageFile,
}
_ORIENTATION_TAG, _BITS_TAG = 274, 258
_SAVE_AGAIN = "Copy or save the image again"


@dataclass(frozen=True, slots=True)
class Header:
    """The upright size, and a TIFF's bits a sample."""

    width: int
    height: int
    bits: int


def _parse_header(file: BinaryIO, name: object) -> Header:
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
        except (SyntaxError, OSError, ValueError, EOFError, struct.error):
            continue
        if pages:
            raise FlawlineError(name, "has several pages or frames", "Save each as a file of its own")
        if width * height > MAX_PIXELS:
            cause = f"has {width}x{height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels"
            raise FlawlineError(name, cause, "Cut it into smaller images")
        return Header(height, width, int(bits)) if sideways else Header(width, height, int(bits))
    raise FlawlineError(name, "is not a readable PNG, JPEG, BMP, TIFF or PGM image", _SAVE_AGAIN)


def _open(path: PathLike) -> BinaryIO:
    try:
        facts = os.stat(path)
        size = facts.st_size
        if not stat.S_ISREG(facts.st_mode):
            raise FlawlineError(path, "is not a file", "Name an image file")
        if size == 0:
            raise FlawlineError(path, "is empty", _SAVE_AGAIN)
        if size > MAX_FILE_BYTES:
            raise FlawlineError(
                path, f"is over the limit of {MAX_FILE_BYTES // 10**9} GB", "Cut it into smaller images"
            )
        return open(path, "rb")
    except OSError as error:
        raise FlawlineError(path, f"cannot be read ({error.strerror})", "Check the path") from error
    except ValueError as error:
        raise FlawlineError(repr(path), "is not a valid path", "Check the path") from error


def list_images(sources: Iterable[PathLike], skip: Iterable[PathLike | None] = ()) -> list[str]:
    """Return the named files, whatever they are, and the images in the named folders, but not in those to `skip`.

    A pattern such as *.png is expanded here too, because Windows shells leave that to programs.
    """
    images, skipped = [], tuple(os.path.abspath(folder) + os.sep for folder in skip if folder)
    for source in [os.fspath(source) for source in sources]:
        if os.path.isdir(source):
            # An image of a format that cannot be read is listed, so that it gets its error and is not passed over.
            found = [file for file in files_under(source) if file.lower().endswith(LISTED_SUFFIXES)]
            below = tuple(folder for folder in skipped if not (os.path.abspath(source) + os.sep).startswith(folder))
            if not (found := [file for file in found if not os.path.abspath(file).startswith(below)]):
                raise FlawlineError(source, "holds no image", "Name a folder with PNG, JPEG, BMP, TIFF or PGM files")
            images += found
        elif not os.path.exists(source) and (matches := sorted(glob.glob(source), key=natural_key)):
            images += list_images(matches, skip)
        else:
            images.append(source)
    return images


def read_header(path: PathLike) -> Header:
    """Return an image's size without decoding it."""
    with _open(path) as file:
        return _parse_header(file, path)


def decode_image(data: bytes, name: object) -> Image:
    """Return the pixels of an encoded image; `name` is for messages. Alpha is dropped."""
    header = _parse_header(io.BytesIO(data), name)
    try:
        # Unlike imread, imdecode refuses a cut-off JPEG; unlike IMREAD_UNCHANGED, these flags follow EXIF.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        image = None
    if image is None:
        raise FlawlineError(name, "is cut off or damaged", _SAVE_AGAIN)
    if 8 < header.bits < 16:
        image >>= 16 - header.bits  # OpenCV stretches packed samples to 16 bits.
    return _checked(cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image) if image.ndim == 3 else image, name)


def read_image(source: ImageSource) -> Image:
    """Return a file's or an array's pixels as uint8, uint16 or float32, (H, W) or (H, W, 3)."""
    if isinstance(source, np.ndarray):
        return _checked(source, "the array")
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise FlawlineError(type(source).__name__, "is not an image", "Pass a path or a NumPy array")
    return decode_image(read_encoded(source), source)


def read_encoded(path: PathLike) -> bytes:
    with _open(path) as file:
        return file.read()


def read_picture(source: ImageSource) -> Image:
    """Return an image in 8 bits, for people to look at."""
    return displayable(read_image(source))


def _checked(image: Image, name: object) -> Image:
    if image.ndim == 3 and image.shape[2] in (1, 4):
        image = image[..., 0] if image.shape[2] == 1 else image[..., :3]
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not 0 < image.shape[0] * image.shape[1] <= MAX_PIXELS:
        remedy = f"Pass (height, width) grey or (height, width, 3) RGB, up to {MAX_PIXELS // 10**6} megapixels"
        raise FlawlineError(name, f"has shape {image.shape}", remedy)
    if image.dtype == bool:
        image = image * np.uint8(255)
    elif image.dtype not in (np.uint8, np.uint16):
        if image.dtype.kind not in "iuf" or not np.isfinite(image).all():
            raise FlawlineError(name, "holds values that are not finite numbers", "Pass uint8, uint16 or float pixels")
        image = image.astype(np.float32)
    return np.ascontiguousarray(image)


def write_image(path: PathLike, image: Image, durable: bool = True) -> None:
    """Save a grey or RGB image atomically, in the format of the path's suffix."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    write_file(path, cv2.imencode(Path(path).suffix, pixels)[1].tobytes(), durable)
