"""An image's patches, as a pretrained backbone sees them."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.planes import TILE, TILE_MARGIN, normalise, padded_batch
from flawline.imaging.tiles import tiles
from flawline.modelfile.runtime import Graph

STRIDES = (8, 16, 32)


class Patches(NamedTuple):
    """One tile's (rows, columns, D) features on one level, and the cells that they are of in that level's whole map."""

    level: int
    cells: tuple[slice, slice]
    features: Array


def working_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """The image is stretched to whole cells, because padding would look like a defect."""
    width, height = (max(2, round(side * scale / STRIDES[-1])) * STRIDES[-1] for side in size)
    return width, height


def patches_of(run: Graph, working: Image, exposure: float, scale: float) -> Iterator[Patches]:
    size = working_size((working.shape[1], working.shape[0]), scale)
    image = cv2.resize(working, size, interpolation=cv2.INTER_AREA if scale < 0.7 else cv2.INTER_LINEAR)
    for x, y in tiles(*size, TILE, TILE_MARGIN, STRIDES[-1]):
        maps = run({"image": padded_batch(normalise(image[y.start : y.stop, x.start : x.stop], exposure), 0)})
        for level, (stride, own) in enumerate(zip(STRIDES, maps, strict=True)):
            features = np.ascontiguousarray(own[y.cells(stride, y.start), x.cells(stride, x.start)])
            yield Patches(level, (y.cells(stride), x.cells(stride)), features)
