"""The rules on colour: a grey frame for a model that goes by colour, and colour for one that learned only grey."""

from collections.abc import Callable

import cv2
import numpy as np

from flawline.core.types import Array, Image

NO_COLOUR = "the frame is grey, but the model learned from colour: check the camera's pixel format"
CELL = 4
"""Colour is averaged over squares of this many pixels, in which a sensor's noise and false colours fade."""
PLAIN_COLOUR = 0.08
"""Channels that differ by this share of the exposure show a colour; the aligned method sees about as little."""
_FRINGE_SHARE = 0.25
"""A lens may colour an edge by this share of its contrast."""
_NOISE_STEPS = 3.5
"""Noise colours no cell by more than this many times the usual step in colour between two neighbours."""
_SAMPLED_CELLS = 4000
"""The cast and the noise are measured on about so many cells, so that their cost does not grow with the frame."""
_LIT_SHARE = 0.25
"""A cell under this share of the exposure is too dark to show the light's cast."""


def unlearned_colour(
    image: Image, exposure: float, max_cast: float, inspected: Callable[[], Array] | None = None
) -> tuple[str, ...]:
    """Return in words where an RGB image shows colour, for a model that learned only grey; nothing if it shows none.

    `exposure` and `max_cast` are those of `coloured_cells`. `inspected` returns the boolean pixels that matter, if not
    all do. It is called only if there is colour.
    """
    cells = coloured_cells(image, exposure, max_cast)
    if inspected and cells.any():
        shares = cv2.resize(inspected() * np.uint8(255), cells.shape[::-1], interpolation=cv2.INTER_AREA)
        cells &= shares > 127
    if not cells.any():
        return ()
    middle_cell = np.argwhere(cells)[np.count_nonzero(cells) // 2]
    y, x = (middle_cell * CELL + CELL // 2).tolist()
    return (f"there is colour at {x}, {y}, but the model learned only grey: check the part and the white balance",)


def coloured_cells(image: Image, exposure: float, max_cast: float, least: float = PLAIN_COLOUR) -> Array:
    """Return which squares of `CELL` pixels of an RGB image show a colour, as a boolean map.

    `least` is the difference between channels that counts, as a share of the `exposure`. A cast of the whole frame is
    the light's or the white balance's, and no colour, while its channels differ by at most `max_cast` of their mean.
    """
    cells = _averaged(image)
    colour = _channel_range(cells)
    limit = least * exposure
    if colour.max() <= limit:
        return np.zeros(colour.shape, bool)
    cells = cells.astype(np.float32)
    rows = cells[:: max(1, colour.size // _SAMPLED_CELLS)]
    lit = rows[rows.mean(2) > _LIT_SHARE * exposure]
    if len(lit):
        cast = np.median(lit / lit.mean(1, keepdims=True), axis=0)
        if np.ptp(cast) <= max_cast:
            colour = np.minimum(colour, _channel_range(cv2.transform(cells, np.diag(1 / cast))))
    if rows.shape[1] > 1:
        limit = max(limit, _NOISE_STEPS * float(np.median(_channel_range(np.diff(rows, axis=1)))))
    contrast = cv2.morphologyEx(cv2.cvtColor(cells, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return colour > np.maximum(limit, _FRINGE_SHARE * contrast)


def _averaged(image: Image) -> Image:
    # Halving twice is much quicker in OpenCV than shrinking by four.
    for _ in range(CELL.bit_length() - 1):
        if min(image.shape[:2]) > 1:
            height, width = image.shape[0] // 2, image.shape[1] // 2
            image = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return image


def _channel_range(pixels: Image) -> Array:
    red, green, blue = cv2.split(pixels)
    return np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
