"""Zones: where on a part or in the frame a defect lies."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from flawline.core.defects import NO_PART, Defects
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Part
from flawline.core.limits import WHOLLY
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.imaging.light import displayable
from flawline.imaging.planes import shrunk
from flawline.imaging.silhouette import find_silhouette, outer_shape

NEAR_PART_PX = 10
"""A burr's box may lie this far outside its part."""
_MAX_BOX_POINTS = 96
"""A box is tested at up to this many points a side."""
_OUTLINE_SIDE = 600
"""A frame is shrunk to this many pixels a side before its part's outline is sought, to save time."""
_CIRCLE_CORNERS = 180
"""A circle is drawn as a polygon with this many corners."""
_SUBPIXEL_BITS = 4
"""OpenCV draws in fixed point, here to a sixteenth of a pixel."""
_MAX_COORDINATE = 1e6
"""Points are kept within this many pixels of a canvas, so that they fit OpenCV's 32-bit fixed point."""
_MAX_THICKNESS = 30000
"""OpenCV draws no line thicker than 32767 pixels."""

Ring = Annotated[tuple[tuple[float, float], ...], Field(min_length=3, max_length=1000)]


class Zone(Settings):
    """A named region, as a recipe's `[[zone]]` gives it.

    Pixels are those of the taught image if the zone follows a part, and else those of the frame.
    """

    name: str
    rect: tuple[float, float, PositiveFloat, PositiveFloat] | None = None
    circle: tuple[float, float, PositiveFloat] | None = None
    polygon: Ring | None = None
    edge_band_px: PositiveFloat | None = None
    ignore: Literal["inside", "outside"] | None = None
    fixed: bool = False
    """It stays in the frame although the recipe locates parts."""
    variant: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if sum(shape is not None for shape in (self.rect, self.circle, self.polygon, self.edge_band_px)) != 1:
            raise ValueError("give one of rect, circle, polygon and edge_band_px")
        return self

    def ring(self) -> Array:
        """Return the (N, 2) corners of a rect, circle or polygon. An edge band has none.

        >>> Zone(name="face", rect=(10, 20, 30, 40)).ring().tolist()
        [[10.0, 20.0], [40.0, 20.0], [40.0, 60.0], [10.0, 60.0]]
        """
        if self.rect:
            return np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * self.rect[2:] + self.rect[:2]
        if self.circle:
            turns = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
            return np.column_stack([np.cos(turns), np.sin(turns)]) * self.circle[2] + self.circle[:2]
        return np.array(self.polygon, float)


def frame_outline(image: Image) -> Array:
    """Return the (N, 2) outline of the part on the frame's background. Raises FlawlineError if there is none."""
    small = shrunk(displayable(image), _OUTLINE_SIDE)
    if (silhouette := find_silhouette(small)) is None:
        raise FlawlineError(
            "the part's edge", "cannot be found", "An edge band needs the whole part on a plain background"
        )
    rings = cv2.findContours(outer_shape(silhouette).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return (rings[0].reshape(-1, 2) + 0.5) * np.divide(image.shape[1::-1], small.shape[1::-1])


class Shape(NamedTuple):
    """What lies inside a ring of (N, 2) points in the frame, or within `band` pixels of that ring."""

    ring: Array
    band: float | None = None

    def draw(self, canvas: Array, origin: Array, step: float) -> Array:
        """Set the shape to 1 on a canvas that starts at `origin` in the frame and has a point every `step` pixels."""
        on_canvas = np.clip((self.ring - origin) / step - 0.5, -_MAX_COORDINATE, _MAX_COORDINATE)
        points = np.round(on_canvas * 2**_SUBPIXEL_BITS).astype(np.int32)
        if self.band is None:
            return cv2.fillPoly(canvas, [points], 1, cv2.LINE_8, _SUBPIXEL_BITS)
        thickness = min(max(1, round(2 * self.band / step)), _MAX_THICKNESS)
        return cv2.polylines(canvas, [points], True, 1, thickness, cv2.LINE_8, _SUBPIXEL_BITS)

    def share_of(self, box: Array) -> float:
        """Return the share of a box that lies in the shape."""
        step = max(1.0, (box[2:] - box[:2]).max() / _MAX_BOX_POINTS)
        canvas = np.zeros(np.maximum(np.round((box[2:] - box[:2]) / step), 1).astype(int)[::-1], np.uint8)
        return float(self.draw(canvas, box[:2], step).mean())


class ZoneLayout:
    """Where a recipe's zones lie in one image.

    `to_scene` maps the taught image to each part; it is None if all zones are fixed in the frame. An edge band then
    lies along the outline that is found in `image`, and FlawlineError is raised if there is none.
    """

    def __init__(
        self, zones: Sequence[Zone], image: Image, parts: Sequence[Part], to_scene: Sequence[Array] | None
    ) -> None:
        self.zones = zones
        self.parts = parts
        self._to_scene = to_scene
        needs_outline = to_scene is None and any(zone.edge_band_px for zone in zones)
        self._frame_outline = frame_outline(image) if needs_outline else None

    def follows_part(self, zone: Zone) -> bool:
        """Say whether a zone moves and turns with each located part."""
        return self._to_scene is not None and (zone.edge_band_px is not None or not zone.fixed)

    def outline(self, part: int) -> Array | None:
        """Return a located part's outline, or for `NO_PART` the one that was found in the frame for an edge band."""
        return self._frame_outline if part == NO_PART else self.parts[part].outline

    def placed(self, part: int) -> list[tuple[Zone, Shape]]:
        """Return the zones that apply on a part, or on `NO_PART`, each with its shape in the frame."""
        variant = None if part == NO_PART else self.parts[part].variant
        zones = [zone for zone in self.zones if not self.follows_part(zone) or zone.variant == variant]
        return [(zone, self._shape(zone, part)) for zone in zones]

    def _shape(self, zone: Zone, part: int) -> Shape:
        if zone.edge_band_px:
            outline = self._frame_outline if self._to_scene is None else self.outline(part)
            assert outline is not None, "a recipe with an edge band knows every outline"
            return Shape(outline, zone.edge_band_px)
        if self._to_scene is None or zone.fixed:
            return Shape(zone.ring())
        return Shape(cv2.transform(zone.ring()[None] - 0.5, self._to_scene[part])[0] + 0.5)

    def applied_to(self, defects: Defects) -> Defects:
        """Return the defects with their shares in each zone, less those that lie wholly where nothing counts."""
        if not self.zones:
            return defects
        shares: list[dict[str, float]] = [{} for _ in range(len(defects))]
        kept = np.ones(len(defects), bool)
        for index, (box, part) in enumerate(zip(defects.boxes, defects.parts.tolist(), strict=True)):
            touches_watched = []
            for zone, shape in self.placed(part):
                share = shape.share_of(box)
                shares[index][zone.name] = max(share, shares[index].get(zone.name, 0.0))
                kept[index] &= not (zone.ignore == "inside" and share >= WHOLLY)
                if zone.ignore == "outside":
                    touches_watched.append(share > 0)
            kept[index] &= any(touches_watched) or not touches_watched
        return defects.replace(zones=shares)[kept]
