"""Drawing augmented training crops, most of them around a defect."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.boxes import box_centres, box_sides, clip_boxes, whole_pixels
from flawline.core.defects import Defects
from flawline.core.types import Array, Boxes, Image
from flawline.datasets.layout import MAX_BOX_SIDE, Layout
from flawline.datasets.tracing import is_shaped
from flawline.imaging.planes import GRID, pyramid
from flawline.models.detector.candidates import LINK
from flawline.models.detector.training.augmentation import Augmentation, copy_paste
from flawline.models.detector.training.image_store import ImageStore
from flawline.models.detector.training.views import IGNORED, View, chain_map, resize_chain_map

_DEFECT_CHANCE = 0.7
_MISTAKE_CHANCE = 0.1
"""The shares of crops around a defect and around an earlier mistake. The others lie anywhere."""
_REDRAW_COARSE_CHANCE = 0.5
"""How often a crop from anywhere is drawn again if it is of a coarser level, which has fewer pixels to learn."""
_REMEMBERED_MISTAKES = 300
"""Older ones are forgotten, since the network has changed."""
_PLENTY = 1000
"""From this many defects on, none is stretched far or pasted on another part. Half as many are the scarcest."""
_PASTE_CHANCE = 0.6
_PASTE_TRIES = 4
"""The share of the scarcest defects that are pasted, and the images that are tried for a clean place."""
_CONTEXT = 8
"""The pixels that a crop shows on each side of a defect, if it can, and the least range that it is shifted in."""
_POINTS_PER_LINE = 16
"""The most places along a long line that crops are drawn around."""


class Place(NamedTuple):
    """A box that a crop should show, in the pixels of the view with that number."""

    view: int
    box: Array


class Crop(NamedTuple):
    """One training example, with its targets in its own pixels."""

    planes: Array
    """(side, side, C), normalised."""
    boxes: Boxes
    classes: Array
    links: Array
    view: View
    to_view: Array
    """The (2, 3) map from the crop's coordinates to the view's."""


def _transform_boxes(boxes: Boxes, matrix: Array) -> Boxes:
    corners = boxes.reshape(-1, 2, 2) @ matrix[:, :2].T + matrix[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], axis=1)


def _points_along(chains: Array, box: Array) -> Boxes:
    """Return some points, as boxes, spread over the chains inside a box; or the box, if it holds none."""
    x0, y0, x1, y1 = whole_pixels(box.tolist())
    points = np.argwhere(chains[y0:y1, x0:x1])[:, ::-1] + (x0, y0)
    return np.tile(points[:: 1 + len(points) // _POINTS_PER_LINE], 2) if len(points) else box[None]


def _defect_pixels(crop: Crop) -> Array:
    """Return the pixels that a crop's defects cover: their links if they have any, and otherwise their boxes."""
    covered = (crop.links > 0).any(0).repeat(LINK, 0).repeat(LINK, 1)
    boxes = _transform_boxes(crop.view.boxes, cv2.invertAffineTransform(crop.to_view))
    for x0, y0, x1, y1 in clip_boxes(boxes, *covered.shape).round().astype(int).tolist():
        if not covered[y0:y1, x0:x1].any():
            covered[y0:y1, x0:x1] = True
    return covered


def place_in(crop: Crop, box: Array) -> Place:
    """Return where a box in a crop's pixels lies in its view."""
    return Place(crop.view.number, _transform_boxes(box, crop.to_view)[0])


class CropSampler:
    """Keeps images at each of the `layout`'s scales, and draws crops of them. Call `close` at the end.

    Defects whose label is not among `classes` are neither learned nor taken for background.
    """

    def __init__(self, layout: Layout, classes: Sequence[str]) -> None:
        self.layout = layout
        self.store = ImageStore()
        self.mistakes: deque[Place] = deque(maxlen=_REMEMBERED_MISTAKES)
        """Where the network saw a defect that is not there, or misnamed one; later crops return to these."""
        self._class_numbers = {name: number for number, name in enumerate(classes, 1)}
        self._views: list[View] = []
        self._places: dict[int, list[list[Place]]] = {}
        """For each class, and each of its defects, the places that show it."""
        self._defect_count = 0

    def close(self) -> None:
        """Delete the stored images."""
        self.store.close()

    def add(self, working: Image, exposure: float, defects: Defects) -> None:
        """Keep a working image, with its frame's exposure in grey levels and all its defects."""
        classes = np.array([self._class_numbers.get(label, IGNORED) for label in defects.labels], np.int64)
        linked = np.isin(defects.labels, self.layout.chained) & is_shaped(defects)
        chains = chain_map(working.shape[:2], defects, linked, self.layout)
        self._defect_count += len(defects)
        for level, image in enumerate(pyramid(working, self.layout.scales)):
            size = image.shape[1::-1]
            boxes = defects.boxes * np.tile(np.divide(size, working.shape[1::-1]), 2)
            chains_key = None if chains is None else self.store.add(resize_chain_map(chains, size))
            view = View(len(self._views), self.store.add(image), level, exposure, boxes, classes, linked, chains_key)
            self._views.append(view)
            self._add_places(view, defects, chains)

    def _add_places(self, view: View, defects: Defects, chains: Array | None) -> None:
        """Note where a view shows the defects that its level is to learn, as boxes or as chains."""
        broad = view.linked & np.isin(defects.labels, list(self.layout.broad))
        as_chain = broad if view.level else view.linked
        as_box = view.fit(view.boxes, self.layout) <= 1
        is_long_line = view.linked & ~broad & (box_sides(view.boxes).max(1) > MAX_BOX_SIDE)
        for index in np.flatnonzero((as_box | as_chain) & (view.classes > 0)):
            boxes = view.boxes[index : index + 1]
            if chains is not None and is_long_line[index]:
                # Most of a long line's box is background.
                boxes = _points_along(chains, defects.boxes[index]) * self.layout.scales[0]
            self._places.setdefault(int(view.classes[index]), []).append([Place(view.number, box) for box in boxes])

    def draw(self, random: Generator, count: int) -> list[Crop]:
        """Return `count` augmented crops. Threads may call this side by side."""
        scarcity = float(np.clip(2 - 2 * self._defect_count / _PLENTY, 0, 1))
        return [self._crop(random, self._place(random), scarcity) for _ in range(count)]

    def _place(self, random: Generator) -> Place:
        choice = random.random()
        if choice < _DEFECT_CHANCE and self._places:
            # Rare classes are drawn more often than their share, but not as often as common ones.
            by_class = list(self._places.values())
            weights = np.sqrt([len(defects) for defects in by_class]).cumsum()
            defects = by_class[np.searchsorted(weights, random.random() * weights[-1])]
            places = defects[random.integers(len(defects))]
            return places[random.integers(len(places))]
        if choice < _DEFECT_CHANCE + _MISTAKE_CHANCE and self.mistakes:
            return self.mistakes[random.integers(len(self.mistakes))]
        view = self._views[random.integers(len(self._views))]
        if view.level and random.random() < _REDRAW_COARSE_CHANCE:
            view = self._views[random.integers(len(self._views))]
        return Place(view.number, np.tile(random.random(2) * self.store.size(view.key), 2))

    def _crop(self, random: Generator, place: Place, scarcity: float) -> Crop:
        augmentation = Augmentation.draw(random, self.layout.transpose, scarcity)
        corner = self._corner(random, place, augmentation)
        crop = self._cut(random, self._views[place.view], corner, augmentation)
        shows_defect = (crop.classes > 0).any() or (crop.links > 0).any()
        if shows_defect and random.random() < _PASTE_CHANCE * scarcity:
            ground = self._clean_ground(random, place, corner, augmentation)
            if ground is not None:
                return crop._replace(planes=copy_paste(random, crop.planes, _defect_pixels(crop), ground.planes))
        return crop

    def _corner(self, random: Generator, place: Place, augmentation: Augmentation) -> Array:
        """Return the top left x and y, in its view, of a crop that shows a place."""
        size = np.array(self.store.size(self._views[place.view].key))
        span = self.layout.crop / augmentation.zoom
        slack = np.maximum(np.abs(span - box_sides(place.box[None])[0] - 2 * _CONTEXT), _CONTEXT)
        corner = box_centres(place.box[None])[0] - span / 2 + random.uniform(-0.5, 0.5, 2) * slack
        # A crop overhangs the image only as inspection's padding does.
        overhang = random.integers(GRID, size=2) * random.integers(2, size=2)
        return np.round(np.clip(corner, 0, np.maximum(size - span + overhang, 0)))

    def _clean_ground(self, random: Generator, place: Place, corner: Array, augmentation: Augmentation) -> Crop | None:
        """Return a crop of another image that has no defect, as far from the nearest edges as `place` is."""
        view = self._views[place.view]
        size = np.array(self.store.size(view.key))
        span = self.layout.crop / augmentation.zoom
        in_far_half = box_centres(place.box[None])[0] > size / 2
        levels = len(self.layout.scales)
        for image in random.integers(len(self._views) // levels, size=_PASTE_TRIES).tolist():
            other = self._views[image * levels + view.level]
            other_size = np.array(self.store.size(other.key))
            other_corner = np.where(in_far_half, corner + (other_size - size), corner)
            if (other_corner >= 0).all() and (other_size >= np.minimum(other_corner + span, size)).all():
                ground = self._cut(random, other, other_corner, augmentation)
                if not len(ground.boxes) and not (ground.links > 0).any():
                    return ground
        return None

    def _cut(self, random: Generator, view: View, corner: Array, augmentation: Augmentation) -> Crop:
        side = self.layout.crop
        span = side / augmentation.zoom
        flips = augmentation.flips
        to_view = np.column_stack([np.diag((1 - 2 * flips) / augmentation.zoom), corner + flips * span])
        if augmentation.transposed:
            to_view = to_view[:, [1, 0, 2]]
        # OpenCV maps the centres of pixels, where boxes have their corners, and only a window of the view is read.
        to_window = to_view.copy()
        to_window[:, 2] += to_view[:, :2].sum(1) / 2 - 0.5 - corner
        left, top = int(corner[0]), int(corner[1])
        bottom = min(self.store.size(view.key)[1], top + int(span[1]) + 2)

        def window(key: int) -> Array:
            return self.store.rows(key, top, bottom)[:, left : left + int(span[0]) + 2]

        def warp(pixels: Array, interpolation: int) -> Array:
            return cv2.warpAffine(pixels, to_window, (side, side), flags=interpolation | cv2.WARP_INVERSE_MAP)

        planes = warp(augmentation.relight(random, window(view.key), view.exposure), cv2.INTER_LINEAR)
        boxes, classes = view.box_targets(_transform_boxes(view.boxes, cv2.invertAffineTransform(to_view)), self.layout)
        chains = None if view.chains is None else warp(np.ascontiguousarray(window(view.chains)), cv2.INTER_NEAREST)
        links = view.link_targets(chains, self.layout)
        return Crop(planes.reshape(side, side, -1), boxes, classes, links, view, to_view)
