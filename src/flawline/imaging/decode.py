"""Images from files and arrays: upright, grey or RGB, at their own depth."""

import glob
import io
import os
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.folders import files_under, natural_key
from flawline.core.types import Image, ImageSource, PathLike
from flawline.imaging import jpeg
from flawline.imaging.headers import MAX_PIXELS, SAVE_AGAIN, TIFF_STARTS, open_image_file, parse_header
from flawline.imaging.light import displayable

IMAGE_SUFFIXES = frozenset({".bmp", ".jpe", ".jpeg", ".jfif", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"})
LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".avif", ".dng", ".gif", ".heic", ".jp2", ".jxl", ".raw", ".webp")
"""An image of a format that cannot be read is listed too, so that it gets its error and is not passed over."""


def list_images(sources: Iterable[PathLike]) -> list[str]:
    """Return the named files, whatever they are, and the images in and under the named folders.

    A pattern such as *.png is expanded here too, because Windows shells leave that to programs.
    Raises `FlawlineError` for a folder that holds no image or cannot be listed.
    """
    images = []
    for source in [os.fspath(source) for source in sources]:
        if os.path.isdir(source):
            found = [file for file in files_under(source) if file.lower().endswith(LISTED_SUFFIXES)]
            if not found:
                raise FlawlineError(source, "holds no image", "Name a folder with PNG, JPEG, BMP, TIFF or PGM files")
            images += found
        elif not os.path.exists(source) and (matches := sorted(glob.glob(source), key=natural_key)):
            images += list_images(matches)
        else:
            images.append(source)
    return images


def decode_image(data: bytes, name: object) -> Image:
    """Return the upright pixels of an encoded image, as `read_image` does. `name` is for its `FlawlineError`."""
    header = parse_header(io.BytesIO(data), name)
    try:
        stored = _decode_as_stored(data)
        image = _decode_with_opencv(data) if stored is None else _upright(stored, header.orientation)
    except MemoryError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise FlawlineError(name, "is cut off or damaged", SAVE_AGAIN) from error
    return _checked(image, name)


def _decode_as_stored(data: bytes) -> Image | None:
    """Return the pixels of the formats that OpenCV may misread, before any turn; None leaves the file to OpenCV."""
    if data.startswith(TIFF_STARTS):
        from flawline.imaging.tiff import decode_tiff

        return decode_tiff(data)
    return jpeg.decode_jpeg(data) if data.startswith(jpeg.START) else None


def _decode_with_opencv(data: bytes) -> Image:
    # Unlike IMREAD_UNCHANGED, these flags follow EXIF.
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise ValueError("OpenCV cannot decode it")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB, image) if image.ndim == 3 else image


def _upright(stored: Image, orientation: int) -> Image:
    """Undo an EXIF orientation."""
    image = stored.swapaxes(0, 1) if orientation >= 5 else stored
    if orientation in (2, 3, 6, 7):
        image = image[:, ::-1]
    return image[::-1] if orientation in (3, 4, 7, 8) else image


def read_image(source: ImageSource) -> Image:
    """Return a file's or an array's upright pixels as uint8, uint16 or float32, (H, W) or (H, W, 3). Alpha is dropped.

    Raises `FlawlineError` for what is unreadable, damaged, not one image, or over `MAX_PIXELS`.

    >>> read_image(np.zeros((2, 5, 4), np.uint8)).shape
    (2, 5, 3)
    """
    if isinstance(source, np.ndarray):
        return _checked(source, "the array")
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise FlawlineError(type(source).__name__, "is not an image", "Pass a path or a NumPy array")
    return decode_image(read_encoded(source), source)


def read_encoded(path: PathLike) -> bytes:
    """Return an image file's bytes. Raises `FlawlineError` if it is unreadable, empty or too large."""
    with open_image_file(path) as file:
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
