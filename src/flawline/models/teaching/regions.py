"""The regions that a user marks in the first teaching image: rectangles, circles, rings, polygons and masks."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Array, ImageSource
from flawline.imaging.decode import read_image
from flawline.imaging.light import to_grey
from flawline.models.options import TeachingImage

type Shape = str | Sequence[float]
"""x, y, width and height; or text such as `10,20,300,200`, `circle:X,Y,R`, `ring:X,Y,R1,R2`, `polygon:X,Y,X,Y,...`."""

_LEAST_SIDE = 8
"""Pixels."""
_FORMS = "X,Y,WIDTH,HEIGHT, circle:X,Y,R, ring:X,Y,R1,R2 or polygon:X,Y,X,Y,X,Y... in pixels"


def shape_pixels(shape: Shape, first: TeachingImage) -> Array:
    """Return the boolean pixels of a shape. Raise FlawlineError if it is malformed, tiny or not inside the image.

    >>> int(shape_pixels("ring:20,20,5,10", TeachingImage("a.png", lambda: np.zeros((40, 40)))).sum())
    248
    """
    kind, numbers = _parsed(shape)
    height, width = first.working().shape[:2]
    y, x = np.ogrid[:height, :width]
    match kind, numbers:
        case "rect", [left, top, across, down]:
            left, top, across, down = map(round, numbers)
            bounds = np.array([(left, top), (left + across, top + down)])
            pixels = (x >= left) & (x < left + across) & (y >= top) & (y < top + down)
        case ("circle", [centre_x, centre_y, radius]) | ("ring", [centre_x, centre_y, _, radius]):
            inner, outer = sorted(numbers[2:]) if kind == "ring" else (0, radius)
            bounds = np.array([(centre_x - outer, centre_y - outer), (centre_x + outer, centre_y + outer)])
            distances = np.hypot(x - centre_x, y - centre_y)
            pixels = (distances >= inner) & (distances <= outer)
        case "polygon", _ if len(numbers) >= 6 and len(numbers) % 2 == 0:
            corners = np.reshape(numbers, (-1, 2))
            bounds = np.array([corners.min(0), corners.max(0)])
            ring = np.clip(corners.round(), -1, max(width, height)).astype(np.int32)
            pixels = cv2.fillPoly(np.zeros((height, width), np.uint8), [ring], 1) > 0
        case _:
            raise _malformed(shape)
    inside = (bounds[0] >= 0).all() and (bounds[1] <= (width, height)).all()
    if not inside or (bounds[1] - bounds[0]).min() < _LEAST_SIDE or pixels.sum() < _LEAST_SIDE**2:
        cause = f"is under {_LEAST_SIDE} px or lies outside {first.name}, which is {width}x{height}"
        raise FlawlineError(_name(shape), cause, "Mark a region inside the first image")
    return pixels


def marked_region(first: TeachingImage, roi: Shape | None, mask: ImageSource | None) -> Array | None:
    """Return the boolean pixels in both `roi` and `mask`; None if neither is given. Raise FlawlineError if none is."""
    if mask is None:
        return None if roi is None else shape_pixels(roi, first)
    drawn, (height, width) = to_grey(read_image(mask)), first.working().shape[:2]
    if drawn.shape != (height, width) or not drawn.any():
        name = "the mask" if isinstance(mask, np.ndarray) else mask
        cause = f"is empty or is not {width}x{height} like {first.name}"
        raise FlawlineError(name, cause, "Paint the part white on black")
    region = drawn > drawn.max() / 2
    if roi is not None:
        region &= shape_pixels(roi, first)
    if not region.any():
        raise FlawlineError("the mask", "lies outside the ROI", "Give one of them")
    return region


def _parsed(shape: Shape) -> tuple[str, list[float]]:
    kind, words = "rect", list[str | float](shape)
    if isinstance(shape, str):
        named, _, listed = shape.rpartition(":")
        kind, words = named.strip().lower() or kind, [*listed.replace(";", " ").replace(",", " ").split()]
    try:
        numbers = [float(word) for word in words]
    except ValueError as error:
        raise _malformed(shape) from error
    if not all(map(math.isfinite, numbers)):
        raise _malformed(shape)
    return kind, numbers


def _name(shape: Shape) -> str:
    return f"the region {shape if isinstance(shape, str) else ','.join(map(str, shape))}"


def _malformed(shape: Shape) -> FlawlineError:
    return FlawlineError(_name(shape), "is not four numbers or another known shape", f"Give {_FORMS}")
