"""Drawing a result on its image."""

import math
from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from flawline.core.defects import Defects
from flawline.core.types import Array, Image

type Colour = tuple[int, int, int]

COLOURS = {"ok": (26, 152, 80), "ng": (222, 45, 38), "error": (230, 140, 0)}
"""The RGB colour of each verdict."""
_TOLERATED_COLOUR = 40, 110, 200
_MAX_TAGS = 30
"""Only so many of the strongest defects are named, or the names would hide the image."""
_NOMINAL_SIDE_PX = 800
"""Lines and letters grow with an image whose longer side is over this, so that they can be read when it is shrunk."""
_ARROW_PX = 24
_DEFECT_FONT_SCALE = 0.4
_VERDICT_FONT_SCALE = 0.7
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class DrawablePart(Protocol):
    """What is drawn of a `Part`."""

    @property
    def x(self) -> float: ...
    @property
    def y(self) -> float: ...
    @property
    def angle(self) -> float: ...
    @property
    def verdict(self) -> str: ...


class DrawableResult(Protocol):
    """What is drawn of an `Inspection`."""

    @property
    def verdict(self) -> str: ...
    @property
    def defects(self) -> Defects: ...
    @property
    def tolerated(self) -> Defects: ...
    @property
    def parts(self) -> Sequence[DrawablePart]: ...
    @property
    def heat(self) -> Array | None: ...


def draw_overlay(image: Image, result: DrawableResult) -> Image:
    """Return an RGB copy of the 8-bit `image` with the verdict, each defect and each part's pose."""
    canvas = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image.copy()
    if result.heat is not None:
        canvas = _with_heat_map(canvas, result.heat)
    zoom = max(1.0, max(image.shape[:2]) / _NOMINAL_SIDE_PX)
    for part in result.parts:
        _draw_pose(canvas, part, zoom)
    _draw_defects(canvas, result.tolerated, _TOLERATED_COLOUR, zoom)
    _draw_defects(canvas, result.defects, COLOURS["ng"], zoom)
    _draw_tag(canvas, result.verdict.upper(), 0, 0, _VERDICT_FONT_SCALE * zoom, COLOURS[result.verdict])
    return canvas


def _with_heat_map(canvas: Image, heat: Array) -> Image:
    """Tint the canvas: not at all up to a score of a third, and by half from two thirds on."""
    heat = cv2.resize(heat, canvas.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    opacity = np.clip(heat / np.float32(255) * 1.5 - 0.5, 0, 0.5).astype(np.float32)
    colours = cv2.cvtColor(cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cv2.blendLinear(canvas, colours, 1 - opacity, opacity)


def _draw_pose(canvas: Image, part: DrawablePart, zoom: float) -> None:
    angle = math.radians(part.angle)
    length = _ARROW_PX * zoom
    tip = round(part.x + length * math.cos(angle)), round(part.y - length * math.sin(angle))
    cv2.arrowedLine(canvas, (round(part.x), round(part.y)), tip, COLOURS[part.verdict], 2 * round(zoom), cv2.LINE_AA)


def _draw_defects(canvas: Image, defects: Defects, colour: Colour, zoom: float) -> None:
    """Draw the first, which is the strongest, on top."""
    for rank, defect in reversed(list(enumerate(defects))):
        # The frame stands off the box, so that it hides no pixel of a small defect.
        x0, y0, x1, y1 = np.round(np.add(defect.box, np.array([-3, -3, 2, 2]) * zoom)).astype(int).tolist()
        cv2.rectangle(canvas, (x0, y0), (x1, y1), colour, round(zoom))
        if rank < _MAX_TAGS:
            length = "" if defect.length_mm is None else f" {defect.length_mm:.2f} mm"
            _draw_tag(canvas, f"{defect.label} {defect.score:.2f}{length}", x0, y0, _DEFECT_FONT_SCALE * zoom, colour)


def _draw_tag(canvas: Image, text: str, x: int, bottom: int, font_scale: float, colour: Colour) -> None:
    """Write `text` on a coloured ground that ends at `bottom`, moved as need be to stay inside the canvas."""
    (width, height), descent = cv2.getTextSize(text, _FONT, font_scale, 1)
    x = max(0, min(x, canvas.shape[1] - width - 4))
    bottom = max(bottom, height + descent + 2)
    cv2.rectangle(canvas, (x, bottom - height - descent - 2), (x + width + 4, bottom), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + 2, bottom - descent), _FONT, font_scale, (255, 255, 255), 1, cv2.LINE_AA)
