"""Rendered stand-ins for the centroid-distance paper's three objects: characters, digits and a ratchet."""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from flawline.core.types import Array, Image
from flawline.samples.drawing import circle, fill, photograph, stroke

SIZE = 640, 480
CENTRE = 319.5, 239.5
CONTOURS = {"characters": 7, "digits": 3, "ratchet": 2}
"""The number of closed contours of each object."""
LIGHTS = (0.45, 0.58, 0.72, 0.86, 1.0)
"""Levels of the backlight, as shares of the brightest."""


def _arc(x: float, y: float, radius: float, start: float, stop: float) -> Array:
    turn = np.radians(np.linspace(start, stop, 24))
    return np.column_stack([x + radius * np.cos(turn), y + radius * np.sin(turn)])


def _digits() -> list[Array]:
    two = np.vstack([_arc(-90, -28, 27, 190, 395), [(-117, 55), (-60, 55)]])
    five = np.vstack([[(25, -55), (-20, -55)], _arc(-3, 22, 33, 235, 505)])
    seven = np.array([(62, -55), (120, -55), (82, 55)])
    return [two, five, seven]


def _characters() -> list[Array]:
    letter_p = np.vstack([[(-150, 50), (-150, -50)], _arc(-128, -22, 28, 270, 450), [(-150, 6)]])
    letter_a = np.array([(-92, 50), (-58, -50), (-24, 50), (-33, 24), (-83, 24)])
    letter_l = np.array([(5, -50), (5, 50), (45, 50)])
    letter_t = np.array([(50, -50), (104, -50), (77, -50), (77, 50)])
    letter_e = np.array([(165, -50), (128, -50), (128, 0), (155, 0), (128, 0), (128, 50), (165, 50)])
    return [letter_p, letter_a, letter_l, letter_t, letter_e]


@cache
def upright(name: str) -> Array:
    """Return the coverage of an object named in `CONTOURS`, in the middle of the frame. The array is shared."""
    if name == "ratchet":
        teeth = circle(0, 0, np.tile([105.0, 128, 124, 119, 114, 109], 12), 72)
        bore = np.vstack([_arc(0, 0, 40, 17, 343), [(54, -11), (54, 11)]])
        return fill(SIZE, teeth + CENTRE, bore + CENTRE)
    lines = _digits() if name == "digits" else _characters()
    return np.max([stroke(SIZE, line + CENTRE, width=13) for line in lines], axis=0)


def placed(cover: Array, angle: float, shift: tuple[float, float] = (0, 0)) -> Array:
    """Return a coverage turned counter-clockwise by degrees about the frame's centre, and then shifted."""
    matrix = cv2.getRotationMatrix2D(CENTRE, angle, 1)
    matrix[:, 2] += shift
    return cv2.warpAffine(cover, matrix, SIZE)


def backlit(random: Generator, cover: Array, light: float = 1.0, noise: float = 1.0) -> Image:
    """Return a dark object on a bright ground that fades a little towards the corners."""
    y, x = np.ogrid[-1 : 1 : SIZE[1] * 1j, -1 : 1 : SIZE[0] * 1j]
    return photograph(random, light * (215 - 175 * cover) * (1 - 0.05 * (x * x + y * y)), noise)
