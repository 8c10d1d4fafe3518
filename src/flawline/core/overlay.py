"""Drawing a result on its image."""

import math
from typing import TYPE_CHECKING

import cv2
import numpy as np

from flawline.core.types import Image

if TYPE_CHECKING:
    from flawline.core.inspection import Inspection

COLOURS = {"ok": (26, 152, 80), "ng": (222, 45, 38), "error": (230, 140, 0)}
_TOLERATED = 40, 110, 200
_MOST_TAGS = 30
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_overlay(image: Image, result: Inspection) -> Image:
    """Return an RGB copy of the 8-bit `image` with the verdict, each defect and each part's pose."""
    canvas = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.ndim == 2 else image.copy()
    if result.heat is not None:
        heat = cv2.resize(result.heat, canvas.shape[1::-1], interpolation=cv2.INTER_LINEAR)
        share = np.clip(heat / np.float32(255) * 1.5 - 0.5, 0, 0.5).astype(np.float32)
        colours = cv2.cvtColor(cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
        canvas = cv2.blendLinear(canvas, colours, 1 - share, share)
    unit = max(1.0, max(image.shape[:2]) / 800)
    line = round(unit)
    for part in result.parts:
        turn, reach = math.radians(part.angle), 24 * unit
        tip = round(part.x + reach * math.cos(turn)), round(part.y - reach * math.sin(turn))
        cv2.arrowedLine(canvas, (round(part.x), round(part.y)), tip, COLOURS[part.verdict], 2 * line, cv2.LINE_AA)
    for defects, colour in ((result.tolerated, _TOLERATED), (result.defects, COLOURS["ng"])):
        for rank, defect in reversed(list(enumerate(defects))):
            # The frame stands off the box, so that it hides no pixel of a small defect.
            x0, y0, x1, y1 = np.round(np.add(defect.box, np.array([-3, -3, 2, 2]) * unit)).astype(int).tolist()
            cv2.rectangle(canvas, (x0, y0), (x1, y1), colour, line)
            length = "" if defect.length_mm is None else f" {defect.length_mm:.2f} mm"
            if rank < _MOST_TAGS:
                _tag(canvas, f"{defect.label} {defect.score:.2f}{length}", x0, y0, 0.4 * unit, colour)
    _tag(canvas, result.verdict.upper(), 0, 0, 0.7 * unit, COLOURS[result.verdict])
    return canvas


def _tag(canvas: Image, text: str, x: int, bottom: int, size: float, colour: tuple[int, int, int]) -> None:
    """Write `text` on a coloured ground that ends at `bottom`, moved as need be to stay inside the canvas."""
    (width, height), descent = cv2.getTextSize(text, _FONT, size, 1)
    x, bottom = max(0, min(x, canvas.shape[1] - width - 4)), max(bottom, height + descent + 2)
    cv2.rectangle(canvas, (x, bottom - height - descent - 2), (x + width + 4, bottom), colour, cv2.FILLED)
    cv2.putText(canvas, text, (x + 2, bottom - descent), _FONT, size, (255, 255, 255), 1, cv2.LINE_AA)
