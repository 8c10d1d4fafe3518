"""The classes that a mask file's pixels stand for: as numbers, greys, palette entries or colours, or in its alpha."""

from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from flawline.core.errors import FlawlineError
from flawline.core.types import Array
from flawline.imaging.decode import read_image

PAINTED = 255
"""The value of paint that tells no class."""
MOST_CLASSES = 32
"""Higher values are greys for the eye, and more values than this are blends."""
_NEAR_WHITE = 240
"""MVTec counts an image's defects down from 255, so greys from here up are one class."""
_COLOUR_BIT = 1 << 24
"""Set in a value that holds red, green and blue in its lower three bytes."""
_SAVE_PLAINLY = "Save it as a PNG with white defects on black"


class MaskPixels(NamedTuple):
    """`values` is (H, W), and 0 for background. `colours` has the `colour_value` of each entry of a palette."""

    values: Array
    colours: dict[int, int]


def colour_value(red: int, green: int, blue: int) -> int:
    """Return the value that pixels of this colour have in `MaskPixels`; a grey keeps its level.

    >>> value_name(colour_value(255, 0, 0)), value_name(colour_value(7, 7, 7))
    ('#ff0000', '7')
    """
    return red if red == green == blue else _COLOUR_BIT | red << 16 | green << 8 | blue


def value_name(value: int) -> str:
    """Return a value as people know it: a number, or a colour such as #ff0000."""
    return f"#{value - _COLOUR_BIT:06x}" if value >= _COLOUR_BIT else str(value)


def read_mask(file: str, named: Collection[int]) -> MaskPixels:
    """Return a mask's upright pixels. Values that a list of classes has `named` are kept as they are.

    Raises `FlawlineError` if the file is damaged, or if what is painted in it cannot be told from the background.
    """
    pixels = read_image(file)
    if file.lower().endswith((".jpg", ".jpeg", ".jpe", ".jfif")):
        return MaskPixels(_from_lossy(pixels, file), {})
    indices, alpha = _indices_and_alpha(file)
    values = _values(pixels)
    if alpha is not None and alpha.min() < alpha.max() and (alpha.min() == 0 or not values.any()):
        values = _on_transparent(values, alpha > alpha.min(), file)
    if indices is not None and (mask := _from_palette(indices, values, named)):
        return mask
    return MaskPixels(_without_blends(values, named), {})


def _indices_and_alpha(file: str) -> tuple[Array | None, Array | None]:
    try:
        with Image.open(file) as stored:
            if stored.mode != "P" and not stored.has_transparency_data:
                return None, None
            image = ImageOps.exif_transpose(stored)
            alpha = np.asarray(image.convert("RGBA").getchannel("A")) if stored.has_transparency_data else None
            return np.asarray(image) if image.mode == "P" else None, alpha
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FlawlineError(file, f"cannot be read as a mask ({error})", _SAVE_PLAINLY) from error


def _values(pixels: Array) -> Array:
    if pixels.dtype != np.uint8 and pixels.ndim == 3:
        pixels = pixels.max(2)
    if pixels.ndim == 2:
        return np.ceil(pixels).clip(0).astype(np.int32) if pixels.dtype.kind == "f" else pixels
    red, green, blue = np.moveaxis(pixels.astype(np.int32), 2, 0)
    return np.where((red == green) & (green == blue), red, _COLOUR_BIT | red << 16 | green << 8 | blue)


def _from_lossy(pixels: Array, file: str) -> Array:
    brightness = pixels.max(2) if pixels.ndim == 3 else pixels
    if 0 < brightness.max() <= MOST_CLASSES:
        raise FlawlineError(file, "is a JPEG mask so faint that its classes are lost in noise", _SAVE_PLAINLY)
    return (brightness > brightness.max() // 2) * np.uint8(PAINTED)


def _on_transparent(values: Array, opaque: Array, file: str) -> Array:
    """On a transparent layer black is paint too, unless it fills most of the mask."""
    black = opaque & (values == 0)
    if black.mean() <= 0.5:
        return np.where(black, PAINTED, values * opaque)
    if not values.any():
        raise FlawlineError(file, "is mostly black and partly transparent, and either may be the defect", _SAVE_PLAINLY)
    return values * opaque if values[opaque].any() else values


def _from_palette(indices: Array, values: Array, named: Collection[int]) -> MaskPixels | None:
    """Return the indices as classes, unless the palette only packs a picture and its order means nothing."""
    used, first = np.unique(indices, return_index=True)
    colours = dict(zip(used.tolist(), values.ravel()[first].tolist(), strict=True))
    classes = set(colours) - {0}
    zero_is_paint = colours.get(0, 0) != 0 and 0 in colours.values()
    is_grey_picture = max(colours.values()) < _COLOUR_BIT and max(classes, default=0) > MOST_CLASSES
    if zero_is_paint or (not classes <= set(named) and (is_grey_picture or len(classes) > MOST_CLASSES)):
        return None
    return MaskPixels(indices, colours)


def _without_blends(values: Array, named: Collection[int]) -> Array:
    """Keep class numbers and flat colours apart. A soft brush's many shades are all one paint."""
    used = set(np.unique(values[values > 0]).tolist())
    if all(value <= MOST_CLASSES or value == PAINTED or value in named for value in used):
        return values
    values = np.where((values >= _NEAR_WHITE) & (values < _COLOUR_BIT), PAINTED, values)
    used = set(np.unique(values[values > 0]).tolist())
    if len(used) > MOST_CLASSES or any(_is_rim(values == value, values > 0) for value in used):
        return (values > 0) * np.uint8(PAINTED)
    return values


def _is_rim(pixels: Array, painted: Array) -> bool:
    """Say whether pixels are nowhere three wide, and touch other paint."""
    square = np.ones((3, 3), np.uint8)
    marks = pixels.astype(np.uint8)
    return not cv2.erode(marks, square).any() and bool(cv2.dilate(marks, square)[painted & ~pixels].any())
