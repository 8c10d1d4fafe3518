"""Drawing augmented training crops, most of them around a defect."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.boxes import box_areas, box_centres, box_sides, clip_boxes
from flawline.core.defects import Defects
from flawline.core.masks import mask_pixels
from flawline.core.types import Array, Boxes, Image
from flawline.datasets.layout import Layout, is_shaped, level_fit
from flawline.detector.readings import LINK
from flawline.imaging.planes import GRID, normalise, pyramid
from flawline.learning.store import ImageStore

IGNORED = -1
"""The class of a box that is neither a target nor background, such as a defect mostly outside the crop."""
_ON_DEFECT = 0.7
_ON_MISTAKE = 0.1
_UNKNOWN = 255


@dataclass(frozen=True)
class View:
    """One image at one scale. Classes count from 1."""

    number: int
    key: int
    level: int
    exposure: float
    boxes: Boxes
    classes: Array
    linked: Array
    """Which boxes the map of chains shows."""
    chains: int | None
    """The key of that map: 0 for background, and otherwise 1 + the index among the chained classes, or `_UNKNOWN`."""


class Place(NamedTuple):
    """A box of a view that a crop should show."""

    view: int
    box: Array


class Crop(NamedTuple):
    planes: Array
    """(side, side, C), normalised."""
    boxes: Boxes
    classes: Array
    links: Array
    view: View
    to_view: Array
    """The (2, 3) map from the crop's coordinates to the view's."""


def _mapped(boxes: Boxes, matrix: Array) -> Boxes:
    corners = boxes.reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


def _shrunk_map(chains: Array, size: tuple[int, ...]) -> Array:
    """Resize a map of classes so that no hairline falls between the pixels."""
    reach = int(np.ceil(chains.shape[1] / size[0]))
    return cv2.resize(
        cv2.dilate(chains, np.ones((reach, reach), np.uint8)), size, interpolation=cv2.INTER_NEAREST_EXACT
    )


def place_in(crop: Crop, box: Array) -> Place:
    return Place(crop.view.number, _mapped(box, crop.to_view)[0])


class CropSampler:
    def __init__(self, layout: Layout, classes: Sequence[str]) -> None:
        self.layout, self.store = layout, ImageStore()
        self.mistakes: deque[Place] = deque(maxlen=300)
        """Where the network saw a defect that is not there; later crops return to these."""
        self._numbers = {name: number for number, name in enumerate(classes, 1)}
        self._views: list[View] = []
        self._defects: dict[int, list[Place]] = {}

    def close(self) -> None:
        self.store.close()

    def add(self, working: Image, exposure: float, defects: Defects) -> None:
        classes = np.array([self._numbers.get(label, IGNORED) for label in defects.labels], np.int64)
        linked = np.isin(defects.labels, self.layout.chained) & is_shaped(defects)
        chains = self._chain_map(working.shape[:2], defects, linked)
        for level, image in enumerate(pyramid(working, self.layout.scales)):
            boxes = defects.boxes * np.tile(np.divide(image.shape[1::-1], working.shape[1::-1]), 2)
            key = None if chains is None or level else self.store.add(_shrunk_map(chains, image.shape[1::-1]))
            view = View(len(self._views), self.store.add(image), level, exposure, boxes, classes, linked, key)
            self._views.append(view)
            for index in np.flatnonzero(((self._fit(boxes, view) <= 1) | (linked & (level == 0))) & (classes > 0)):
                self._defects.setdefault(int(classes[index]), []).append(Place(view.number, boxes[index]))

    def _chain_map(self, shape: tuple[int, ...], defects: Defects, linked: Array) -> Array | None:
        rows = np.flatnonzero(np.isin(defects.labels, self.layout.chained))
        chains = np.zeros(shape, np.uint8) if len(rows) else None
        for row in rows.tolist() if chains is not None else ():
            defect = defects[row]
            x0, y0, x1, y1 = (*np.floor(defect.box[:2]).astype(int), *np.ceil(defect.box[2:]).astype(int))
            window = chains[y0:y1, x0:x1]  # type: ignore[index]
            if defect.mask is not None and linked[row]:
                window[mask_pixels(defect.mask, x0, y0, x1, y1)] = 1 + self.layout.chained.index(defect.label)
            else:
                window[window == 0] = _UNKNOWN
        return chains

    def _fit(self, boxes: Boxes, view: View) -> Array:
        """The last level answers for boxes of any length, except those that chains cover."""
        last = view.level == len(self.layout.scales) - 1
        return np.where(view.linked, level_fit(boxes, view.level), level_fit(boxes, view.level, last))

    def draw(self, random: Generator, count: int) -> list[Crop]:
        return [self._crop(random, self._place(random)) for _ in range(count)]

    def _place(self, random: Generator) -> Place:
        choice = random.random()
        if choice < _ON_DEFECT and self._defects:
            # Rare classes are drawn more often than their share, but not as often as common ones.
            pools = list(self._defects.values())
            weights = np.sqrt([len(pool) for pool in pools]).cumsum()
            pool = pools[np.searchsorted(weights, random.random() * weights[-1])]
            return pool[random.integers(len(pool))]
        if choice < _ON_DEFECT + _ON_MISTAKE and self.mistakes:
            return self.mistakes[random.integers(len(self.mistakes))]
        view = self._views[random.integers(len(self._views))]
        if view.level and random.random() < 0.5:
            view = self._views[random.integers(len(self._views))]
        return Place(view.number, np.tile(random.random(2) * self.store.size(view.key), 2))

    def _crop(self, random: Generator, place: Place) -> Crop:
        side, view = self.layout.crop, self._views[place.view]
        size = np.array(self.store.size(view.key))
        # Half the crops keep the pixels as they are: resampling smooths the noise that inspection will meet.
        zoom = (
            np.exp(random.uniform(-0.2, 0.2) + random.uniform(-0.08, 0.08, 2)) if random.random() < 0.5 else np.ones(2)
        )
        span = side / zoom
        slack = np.maximum(np.abs(span - box_sides(place.box[None])[0] - 16), 8)
        corner = box_centres(place.box[None])[0] - span / 2 + random.uniform(-0.5, 0.5, 2) * slack
        # A crop overhangs the image only as inspection's padding does.
        overhang = random.integers(GRID, size=2) * random.integers(2, size=2)
        corner = np.round(np.clip(corner, 0, np.maximum(size - span + overhang, 0)))
        flips = random.integers(2, size=2)
        to_view = np.column_stack([np.diag((1 - 2 * flips) / zoom), corner + flips * span])
        if self.layout.transpose and random.random() < 0.5:
            to_view = to_view[:, [1, 0, 2]]

        left, top = int(corner[0]), int(corner[1])
        rows, columns = (top, min(size[1], top + int(span[1]) + 2)), slice(left, left + int(span[0]) + 2)
        on_centres = to_view.copy()
        on_centres[:, 2] += to_view[:, :2].sum(1) / 2 - 0.5 - corner

        def warped(pixels: Array, method: int) -> Array:
            return cv2.warpAffine(pixels, on_centres, (side, side), flags=method | cv2.WARP_INVERSE_MAP)

        planes = warped(
            self._relit(random, self.store.rows(view.key, *rows)[:, columns], view.exposure), cv2.INTER_LINEAR
        )
        boxes, classes = self._targets(_mapped(view.boxes, cv2.invertAffineTransform(to_view)), view)
        links = np.full((len(self.layout.chained), side // LINK, side // LINK), -(view.level > 0), np.float32)
        if view.chains is not None:
            chains = warped(np.ascontiguousarray(self.store.rows(view.chains, *rows)[:, columns]), cv2.INTER_NEAREST)
            cells = cv2.dilate(chains, np.ones((LINK, LINK), np.uint8), anchor=(0, 0))[::LINK, ::LINK]
            links[:] = np.where(cells == _UNKNOWN, -1, cells == np.arange(1, len(links) + 1)[:, None, None])
        return Crop(planes.reshape(side, side, -1), boxes, classes, links, view, to_view)

    def _relit(self, random: Generator, pixels: Image, exposure: float) -> Array:
        """Return normalised pixels as another gain, gamma and sensor would have given them."""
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
        fit = self._fit(boxes, view)
        whole = box_areas(inside) >= 0.6 * np.prod(np.minimum(box_sides(boxes), side), axis=1)
        # A box far too long for this level is background here: its pieces are not to be reported as defects.
        keep = (box_areas(inside) > 0) & ((fit < 1.5) | (box_sides(boxes).max(1) < side / 2))
        return inside[keep], np.where(whole & (fit <= 1.15), view.classes, IGNORED)[keep]
