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
TILE_MARGIN = 96


def with_twin(working: Image, twin: Image) -> Image:
    """Return a working image with its good twin, in grey and brought to the same exposure, as one more channel."""
    if twin.shape[:2] != working.shape[:2]:
        cause = f"is {twin.shape[1]}x{twin.shape[0]}, but the image is {working.shape[1]}x{working.shape[0]}"
        raise FlawlineError("the reference", cause, "Give a twin of the same size, aligned with the image")
    grey = to_grey(twin)
    gain = exposure(to_grey(working)) / max(exposure(grey), 1)
    return cv2.merge(
        [working, cv2.addWeighted(grey, gain, grey, 0, 0, dtype=cv2.CV_8U if working.dtype == np.uint8 else cv2.CV_32F)]
    )


def rescale(image: Image, scale: float) -> Image:
    if scale == 1:
        return image
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def shrunk(image: Image, longest: int) -> Image:
    return rescale(image, min(1, longest / max(image.shape[:2])))


def pyramid(image: Image, scales: tuple[float, ...]) -> list[Image]:
    """Return the image at each of the falling `scales`."""
    levels = [rescale(image, scales[0])]
    for finer, scale in pairwise(scales):
        levels.append(rescale(levels[-1], scale / finer))
    return levels


def normalise(image: Image, exposure: float) -> Array:
    """Return float32 pixels that do not depend on the gain. Zero, which padding holds, is three quarters bright."""
    planes = np.multiply(image, np.float32(3 / max(exposure, 1.0)), dtype=np.float32)
    planes -= np.float32(2.25)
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
