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
from flawline.imaging.headers import MAX_PIXELS, SAVE_AGAIN, open_image_file, parse_header
from flawline.imaging.light import displayable

IMAGE_SUFFIXES = frozenset({".bmp", ".jpe", ".jpeg", ".jfif", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff"})
LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".avif", ".dng", ".gif", ".heic", ".jp2", ".jxl", ".raw", ".webp")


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


def decode_image(data: bytes, name: object) -> Image:
    """Return the pixels of an encoded image; `name` is for messages. Alpha is dropped."""
    header = parse_header(io.BytesIO(data), name)
    try:
        # Unlike imread, imdecode refuses a cut-off JPEG; unlike IMREAD_UNCHANGED, these flags follow EXIF.
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    except cv2.error:
        image = None
    if image is None:
        raise FlawlineError(name, "is cut off or damaged", SAVE_AGAIN)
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
