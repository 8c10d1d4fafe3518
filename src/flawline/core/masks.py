"""The exact shape of a defect, kept as compactly as it was drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from flawline.core.types import Array

_SUBPIXEL_BITS = 4
# Each character of COCO's run-length code is "0" plus five bits of a number and a flag that more bits follow.
_FIRST_CHARACTER = ord("0")
_VALUE_BITS = 0x1F
_SIGN_BIT = 0x10
_MORE_BIT = 0x20


@dataclass(frozen=True, slots=True, eq=False)
class Polygons:
    """Filled rings, each (N, 2) x, y in the same coordinates as boxes."""

    rings: tuple[Array, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Polyline:
    """An open line through (N, 2) points, as cracks are often drawn."""

    points: Array


@dataclass(frozen=True, slots=True, eq=False)
class Bitmap:
    """Pixels in COCO's compressed run-length code, with their top left corner at `x`, `y`."""

    counts: bytes
    width: int
    height: int
    x: int = 0
    y: int = 0

    @classmethod
    def from_pixels(cls, pixels: Array, x: int = 0, y: int = 0) -> Self:
        """Return the mask of the positive (H, W) `pixels`, whose top left corner lies at `x`, `y` in the image."""
        from pycocotools.mask import encode

        counts = encode(np.asfortranarray(pixels > 0, dtype=np.uint8))["counts"]
        return cls(counts, pixels.shape[1], pixels.shape[0], x, y)

    @classmethod
    def checked(cls, counts: bytes, width: int, height: int) -> Self:
        """Return a code from outside. Raises `ValueError` unless its runs fill the size, which pycocotools trusts."""
        mask = cls(counts, width, height)
        if min(runs := mask._runs(), default=-1) < 0 or sum(runs) != width * height:
            raise ValueError("a mask's runs do not fill its size")
        return mask

    def _runs(self) -> list[int]:
        """Five bits a character, with a sign; from the fourth on, a run is added to the last but one."""
        runs: list[int] = []
        value = shift = 0
        for byte in self.counts:
            code = byte - _FIRST_CHARACTER
            if not 0 <= code < 64 or shift > 30:
                raise ValueError("a mask's code is damaged")
            value |= (code & _VALUE_BITS) << shift
            shift += 5
            if code & _MORE_BIT:
                continue
            if code & _SIGN_BIT:
                value -= 1 << shift
            if len(runs) > 2:
                value += runs[-2]
            runs.append(value)
            value = shift = 0
        return [] if shift else runs

    def pixels(self) -> Array:
        """Return the (height, width) pixels as 0 and 1."""
        return pixels_of_runs(self._runs(), self.height, self.width).T

    def rle(self) -> dict[str, object]:
        """Return the mask as pycocotools takes it, without its place in the image."""
        return {"size": [self.height, self.width], "counts": self.counts}


def pixels_of_runs(runs: Sequence[int], width: int, height: int) -> Array:
    """Return (height, width) pixels from the lengths of runs along rows, the first of them background.

    Raises `ValueError` unless the runs fill that size.

    >>> pixels_of_runs([1, 3, 2], width=3, height=2).tolist()
    [[0, 1, 1], [1, 0, 0]]
    """
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError("a mask's runs do not fill its size")
    return np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(height, width)


type Mask = Polygons | Polyline | Bitmap


def mask_box(mask: Mask) -> tuple[float, float, float, float]:
    """Return the box around `mask`; a line is at least a pixel wide, however straight."""
    if isinstance(mask, Bitmap):
        from pycocotools.mask import toBbox

        x, y, width, height = toBbox(mask.rle()).tolist()
        return mask.x + x, mask.y + y, mask.x + x + width, mask.y + y + height
    points = mask.points if isinstance(mask, Polyline) else np.concatenate(mask.rings)
    low, high = points.min(0), points.max(0)
    grow = np.maximum(1 - (high - low), 0) / 2 if isinstance(mask, Polyline) else 0
    (x0, y0), (x1, y1) = (low - grow).tolist(), (high + grow).tolist()
    return x0, y0, x1, y1


def mask_pixels(mask: Mask, x0: int, y0: int, x1: int, y1: int) -> Array:
    """Return the boolean pixels of `mask` inside the given window of the image."""
    canvas = np.zeros((y1 - y0, x1 - x0), np.uint8)
    if isinstance(mask, Bitmap):
        shift = np.array([[1.0, 0, mask.x - x0], [0, 1, mask.y - y0]])
        return cv2.warpAffine(mask.pixels(), shift, canvas.shape[::-1], flags=cv2.INTER_NEAREST) > 0

    def fixed_point(points: Array) -> Array:
        # OpenCV puts pixel centres on whole numbers; box coordinates put pixel corners there.
        return np.round((points - (x0 + 0.5, y0 + 0.5)) * 2**_SUBPIXEL_BITS).astype(np.int32)

    if isinstance(mask, Polyline):
        cv2.polylines(canvas, [fixed_point(mask.points)], False, 1, 1, cv2.LINE_8, _SUBPIXEL_BITS)
    else:
        for ring in mask.rings:
            cv2.fillPoly(canvas, [fixed_point(ring)], 1, cv2.LINE_8, _SUBPIXEL_BITS)
    return canvas > 0
