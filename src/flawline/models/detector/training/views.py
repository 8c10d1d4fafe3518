"""A training image at one scale, and what the network is to find in it."""

from dataclasses import dataclass

import cv2
import numpy as np

from flawline.core.boxes import box_areas, box_sides, clip_boxes, whole_pixels
from flawline.core.defects import Defects
from flawline.core.masks import Polyline, mask_pixels
from flawline.core.types import Array, Boxes
from flawline.datasets.layout import MAX_MISFIT, Layout, level_fit
from flawline.models.detector.candidates import LINK

IGNORED = -1
"""The class of a box that is neither a target nor background, such as a defect mostly outside the crop."""
_UNKNOWN = 255
"""In a map of chains, the box of a defect whose shape is not known."""
_LINE_WIDTH = 3
"""The finest level's pixels that a labelled line is drawn with, since it is never exactly on the defect."""
_MIN_VISIBLE_SHARE = 0.6
"""A box is a target if a crop shows this share of as much as it could hold."""
_BACKGROUND_MISFIT = 1.5
"""A box this many times too long for a level is background there: its pieces are not to be reported as defects."""


@dataclass(frozen=True)
class View:
    """One image at one scale. Classes count from 1, and keys are those of an `ImageStore`."""

    number: int
    key: int
    level: int
    exposure: float
    boxes: Boxes
    classes: Array
    linked: Array
    """Which boxes the map of chains shows."""
    chains: int | None
    """The key of that map, if the image has one."""

    def fit(self, boxes: Boxes, layout: Layout) -> Array:
        """Return the `level_fit` of this view's boxes, which a crop may have stretched.

        The last level answers for boxes of any length, except those that chains cover.
        """
        last = self.level == len(layout.scales) - 1
        return np.where(self.linked, level_fit(boxes, self.level), level_fit(boxes, self.level, last))

    def box_targets(self, boxes: Boxes, layout: Layout) -> tuple[Boxes, Array]:
        """Return the boxes and classes to learn, given this view's `boxes` in a crop's pixels."""
        side = layout.crop
        visible = clip_boxes(boxes, side, side)
        fit = self.fit(boxes, layout)
        is_whole = box_areas(visible) >= _MIN_VISIBLE_SHARE * np.prod(np.minimum(box_sides(boxes), side), axis=1)
        kept = (box_areas(visible) > 0) & ((fit < _BACKGROUND_MISFIT) | (box_sides(boxes).max(1) < side / 2))
        return visible[kept], np.where(is_whole & (fit <= MAX_MISFIT), self.classes, IGNORED)[kept]

    def link_targets(self, chains: Array | None, layout: Layout) -> Array:
        """Return a crop's (C, h, w) links from its map of chains: 1 on a defect, 0 off it, and -1 where unknown."""
        links = np.zeros((len(layout.chained), layout.crop // LINK, layout.crop // LINK), np.float32)
        if chains is not None:
            cells = cv2.dilate(chains, np.ones((LINK, LINK), np.uint8), anchor=(0, 0))[::LINK, ::LINK]
            links[:] = np.where(cells == _UNKNOWN, -1, cells == np.arange(1, len(links) + 1)[:, None, None])
        # Lines are looked for at the finest level only.
        links[[self.level > 0 and name not in layout.broad for name in layout.chained]] = -1
        return links


def chain_map(shape: tuple[int, ...], defects: Defects, linked: Array, layout: Layout) -> Array | None:
    """Return an image's map of chains, or None if it has no defect of a chained class.

    It is 0 on background, 1 + the index among the chained classes on a `linked` defect, and unknown on the others.
    """
    rows = np.flatnonzero(np.isin(defects.labels, layout.chained)).tolist()
    if not rows:
        return None
    chains = np.zeros(shape, np.uint8)
    for row in rows:
        defect = defects[row]
        x0, y0, x1, y1 = whole_pixels(defect.box)
        window = chains[y0:y1, x0:x1]
        if defect.mask is not None and linked[row]:
            pixels = mask_pixels(defect.mask, x0, y0, x1, y1).astype(np.uint8)
            width = round(_LINE_WIDTH / layout.scales[0]) if isinstance(defect.mask, Polyline) else 1
            window[cv2.dilate(pixels, np.ones((width, width))) > 0] = 1 + layout.chained.index(defect.label)
        else:
            window[window == 0] = _UNKNOWN
    return chains


def resize_chain_map(chains: Array, size: tuple[int, ...]) -> Array:
    """Return a map of chains at another width and height, so that no hairline falls between the pixels."""
    reach = int(np.ceil(chains.shape[1] / size[0]))
    thickened = cv2.dilate(chains, np.ones((reach, reach), np.uint8))
    return cv2.resize(thickened, size, interpolation=cv2.INTER_NEAREST_EXACT)
