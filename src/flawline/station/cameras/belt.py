"""Telling parts from the belt that they lie on, by background subtraction.

Frames are looked at on a grid of cells. A blob is a boolean array on that grid: the cells of one object.
"""

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import exposure

_GRID_CELLS = 320
"""Along the view's longer side. Parts need about four cells between them to be told apart."""
_TEXTURE_CELLS = 11
"""The belt's own texture is averaged away over this many cells."""
_MIN_CONTRAST = 0.2
"""A part differs from the empty belt by this share of the belt's light, or of mid grey if the belt is dark."""
_MID_GREY = 100.0
"""In 8-bit grey levels. Without this floor, a dark belt's noise would count as parts."""
_LEARNING_RATE = 0.02
"""The share of a change of light that the empty belt takes on with each frame."""
_MIN_BLOB_CELLS = 24
"""An outline around fewer cells is noise."""
FRAGMENT_SHARE = 0.25
"""A blob under this share of a close neighbour's area is a piece of that neighbour."""
_GHOST_EDGE_RATIO = 3.0
"""An outline this many times stronger in the remembered belt than in the frame belongs to something that has left."""


def dilated(cells: Array, reach: int) -> Array:
    """Return the cells, and those within `reach` cells of them."""
    return cv2.dilate(cells.astype(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)) > 0


def borders(blob: Array) -> frozenset[str]:
    """Return the borders of the view that cut a blob."""
    edges = {"left": blob[:, 0], "right": blob[:, -1], "top": blob[0], "bottom": blob[-1]}
    return frozenset(name for name, edge in edges.items() if edge.any())


class BeltBackground:
    """The empty belt, as its first frame shows it. It follows slow changes of light."""

    def __init__(self, frame: Image) -> None:
        self.shape = frame.shape
        self._picture = frame
        self._background = self._latest = _on_grid(frame)

    def find_blobs(self, frame: Image) -> list[Array]:
        """Return the objects in the next frame, largest first."""
        self._latest = _on_grid(frame)
        change = self._latest - self._background
        threshold = self._threshold()
        # The sharp difference keeps close parts apart, and the averaged one keeps the belt's texture out.
        sharp = _exceeds(change, threshold)
        averaged = _exceeds(cv2.blur(change, (_TEXTURE_CELLS,) * 2), threshold)
        clear = ~dilated(sharp | averaged, _TEXTURE_CELLS // 2)
        cv2.accumulateWeighted(self._latest, self._background, _LEARNING_RATE, clear.astype(np.uint8))
        return _with_fragments(_filled(sharp & dilated(averaged, _TEXTURE_CELLS // 2)))

    def _threshold(self) -> float:
        return _MIN_CONTRAST * max(exposure(self._background), _MID_GREY if self._picture.dtype == np.uint8 else 0.0)

    def is_ghost(self, blob: Array) -> bool:
        """Return whether a blob of the latest frame is bare belt, where something lay that was taken for belt."""
        outline = dilated(blob, 1) & dilated(~blob, 1)
        remembered, present = (
            cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))[outline].sum()
            for image in (self._background, self._latest)
        )
        return bool(remembered > _GHOST_EDGE_RATIO * present)

    def absorb(self, blob: Array, frame: Image) -> None:
        """Take a blob of the latest frame for belt from now on."""
        cells = dilated(blob, _TEXTURE_CELLS // 2)
        self._background[cells] = self._latest[cells]
        self._picture = _pasted(frame, cells, self._picture)

    def isolate(self, frame: Image, blob: Array, others: Array) -> Image:
        """Return the frame with belt painted over the `others`, up to halfway to the blob."""
        # The tip of the next part may be too thin to be a blob yet.
        rim = np.pad(np.zeros(np.subtract(blob.shape, 2), bool), 1, constant_values=True)
        tips = (
            rim & _exceeds(_on_grid(frame) - self._background, self._threshold() / 2) & ~dilated(blob, _TEXTURE_CELLS)
        )
        to_blob, to_others = (
            cv2.distanceTransform((~cells).astype(np.uint8), cv2.DIST_L2, 3) for cells in (blob, others | tips)
        )
        light = cv2.resize(self._background - _on_grid(self._picture), frame.shape[1::-1])
        belt = np.clip(np.rint(self._picture + light), 0, np.iinfo(frame.dtype).max).astype(frame.dtype)
        return _pasted(belt, (to_others < to_blob) & (to_others <= _TEXTURE_CELLS), frame)


def _on_grid(frame: Image) -> Array:
    cell = max(frame.shape[:2]) / _GRID_CELLS
    size = max(3, round(frame.shape[1] / cell)), max(3, round(frame.shape[0] / cell))
    return cv2.blur(cv2.resize(frame, size, interpolation=cv2.INTER_AREA).astype(np.float32), (3, 3))


def _exceeds(change: Array, threshold: float) -> Array:
    return np.logical_or.reduce([channel > threshold for channel in cv2.split(np.abs(change))])


def _filled(cells: Array) -> list[Array]:
    outlines = cv2.findContours(cells.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [
        cv2.drawContours(np.zeros(cells.shape, np.uint8), [outline], 0, 1, cv2.FILLED) > 0
        for outline in sorted(outlines, key=cv2.contourArea, reverse=True)
        if cv2.contourArea(outline) >= _MIN_BLOB_CELLS
    ]


def _with_fragments(pieces: list[Array]) -> list[Array]:
    """Join small pieces to larger ones beside them. A piece that the view cuts may be the tip of the next part."""
    blobs: list[Array] = []
    for piece in pieces:
        larger = [] if borders(piece) else [blob for blob in blobs if piece.sum() < FRAGMENT_SHARE * blob.sum()]
        if beside := [blob for blob in larger if (blob & dilated(piece, _TEXTURE_CELLS)).any()]:
            beside[0] |= piece
        else:
            blobs.append(piece)
    return blobs


def _pasted(source: Image, cells: Array, target: Image) -> Image:
    pixels = cv2.resize(cells.astype(np.uint8), target.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return cv2.copyTo(source, pixels, target.copy())
