"""Drawing augmented training crops, most of them around a defect."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.boxes import box_areas, box_centres, box_sides, clip_boxes, whole_pixels
from flawline.core.defects import Defects
from flawline.core.masks import Polyline, mask_pixels
from flawline.core.types import Array, Boxes, Image
from flawline.datasets.layout import LONGEST, Layout, level_fit
from flawline.datasets.tracing import is_shaped
from flawline.imaging.planes import GRID, pyramid
from flawline.models.detector.candidates import LINK
from flawline.models.detector.training.augmentation import Look, transplanted
from flawline.models.detector.training.image_store import ImageStore

IGNORED = -1
"""The class of a box that is neither a target nor background, such as a defect mostly outside the crop."""
_ON_DEFECT = 0.7
_ON_MISTAKE = 0.1
_UNKNOWN = 255
_LINE_WIDTH = 3
_PLENTY = 1000
"""From this many defects on, none is stretched far or moved to another part."""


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


def _along(chains: Array, box: Array) -> Boxes:
    """Return some points, as boxes, spread over the chains inside a box; or the box, if it holds none."""
    x0, y0, x1, y1 = whole_pixels(box.tolist())
    points = np.argwhere(chains[y0:y1, x0:x1])[:, ::-1] + (x0, y0)
    return np.tile(points[:: 1 + len(points) // 16], 2) if len(points) else box[None]


def place_in(crop: Crop, box: Array) -> Place:
    return Place(crop.view.number, _mapped(box, crop.to_view)[0])


class CropSampler:
    def __init__(self, layout: Layout, classes: Sequence[str]) -> None:
        self.layout, self.store = layout, ImageStore()
        self.mistakes: deque[Place] = deque(maxlen=300)
        """Where the network saw a defect that is not there, or misnamed one; later crops return to these."""
        self._numbers = {name: number for number, name in enumerate(classes, 1)}
        self._views: list[View] = []
        self._defects: dict[int, list[list[Place]]] = {}
        """For each class, and each of its defects, the places that show it."""
        self._count = 0

    def close(self) -> None:
        self.store.close()

    def add(self, working: Image, exposure: float, defects: Defects) -> None:
        classes = np.array([self._numbers.get(label, IGNORED) for label in defects.labels], np.int64)
        linked = np.isin(defects.labels, self.layout.chained) & is_shaped(defects)
        chains = self._chain_map(working.shape[:2], defects, linked)
        broad = linked & np.isin(defects.labels, list(self.layout.broad))
        self._count += len(defects)
        for level, image in enumerate(pyramid(working, self.layout.scales)):
            boxes = defects.boxes * np.tile(np.divide(image.shape[1::-1], working.shape[1::-1]), 2)
            key = None if chains is None else self.store.add(_shrunk_map(chains, image.shape[1::-1]))
            view = View(len(self._views), self.store.add(image), level, exposure, boxes, classes, linked, key)
            self._views.append(view)
            for index in np.flatnonzero(((self._fit(boxes, view) <= 1) | (broad if level else linked)) & (classes > 0)):
                shown = boxes[index : index + 1]
                if chains is not None and linked[index] and not broad[index] and box_sides(shown).max() > LONGEST:
                    # Most of a long line's box is background.
                    shown = _along(chains, defects.boxes[index]) * self.layout.scales[0]
                self._defects.setdefault(int(classes[index]), []).append([Place(view.number, box) for box in shown])

    def _chain_map(self, shape: tuple[int, ...], defects: Defects, linked: Array) -> Array | None:
        rows = np.flatnonzero(np.isin(defects.labels, self.layout.chained))
        chains = np.zeros(shape, np.uint8) if len(rows) else None
        for row in rows.tolist() if chains is not None else ():
            defect = defects[row]
            x0, y0, x1, y1 = whole_pixels(defect.box)
            window = chains[y0:y1, x0:x1]  # type: ignore[index]
            if defect.mask is not None and linked[row]:
                pixels = mask_pixels(defect.mask, x0, y0, x1, y1).astype(np.uint8)
                width = round(_LINE_WIDTH / self.layout.scales[0]) if isinstance(defect.mask, Polyline) else 1
                window[cv2.dilate(pixels, np.ones((width, width))) > 0] = 1 + self.layout.chained.index(defect.label)
            else:
                window[window == 0] = _UNKNOWN
        return chains

    def _fit(self, boxes: Boxes, view: View) -> Array:
        """The last level answers for boxes of any length, except those that chains cover."""
        last = view.level == len(self.layout.scales) - 1
        return np.where(view.linked, level_fit(boxes, view.level), level_fit(boxes, view.level, last))

    def draw(self, random: Generator, count: int) -> list[Crop]:
        scarcity = float(np.clip(2 - 2 * self._count / _PLENTY, 0, 1))
        return [self._crop(random, self._place(random), scarcity) for _ in range(count)]

    def _place(self, random: Generator) -> Place:
        choice = random.random()
        if choice < _ON_DEFECT and self._defects:
            # Rare classes are drawn more often than their share, but not as often as common ones.
            pools = list(self._defects.values())
            weights = np.sqrt([len(pool) for pool in pools]).cumsum()
            pool = pools[np.searchsorted(weights, random.random() * weights[-1])]
            places = pool[random.integers(len(pool))]
            return places[random.integers(len(places))]
        if choice < _ON_DEFECT + _ON_MISTAKE and self.mistakes:
            return self.mistakes[random.integers(len(self.mistakes))]
        view = self._views[random.integers(len(self._views))]
        if view.level and random.random() < 0.5:
            view = self._views[random.integers(len(self._views))]
        return Place(view.number, np.tile(random.random(2) * self.store.size(view.key), 2))

    def _crop(self, random: Generator, place: Place, scarcity: float) -> Crop:
        side, view = self.layout.crop, self._views[place.view]
        size, look = np.array(self.store.size(view.key)), Look.draw(random, self.layout.transpose, scarcity)
        span, centre = side / look.zoom, box_centres(place.box[None])[0]
        slack = np.maximum(np.abs(span - box_sides(place.box[None])[0] - 16), 8)
        corner = centre - span / 2 + random.uniform(-0.5, 0.5, 2) * slack
        # A crop overhangs the image only as inspection's padding does.
        overhang = random.integers(GRID, size=2) * random.integers(2, size=2)
        corner = np.round(np.clip(corner, 0, np.maximum(size - span + overhang, 0)))
        crop = self._cut(random, view, corner, look)
        if (not (crop.classes > 0).any() and not (crop.links > 0).any()) or random.random() >= 0.6 * scarcity:
            return crop
        # A rare defect is shown on another part too, as far from the nearest edges as it was.
        levels = len(self.layout.scales)
        for image in random.integers(len(self._views) // levels, size=4).tolist():
            other = self._views[image * levels + view.level]
            own_size = np.array(self.store.size(other.key))
            own_corner = corner + (own_size - size) * (centre > size / 2)
            if (own_corner >= 0).all() and (own_size >= np.minimum(own_corner + span, size)).all():
                ground = self._cut(random, other, own_corner, look)
                if not len(ground.boxes) and not (ground.links > 0).any():
                    return crop._replace(planes=transplanted(random, crop.planes, self._covered(crop), ground.planes))
        return crop

    def _covered(self, crop: Crop) -> Array:
        """Return the pixels that a crop's defects cover: their links if they have any, and otherwise their boxes."""
        covered = (crop.links > 0).any(0).repeat(LINK, 0).repeat(LINK, 1)
        boxes = _mapped(crop.view.boxes, cv2.invertAffineTransform(crop.to_view))
        for x0, y0, x1, y1 in clip_boxes(boxes, *covered.shape).round().astype(int).tolist():
            covered[y0:y1, x0:x1] |= not covered[y0:y1, x0:x1].any()
        return covered

    def _cut(self, random: Generator, view: View, corner: Array, look: Look) -> Crop:
        side, span = self.layout.crop, self.layout.crop / look.zoom
        to_view = np.column_stack([np.diag((1 - 2 * look.flips) / look.zoom), corner + look.flips * span])
        to_view = to_view[:, [1, 0, 2]] if look.transposed else to_view
        left, top = int(corner[0]), int(corner[1])
        rows = top, min(self.store.size(view.key)[1], top + int(span[1]) + 2)
        columns = slice(left, left + int(span[0]) + 2)
        on_centres = to_view.copy()
        on_centres[:, 2] += to_view[:, :2].sum(1) / 2 - 0.5 - corner

        def warped(pixels: Array, method: int) -> Array:
            return cv2.warpAffine(pixels, on_centres, (side, side), flags=method | cv2.WARP_INVERSE_MAP)

        lit = look.relit(random, self.store.rows(view.key, *rows)[:, columns], view.exposure)
        boxes, classes = self._targets(_mapped(view.boxes, cv2.invertAffineTransform(to_view)), view)
        links = np.zeros((len(self.layout.chained), side // LINK, side // LINK), np.float32)
        if view.chains is not None:
            chains = warped(np.ascontiguousarray(self.store.rows(view.chains, *rows)[:, columns]), cv2.INTER_NEAREST)
            cells = cv2.dilate(chains, np.ones((LINK, LINK), np.uint8), anchor=(0, 0))[::LINK, ::LINK]
            links[:] = np.where(cells == _UNKNOWN, -1, cells == np.arange(1, len(links) + 1)[:, None, None])
        links[[view.level > 0 and name not in self.layout.broad for name in self.layout.chained]] = -1
        return Crop(warped(lit, cv2.INTER_LINEAR).reshape(side, side, -1), boxes, classes, links, view, to_view)

    def _targets(self, boxes: Boxes, view: View) -> tuple[Boxes, Array]:
        side = self.layout.crop
        inside = clip_boxes(boxes, side, side)
        fit = self._fit(boxes, view)
        whole = box_areas(inside) >= 0.6 * np.prod(np.minimum(box_sides(boxes), side), axis=1)
        # A box far too long for this level is background here: its pieces are not to be reported as defects.
        keep = (box_areas(inside) > 0) & ((fit < 1.5) | (box_sides(boxes).max(1) < side / 2))
        return inside[keep], np.where(whole & (fit <= 1.15), view.classes, IGNORED)[keep]
