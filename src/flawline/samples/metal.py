"""Rendered brushed metal brackets on a textured belt, under a lamp that does not turn with them."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.boxes import turned
from flawline.core.inspection import Pose
from flawline.core.types import Array, Image
from flawline.samples.drawing import circle, fill, photograph, smooth_noise, stroke, wandering_line

SIZE = 640, 480
FLAWS = ("scratch", "dent", "burr")
OUTLINE = np.array(
    [(-130, -80), (90, -80), (130, -40), (130, 80), (-20, 80), (-20, 45), (-70, 45), (-70, 80), (-130, 80)], float
)
"""The bracket's corners in pixels, about its centre."""
HOLES = ((-95.0, -45.0, 14.0), (85.0, 40.0, 20.0), (20.0, -45.0, 9.0))
"""x, y and radius."""
_MARK_PLACES = ((-85, 5), (-35, -30), (-20, 5), (25, 15), (30, 45), (80, -25))
"""Places on the face with room for a mark."""


class Rendered(NamedTuple):
    """A rendered bracket and its truth."""

    image: Image
    pose: Pose
    flaw: Array | None
    """The box of the defect."""


def _grain(random: Generator, turn: float) -> Array:
    """Return streaks of unit spread that run along a direction."""
    streaks = cv2.blur(random.standard_normal((400, 440), np.float32), (41, 1))
    matrix = cv2.getRotationMatrix2D((220, 200), -np.degrees(turn), 1) + np.array([(0, 0, 100), (0, 0, 40)])
    return cv2.warpAffine(streaks / streaks.std(), matrix, SIZE, borderMode=cv2.BORDER_REFLECT)


def _burr(random: Generator) -> Array:
    """Return the corners of a burr somewhere on the upright bracket's outline."""
    side = random.integers(len(OUTLINE))
    edge = OUTLINE[side] - OUTLINE[side - 1]
    foot = OUTLINE[side - 1] + random.uniform(0.3, 0.7) * edge
    along = edge / np.linalg.norm(edge)
    outwards = along[1], -along[0]
    return foot + np.array([(-5, -1), (-2, 4), (2, 4), (5, -1)]) @ [along, outwards]


def _on_belt(random: Generator, face: Array, cover: Array, turn: float) -> Image:
    """Return a photograph of a part with these greys and this coverage, turned by radians."""
    soft = cv2.GaussianBlur(cover, (0, 0), 1.2)
    # The lamp stands to the left: edges that face it shine, and the part throws a shadow to the right.
    shine = 90 * np.gradient(soft, axis=1) + 8 * np.cos(2 * turn)
    lit_face = (face + shine).astype(face.dtype)
    belt = 65 + 7 * smooth_noise(random, SIZE, 2.5) + 4 * smooth_noise(random, SIZE, 30)
    belt *= 1 - 0.3 * np.roll(soft, (2, 3), (0, 1))
    light = random.uniform(0.9, 1.1) * np.linspace(1.1, 0.9, SIZE[0], dtype=np.float32)
    return photograph(random, (lit_face * cover + belt * (1 - cover)) * light, noise=2.0)


def render_bracket(random: Generator, flaw: str | None = None, contrast: float = 30.0) -> Rendered:
    """Return a bracket of grey 170 with grain of spread 6, at a random pose on a belt of grey 65.

    `flaw` is one of `FLAWS`, or None for a good bracket.
    A scratch is 2 px wide and 30 to 60 long, and a dent 10 to 14 across; both differ by `contrast` grey levels
    before the lens blurs them. A burr stands 4 px out from the outline.
    """
    turn = random.uniform(-np.pi, np.pi)
    place = np.array(SIZE) / 2 + random.uniform(-1, 1, 2) * (110, 60)

    def placed(points: Array) -> Array:
        return turned(points, turn) + place

    cover = fill(SIZE, placed(OUTLINE), *(placed(circle(*hole)) for hole in HOLES))
    face = 170 + 6 * _grain(random, turn + random.normal(0, 0.05))
    spot = np.array(_MARK_PLACES[random.integers(len(_MARK_PLACES))], float)
    shape = None
    if flaw == "scratch":
        shape = placed(wandering_line(random, spot, random.uniform(30, 60), 0.1))
        face += random.choice([-1, 1]) * contrast * stroke(SIZE, shape, 2)
    elif flaw == "dent":
        shape = placed(circle(spot[0], spot[1], random.uniform(5, 7)))
        hollow = cv2.GaussianBlur(fill(SIZE, shape), (0, 0), 1.5)
        slope = np.gradient(hollow, axis=1)
        face += contrast * (0.5 * slope / np.abs(slope).max() - 0.7 * hollow)
    elif flaw == "burr":
        shape = placed(_burr(random))
        cover = np.maximum(cover, fill(SIZE, shape))
    image = _on_belt(random, face, cover, turn)
    box = None if shape is None else np.array([*shape.min(0) - 1, *shape.max(0) + 2])
    return Rendered(image, Pose(place[0], place[1], -np.degrees(turn), 1.0), box)
