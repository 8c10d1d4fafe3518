"""Defects of a stated size and contrast, planted on good images to test a model.

No model learns from these. They are drawn in other ways than the synthetic defects that the appearance method trains
on, so that finding them says something about defects that it has never seen.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array, Image
from flawline.imaging.light import exposure, to_grey

type Kind = Literal["spot", "scratch", "dent", "stain", "missing material", "extra material", "moved material"]
SURFACE_KINDS: tuple[Kind, ...] = ("spot", "scratch", "dent", "stain")
SHAPE_KINDS: tuple[Kind, ...] = ("missing material", "extra material", "moved material")
"""These need an edge. Their contrast is that of the edge."""

_SCRATCH_LENGTH = 3.0
"""Times the size. It is so narrow that it covers as much as a spot of that size."""
_STAIN_STRENGTH = 0.7
"""A stain is fainter than a spot."""
_PLAIN_EDGE = 0.2
"""Material is taken, added or moved only at an edge whose sides differ by this share of the exposure."""
_EDGE_BLUR = 2.0
"""Pixels. Grain is finer than this, and is no edge."""
_LEAST_EDGE = 4
"""A part has edges if their pixels number this many times its width, as one edge right across it would."""
_PLACES = 20_000
"""How many places on a part defects are drawn among."""


class PlantedDefect(NamedTuple):
    """What was planted: `size` is its diameter in pixels, and `contrast` a share of the part's exposure."""

    kind: Kind
    size: float
    contrast: float
    x: float
    y: float

    @property
    def box(self) -> tuple[float, float, float, float]:
        """A box that holds all of it."""
        reach = self.size * {"scratch": _SCRATCH_LENGTH, "moved material": 2}.get(self.kind, 1.4) / 2 + 1
        return self.x - reach, self.y - reach, self.x + reach, self.y + reach


class _Site(NamedTuple):
    """The (H, W, C) float32 pixels around a defect, and for each its place `along` and `across` it, in radii."""

    pixels: Array
    along: Array
    across: Array
    direction: Array
    """The x, y of one radius `along`."""
    step: float
    """The contrast in grey levels, signed so that there is room for it."""

    @property
    def radius(self) -> float:
        return float(np.hypot(*self.direction))

    def disc(self, distance: Array) -> Array:
        """Return the (H, W, 1) coverage of the shape in which `distance` is under 1, with the edge of a sharp lens."""
        return np.clip((1 - distance) * self.radius / 1.5 + 0.5, 0, 1)[..., None]

    def displaced(self, radii: Array | float) -> Array:
        """Return the pixels that lie this many radii further `along`."""
        y, x = np.indices(self.along.shape, np.float32)
        places = (np.float32(axis + radii * step) for axis, step in zip((x, y), self.direction, strict=True))
        return cv2.remap(self.pixels, *places, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT).reshape(
            self.pixels.shape
        )


def _spot(random: Generator, site: _Site) -> Array:
    stretch = random.uniform(1, 1.3)
    return site.pixels + site.step * site.disc(np.hypot(site.along / stretch, site.across * stretch))


def _scratch(random: Generator, site: _Site) -> Array:
    half_width = max(np.pi / 4 / _SCRATCH_LENGTH, 0.6 / site.radius)
    off_line = site.across - random.uniform(-0.05, 0.05) * site.along**2
    depth = 1 + 0.3 * np.sin(site.along * random.uniform(2, 6) + random.uniform(0, 7))
    profile = np.exp(-((off_line / half_width) ** 2) * np.pi / 4) * depth
    return site.pixels + site.step * profile[..., None] * site.disc(np.abs(site.along) - _SCRATCH_LENGTH + 1)


def _dent(_: Generator, site: _Site) -> Array:
    hollow = np.exp(-1.5 * (site.along**2 + site.across**2) ** 2)
    shading = hollow * (2 * site.along - 0.4)
    return site.displaced(0.25 * hollow * site.along) + abs(site.step) * shading[..., None]


def _stain(random: Generator, site: _Site) -> Array:
    clouds = cv2.resize(random.normal(0, 0.2, (9, 9)), site.along.shape[::-1], interpolation=cv2.INTER_CUBIC)
    cover = np.clip(2.5 * (1.2 - np.hypot(site.along, site.across) * np.exp(clouds)), 0, 1)
    tint = random.uniform(0.4, 1.6, size=(site.pixels.shape[2],))
    return site.pixels + _STAIN_STRENGTH * site.step * cover[..., None] * tint / tint.mean()


def _swapped(site: _Site, side: int) -> Array:
    """Return the pixels with a round piece of one side of the edge looking like the other side."""
    cover = site.disc(np.hypot(site.along + 0.3 * side, site.across))
    return site.pixels + cover * (
        site.displaced(side * 0.4 + np.maximum(-side * site.along, 0) * side * 1.2) - site.pixels
    )


def _moved(_: Generator, site: _Site) -> Array:
    return site.displaced(0.7 * np.exp(-0.5 * (site.along**2 + site.across**2)))


_DRAW: dict[Kind, Callable[[Generator, _Site], Array]] = {
    "spot": _spot,
    "scratch": _scratch,
    "dent": _dent,
    "stain": _stain,
    "missing material": lambda _, site: _swapped(site, 1),
    "extra material": lambda _, site: _swapped(site, -1),
    "moved material": _moved,
}


class GoodPart:
    """A working image of a good part, whose boolean pixels are `body`, to plant defects on."""

    def __init__(self, working: Image, body: Array) -> None:
        self.working, self.body = working, body
        self.exposure = exposure(working[body][None])
        smooth = cv2.GaussianBlur(to_grey(working).astype(np.float32), (0, 0), _EDGE_BLUR)
        # The slope of a blurred step of height h is h / (blur * sqrt(2 pi)).
        self._steps = np.dstack(np.gradient(smooth)[::-1]) * np.float32(_EDGE_BLUR * np.sqrt(2 * np.pi))
        self._edges = np.flatnonzero(body & (np.linalg.norm(self._steps, axis=2) > _PLAIN_EDGE * self.exposure))
        self._depth = cv2.distanceTransform(np.pad(body, 1).view(np.uint8), cv2.DIST_L2, 3)
        self._has_edges = len(self._edges) > _LEAST_EDGE * np.sqrt(np.count_nonzero(body))
        random = np.random.default_rng(0)
        self._places = random.choice(np.flatnonzero(body), _PLACES)
        self._place_depths = self._depth[1:-1, 1:-1][np.unravel_index(self._places, body.shape)]
        self._edges = random.choice(self._edges, _PLACES) if self._has_edges else self._edges

    @property
    def kinds(self) -> tuple[Kind, ...]:
        """The kinds that can be planted: those of shape only if the part has edges as long as it is wide."""
        return SURFACE_KINDS + SHAPE_KINDS if self._has_edges else SURFACE_KINDS

    def draw_defect(self, random: Generator, kind: Kind, size: float, contrast: float) -> PlantedDefect:
        """Return a defect at a random place that suits its kind."""
        if kind in SHAPE_KINDS:
            strengths = np.square(self._steps.reshape(-1, 2)[self._edges]).sum(1, dtype=float)
            place = random.choice(self._edges, p=strengths / strengths.sum())
        else:
            place = random.choice(self._places[self._place_depths >= min(size / 2, 0.7 * self._place_depths.max())])
        y, x = divmod(int(place), self.body.shape[1])
        return PlantedDefect(kind, size, contrast, x, y)

    def planted(self, random: Generator, defects: list[PlantedDefect]) -> Image:
        """Return a copy of the image with the defects on it."""
        image = self.working.copy()
        for defect in defects:
            reach = round(defect.size * _SCRATCH_LENGTH / 2) + 4
            column, row = round(defect.x), round(defect.y)
            window = np.s_[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1]
            before = image[window].astype(np.float32).reshape(*image[window].shape[:2], -1)
            after = _DRAW[defect.kind](random, self._site(random, defect, before, window))
            if defect.kind in SURFACE_KINDS:
                after = np.where(self.body[window][..., None], after, before)
            image[window] = np.clip(after.round(), 0, 255).reshape(image[window].shape)
        return image

    def _site(self, random: Generator, defect: PlantedDefect, pixels: Array, window: tuple[slice, slice]) -> _Site:
        place, radius = (round(defect.y), round(defect.x)), defect.size / 2
        if defect.kind in SHAPE_KINDS:
            normal = self._steps[place] / np.linalg.norm(self._steps[place])
            around = self._depth[place[0] : place[0] + 3, place[1] : place[1] + 3]
            inwards = around[1, 2] - around[1, 0], around[2, 1] - around[0, 1]
            normal *= -1 if normal @ inwards > 0 else 1
        else:
            turn = random.uniform(0, 2 * np.pi)
            normal = np.array([np.cos(turn), np.sin(turn)])
        y, x = np.indices(pixels.shape[:2], np.float32)
        x, y = (x + window[1].start - defect.x) / radius, (y + window[0].start - defect.y) / radius
        step, grey = defect.contrast * self.exposure, float(np.median(pixels[np.hypot(x, y) <= 1]))
        darker = grey + step > 255 or (grey > 1.5 * step and random.random() < 0.6)
        along, across = x * normal[0] + y * normal[1], y * normal[0] - x * normal[1]
        return _Site(pixels, along, across, normal * radius, -step if darker else step)
