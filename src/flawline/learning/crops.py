"""Drawing augmented training crops, most of them around a defect."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.boxes import box_areas, box_centres, box_sides, clip_boxes
from flawline.core.defects import Defects
from flawline.core.types import Array, Boxes, Image
from flawline.datasets.layout import Layout, level_fit
from flawline.detector.planes import GRID, normalise, pyramid
from flawline.learning.store import ImageStore

IGNORED = -1
"""The class of a box that is neither a target nor background, such as a defect mostly outside the crop."""
_ON_DEFECT = 0.7
_ON_MISTAKE = 0.1


@dataclass(frozen=True)
class View:
    """One image at one scale. Classes count from 1."""

    key: int
    level: int
    exposure: float
    boxes: Boxes
    classes: Array


class Place(NamedTuple):
    """A box of a view that a crop should show."""

    view: View
    box: Array


class Crop(NamedTuple):
    planes: Array
    """(side, side, C), normalised."""
    boxes: Boxes
    classes: Array
    view: View
    to_view: Array
    """The (2, 3) map from the crop's coordinates to the view's."""


def _mapped(boxes: Boxes, matrix: Array) -> Boxes:
    corners = boxes.reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


class CropSampler:
    def __init__(self, layout: Layout, classes: Sequence[str], seed: int) -> None:
        self.layout, self.store = layout, ImageStore()
        self._numbers = {name: number for number, name in enumerate(classes, 1)}
        self._random = np.random.default_rng(seed)
        self._views: list[View] = []
        self._defects: dict[int, list[Place]] = {}
        self._mistakes: deque[Place] = deque(maxlen=300)

    def add(self, working: Image, exposure: float, defects: Defects) -> None:
        classes = np.array([self._numbers[label] for label in defects.labels], np.int64)
        for level, image in enumerate(pyramid(working, self.layout.scales)):
            stretch = np.tile(np.divide(image.shape[1::-1], working.shape[1::-1]), 2)
            view = View(self.store.add(image), level, exposure, defects.boxes * stretch, classes)
            self._views.append(view)
            for index in np.flatnonzero(level_fit(view.boxes, level, len(self.layout.scales)) <= 1):
                self._defects.setdefault(int(classes[index]), []).append(Place(view, view.boxes[index]))

    def remember_mistake(self, crop: Crop, box: Array) -> None:
        """Note where the network saw a defect that is not there, so that later crops return to it."""
        self._mistakes.append(Place(crop.view, _mapped(box, crop.to_view)[0]))

    def batch(self, count: int) -> list[Crop]:
        return [self._crop(self._place()) for _ in range(count)]

    def _place(self) -> Place:
        random = self._random
        choice = random.random()
        if choice < _ON_DEFECT and self._defects:
            # Rare classes are drawn more often than their share, but not as often as common ones.
            pools = list(self._defects.values())
            weights = np.sqrt([len(pool) for pool in pools]).cumsum()
            pool = pools[np.searchsorted(weights, random.random() * weights[-1])]
            return pool[random.integers(len(pool))]
        if choice < _ON_DEFECT + _ON_MISTAKE and self._mistakes:
            return self._mistakes[random.integers(len(self._mistakes))]
        view = self._views[random.integers(len(self._views))]
        if view.level and random.random() < 0.5:
            view = self._views[random.integers(len(self._views))]
        return Place(view, np.tile(random.random(2) * self.store.size(view.key), 2))

    def _crop(self, place: Place) -> Crop:
        random, side, view = self._random, self.layout.crop, place.view
        size = np.array(self.store.size(view.key))
        # Half the crops keep the pixels as they are: resampling smooths the noise that inspection will meet.
        zoom = (
            np.exp(random.uniform(-0.2, 0.2) + random.uniform(-0.08, 0.08, 2)) if random.random() < 0.5 else np.ones(2)
        )
        span = side / zoom
        slack = np.maximum(span - box_sides(place.box[None])[0] - 16, 8)
        corner = box_centres(place.box[None])[0] - span / 2 + random.uniform(-0.5, 0.5, 2) * slack
        # A crop overhangs the image only as inspection's padding does.
        overhang = random.integers(GRID, size=2) * random.integers(2, size=2)
        corner = np.round(np.clip(corner, 0, np.maximum(size - span + overhang, 0)))
        flips = random.integers(2, size=2)
        to_view = np.column_stack([np.diag((1 - 2 * flips) / zoom), corner + flips * span])
        if self.layout.transpose and random.random() < 0.5:
            to_view = to_view[:, [1, 0, 2]]

        top, left = int(corner[1]), int(corner[0])
        pixels = self.store.rows(view.key, top, min(size[1], top + int(span[1]) + 2))[:, left : left + int(span[0]) + 2]
        on_centres = to_view.copy()
        on_centres[:, 2] += to_view[:, :2].sum(1) / 2 - 0.5 - corner
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        planes = cv2.warpAffine(self._relit(pixels, view.exposure), on_centres, (side, side), flags=flags)
        boxes, classes = self._targets(_mapped(view.boxes, cv2.invertAffineTransform(to_view)), view)
        return Crop(planes.reshape(side, side, -1), boxes, classes, view, to_view)

    def _relit(self, pixels: Image, exposure: float) -> Array:
        """Return normalised pixels as another gain, gamma and sensor would have given them."""
        random = self._random
        gain = np.exp(random.uniform(-0.5, 0.5))
        gamma = np.exp(random.uniform(-0.4, 0.4)) if random.random() < 0.6 else 1.0
        lit = cv2.pow(np.minimum(pixels * np.float32(gain / 255), np.float32(1)), gamma)
        level = min(exposure * gain / 255, 1.0) ** gamma * np.exp(random.uniform(-0.1, 0.1))
        planes = normalise(lit * np.float32(255), level * 255)
        if random.random() < 0.2:
            planes += random.standard_normal(planes.shape, np.float32) * np.float32(random.uniform(0, 0.05))
        return planes

    def _targets(self, boxes: Boxes, view: View) -> tuple[Boxes, Array]:
        side = self.layout.crop
        inside = clip_boxes(boxes, side, side)
        fit = level_fit(boxes, view.level, len(self.layout.scales))
        whole = box_areas(inside) >= 0.6 * np.prod(np.minimum(box_sides(boxes), side), axis=1)
        # A box far too long for this level is background here: its pieces are not to be reported as defects.
        keep = (box_areas(inside) > 0) & ((fit < 1.5) | (box_sides(boxes).max(1) < side / 2))
        return inside[keep], np.where(whole & (fit <= 1.15), view.classes, IGNORED)[keep]
