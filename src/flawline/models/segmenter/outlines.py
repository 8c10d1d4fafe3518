"""From the head's maps to named candidates with outlines. K classes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.boxes import whole_pixels
from flawline.core.defects import Defects
from flawline.core.masks import Bitmap, mask_box
from flawline.core.types import Array, Image
from flawline.modelfile.runtime import Graph
from flawline.models.foundation import PATCH
from flawline.models.segmenter.regions import Region, regions_of, sigmoid

_CRUMB_SHARE = 0.1
"""A piece of an outline with less than this share of the largest one's area is dropped."""
_BELOW_PEAK = 1.0
"""Logits. Where the outliner is sure of no pixel, the outline runs this far below its best one."""
_UNUSUAL_BOOST = 1.0
"""A head that has seen no outline marks only a defect's most telling part. Patches this unusual complete it."""
_SECOND_READING = 0.05
"""From this share of the votes, a second class is kept as a weak candidate, for rules that are strict about it."""


def class_shares(logits: Array) -> Array:
    """Return the (..., K) softmax of the classes in (..., 1 + K) logits."""
    powers = np.exp(logits[..., 1:] - logits[..., 1:].max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def outliner_inputs(resized: Image, exposure: float, logits: Array, cells: Sequence[int]) -> Array:
    """Return the (C + 1 + K, H, W) planes that the outliner sees of an x0, y0, x1, y1 box of patches."""
    x0, y0, x1, y1 = cells
    pixels = resized[y0 * PATCH : y1 * PATCH, x0 * PATCH : x1 * PATCH].astype(np.float32)
    window = logits[y0:y1, x0:x1]
    scores = sigmoid(window[..., :1])
    coarse = np.dstack([scores, class_shares(window) * np.sqrt(scores)]).transpose(2, 0, 1)
    fine = [cv2.resize(plane, pixels.shape[1::-1], interpolation=cv2.INTER_LINEAR) for plane in coarse]
    return np.dstack([2 * pixels / max(exposure, 1) - 1.5, *fine]).transpose(2, 0, 1).astype(np.float32, order="C")


@dataclass(frozen=True)
class Outlining:
    """Names and outlines the regions of a head's map."""

    names: Sequence[str]
    outliner: Graph | None
    """None if no defect had a box or a mask to learn from."""
    outlined: Collection[str]
    """The classes that the outliner has learned. The others get the box of their patches."""
    masked: Collection[str]
    """Those of them whose true shape it has learned. All others are measured within their boxes."""

    def candidates(
        self,
        logits: Array,
        boost: Array | float,
        resized: Image,
        exposure: float,
        shape: tuple[int, ...],
        least_score: float,
    ) -> Defects:
        """Return the candidates of a (rows, columns, 1 + K) map, in the pixels of an image of this `shape`.

        `least_score` and `boost` are as in `regions_of`.
        """
        shares, scores = class_shares(logits), sigmoid(logits[..., 0])
        found = [Defects()]
        for region in regions_of(np.ascontiguousarray(logits[..., 0]), least_score, boost):
            votes = np.average(shares[region.patches], 0, scores[region.patches] + 1e-9)
            first, *others = np.argsort(-votes)
            name, mask = self.names[first], None
            if self.outliner and name in self.outlined:
                around = region.grown()
                inputs = outliner_inputs(resized, exposure, logits, around.cells.tolist())
                mask = _outline(self.outliner({"planes": inputs[None]})[0][0, 0], around, shape)
                box = np.array(mask_box(mask))
            else:
                box = region.joined(boost >= _UNUSUAL_BOOST).box(shape)
            score = float(sigmoid(np.array(region.logit)))
            found.append(Defects([box], [name], [score], [mask if name in self.masked else None]))
            if others and votes[second := others[0]] >= _SECOND_READING:
                found.append(Defects([box], [self.names[second]], [score * votes[second] / 2]))
        return Defects.concatenate(found)


def _outline(pixel_logits: Array, region: Region, shape: tuple[int, ...]) -> Bitmap:
    """Return the mask that the logits of a region's box give within the region, in an image of this `shape`."""
    x0, y0, x1, y1 = region.cells
    left, top, right, bottom = whole_pixels(region.box(shape).round(6).tolist())
    size = right - left, bottom - top
    inside = cv2.resize(region.patches[y0:y1, x0:x1].astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    logits = np.where(inside, cv2.resize(pixel_logits, size), -np.inf)
    pixels = logits >= min(0, logits.max() - _BELOW_PEAK)
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(pixels.view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    return Bitmap.from_pixels(np.append(False, areas >= _CRUMB_SHARE * areas.max())[numbers], left, top)
