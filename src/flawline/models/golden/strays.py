"""What lies in a scene beside the found parts: a wrong product, or a part too damaged to locate."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.masks import Polygons
from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.models.golden.part import GoldenPart


class Leftover(NamedTuple):
    amount: float
    """How much there is, in parts."""
    hull: Polygons
    """Around all larger pieces, so that no limit on size tolerates a shattered part."""


def leftover(part: GoldenPart, levels: list[Image], outlines: Sequence[Array], gain: float) -> Leftover:
    """Measure what stands out outside the found parts' outlines.

    On a plain background that is area, which small clutter has little of. Otherwise it is strong edges.
    """
    template, level = part.template, part.locator.judging_level
    image, scale = levels[level], 2**level
    free = np.ones(image.shape, np.uint8)
    for outline in outlines:
        ring = np.round(outline / scale).astype(np.int32)[None]
        cv2.polylines(cv2.fillPoly(free, ring, 0), ring, True, 0, 5)
    if template.solid.any() and free[::3, ::3].any():
        own, ground = template.tones
        usual = float(np.median(image[::3, ::3][free[::3, ::3] > 0]))
        apart = (cv2.absdiff(image, usual) > max(0.5 * gain * abs(own - ground), 0.08 * gain * template.level)) & (
            free > 0
        )
        pixels = cv2.morphologyEx(apart.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        amount = cv2.countNonZero(pixels) * scale**2 / np.count_nonzero(template.solid)
    else:
        model = part.locator.edges[level]
        edges = kernels.edge_pixels(image, gain * float(np.median(model[:, 4])))
        pixels = np.zeros_like(free)
        pixels[np.round(edges[:, 1]).astype(int), np.round(edges[:, 0]).astype(int)] = 1
        pixels &= free
        amount = cv2.countNonZero(pixels) / (len(model) / 2)
    if amount < 0.1:
        return Leftover(amount, Polygons((np.zeros((1, 2)),)))
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    )
    large = np.concatenate([[False], stats[1:, cv2.CC_STAT_AREA] >= 0.25 * stats[1:, cv2.CC_STAT_AREA].max()])
    hull = cv2.convexHull(cv2.findNonZero(large[numbers].view(np.uint8))).reshape(-1, 2)
    return Leftover(amount, Polygons((np.minimum(hull * scale + 0.5, levels[0].shape[::-1]),)))
