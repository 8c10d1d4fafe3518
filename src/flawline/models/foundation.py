"""An image as the foundation model sees it: a grid of patches, each with features that know their surroundings."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.modelfile.runtime import open_graph

PATCH = 14
"""Pixels along a patch's side."""
_MAX_ZOOM = 2.0
"""A small image is enlarged by no more than this."""
_MIN_PATCHES = 2
_MID_GREY = 0.55
"""The exposure of everyday photographs, as a share of white. A darker product is brought up to it by a gamma curve."""
_BRIGHTEST = 1.2
"""Highlights are cut here, as a share of white."""
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)


class Tokens(NamedTuple):
    """What each of the graph's blocks makes of an image."""

    patches: Array
    """(blocks, rows, columns, D)."""
    whole: Array
    """(blocks, D): the class token."""


class FoundationFeatures:
    """Runs a graph from `nn.foundation` on about `patches` patches of images whose usual exposure is `exposure`."""

    def __init__(self, graph: bytes, patches: int, exposure: float, threads: int | None) -> None:
        self.graph, self.patches, self.exposure = graph, patches, exposure
        self._run = open_graph(graph, threads)

    def zoom(self, shape: tuple[int, ...]) -> float:
        """Return the factor by which an image of this height and width is resized."""
        return min(PATCH * math.sqrt(self.patches / (shape[0] * shape[1])), _MAX_ZOOM)

    def resized(self, working: Image) -> Image:
        """Return a working image stretched to whole patches."""
        zoom = self.zoom(working.shape)
        size = [PATCH * max(_MIN_PATCHES, round(side * zoom / PATCH)) for side in working.shape[1::-1]]
        return cv2.resize(working, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)

    def tokens(self, resized: Image, exposure: float) -> Tokens:
        """Return the tokens of a `resized` image, whose own `exposure` is given so that the light's gain drops out."""
        usual = self.exposure / 255
        light = np.maximum(resized, 0, dtype=np.float32) * np.float32(usual / max(exposure, 1))
        if usual < _MID_GREY:
            light = cv2.pow(light, math.log(_MID_GREY) / math.log(usual))
        planes = np.minimum(light, _BRIGHTEST).reshape(*light.shape[:2], -1).transpose(2, 0, 1)
        image = (planes - _IMAGENET_MEAN[:, None, None]) / _IMAGENET_SPREAD[:, None, None]
        (tokens,) = self._run({"image": np.ascontiguousarray(image[None])})
        rows, columns = resized.shape[0] // PATCH, resized.shape[1] // PATCH
        return Tokens(tokens[:, 1:].reshape(len(tokens), rows, columns, -1), tokens[:, 0])
