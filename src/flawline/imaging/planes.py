"""What a network is shown. Learning and inspection both go through these functions."""

from itertools import pairwise

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Array, Image
from flawline.imaging.light import exposure, to_grey

GRID = 16
"""The network's coarsest stride; its inputs are padded to a multiple of it."""
TILE = 1280
"""A longer side, in pixels, is cut into tiles, which bounds the network's memory."""
TILE_MARGIN = 96
"""The pixels that a tile reads beyond its own, so that a defect on a seam is seen with its surroundings."""
_INPUT_GAIN = 3
"""The span of a network's input from black to the exposure."""
_INPUT_OFFSET = 2.25
"""Puts zero, which padding holds, at three quarters of the exposure. Stored networks depend on both numbers."""


def with_twin(working: Image, twin: Image) -> Image:
    """Return a working image with its good twin, in grey and brought to the same exposure, as one more channel.

    Raises `FlawlineError` if the two differ in size.
    """
    if twin.shape[:2] != working.shape[:2]:
        cause = f"is {twin.shape[1]}x{twin.shape[0]}, but the image is {working.shape[1]}x{working.shape[0]}"
        raise FlawlineError("the reference", cause, "Give a twin of the same size, aligned with the image")
    grey = to_grey(twin)
    gain = exposure(to_grey(working)) / max(exposure(grey), 1)
    depth = cv2.CV_8U if working.dtype == np.uint8 else cv2.CV_32F
    return cv2.merge([working, cv2.addWeighted(grey, gain, grey, 0, 0, dtype=depth)])


def rescale(image: Image, scale: float) -> Image:
    """Return the image `scale` times as wide and high; at a scale of 1, the image itself."""
    if scale == 1:
        return image
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def shrunk(image: Image, longest: int) -> Image:
    """Return the image with no side over `longest` pixels. It is never enlarged.

    >>> shrunk(np.zeros((300, 400), np.uint8), 100).shape
    (75, 100)
    """
    return rescale(image, min(1, longest / max(image.shape[:2])))


def pyramid(image: Image, scales: tuple[float, ...]) -> list[Image]:
    """Return the image at each of the falling `scales`."""
    levels = [rescale(image, scales[0])]
    for finer, scale in pairwise(scales):
        levels.append(rescale(levels[-1], scale / finer))
    return levels


def normalise(image: Image, exposure: float) -> Array:
    """Return float32 pixels that do not depend on the gain, given the image's `exposure` in grey levels."""
    planes = np.multiply(image, np.float32(_INPUT_GAIN / max(exposure, 1.0)), dtype=np.float32)
    planes -= np.float32(_INPUT_OFFSET)
    return planes


def padded_batch(planes: Array, least: int) -> Array:
    """Return (H, W) or (H, W, C) pixels as a (1, C, H', W') batch, padded right and below to `least` and the grid."""
    height, width = planes.shape[:2]
    channels_first = planes.reshape(height, width, -1).transpose(2, 0, 1)[None]
    padded = tuple(max(least, -(-side // GRID) * GRID) for side in (height, width))
    if padded == (height, width):
        return np.ascontiguousarray(channels_first)
    batch = np.zeros((*channels_first.shape[:2], *padded), np.float32)
    batch[..., :height, :width] = channels_first
    return batch
