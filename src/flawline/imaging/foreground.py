"""Finding an unknown part in a frame: by its edges on a plain background, or by its round outline in a fixture."""

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import to_grey
from flawline.imaging.planes import shrunk
from flawline.imaging.silhouette import grown, rim_pixels

_SIDE = 256
"""Pixels along the longer side of the picture in which edges are sought."""
_PLAIN_BACKGROUND = 0.2
"""The rim of a plain background has slopes under this share of the strongest edges'."""
_EVEN_RIM = 0.6
"""Its greys span less than this share of the frame's; where they span more, a fixture reaches in."""
_EDGE_OVER_BACKGROUND, _EDGE_SHARE = 3.0, 0.1
"""An edge is this many times steeper than the background's grain, and this share of the strongest. Shadows are not."""
_MOST_ON_RIM = 0.03
"""The share of the frame's rim that a part may touch."""
_MOST_OF_FRAME = 0.75
"""What covers more of the frame than this has no background to speak of."""
_GAP = 4
"""Pixels: edges twice as far apart belong to one object."""
_CIRCLE_SIDE = 128
_ROUND = 0.8
"""The least mean agreement, from -1 to 1, between a circle's normals and the image's gradients on it."""


def edge_strength(working: Image) -> Array:
    """Return the slope of the steepest channel in a small copy of a working image, in grey levels a pixel."""
    small = cv2.GaussianBlur(shrunk(working, _SIDE).astype(np.float32), (0, 0), 1)
    slopes = np.hypot(cv2.Sobel(small, -1, 1, 0), cv2.Sobel(small, -1, 0, 1)) / 8
    return slopes.reshape(*slopes.shape[:2], -1).max(2)


def edge_threshold(strength: Array) -> float | None:
    """Return the `edge_strength` that parts a plain background from what lies on it; None if it is not plain."""
    grain, strongest = float(np.percentile(rim_pixels(strength), 90)), float(np.percentile(strength, 99.5))
    if grain >= _PLAIN_BACKGROUND * strongest:
        return None
    return max(_EDGE_OVER_BACKGROUND * grain, _EDGE_SHARE * strongest)


def _has_even_rim(grey: Image) -> bool:
    return bool(np.ptp(np.percentile(rim_pixels(grey), (5, 95))) < _EVEN_RIM * np.ptp(np.percentile(grey, (0.1, 99.9))))


def objects_above(strength: Array, threshold: float) -> list[Array]:
    """Return the (N, 1, 2) outlines of what an `edge_strength` map shows, largest first."""
    edges = np.pad(strength > threshold, _GAP + 1)
    closed = grown(grown(edges, _GAP), -_GAP).astype(np.uint8)
    outlines = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(-_GAP - 1,) * 2)[0]
    return sorted(outlines, key=cv2.contourArea, reverse=True)


def objects_on_background(working: Image) -> list[Array]:
    """Return the boolean pixels of each larger object on a plain background, largest first; none if it is not plain."""
    strength = edge_strength(working)
    threshold = edge_threshold(strength)
    if threshold is None or not _has_even_rim(to_grey(shrunk(working, _SIDE))):
        return []
    outlines = objects_above(strength, threshold)
    larger = [outline for outline in outlines if cv2.contourArea(outline) > 0.03 * cv2.contourArea(outlines[0])]
    masks = [cv2.fillPoly(np.zeros(strength.shape, np.uint8), [outline], 255) for outline in larger]
    if not masks or rim_pixels(np.any(masks, 0)).mean() > _MOST_ON_RIM or np.any(masks, 0).mean() > _MOST_OF_FRAME:
        return []
    return [cv2.resize(mask, working.shape[1::-1]) > 127 for mask in masks]


def largest_disc(working: Image) -> Array | None:
    """Return the boolean pixels inside the largest circle that the image shows all round, whatever lies behind it."""
    grey = cv2.GaussianBlur(to_grey(shrunk(working, _CIRCLE_SIDE)).astype(np.float32), (0, 0), 1)
    down, across = np.gradient(grey)
    slopes = across + 1j * down
    # Doubling the angle makes an edge count whether the part is lighter or darker than what lies behind it there.
    directions = slopes**2 / (np.abs(slopes) ** 2 + (0.1 * np.percentile(np.abs(slopes), 90)) ** 2 + 1e-3)
    for radius in range(min(grey.shape) // 2, min(grey.shape) // 6, -1):
        y, x = np.mgrid[-radius - 1 : radius + 2, -radius - 1 : radius + 2]
        ring = np.maximum(1 - np.abs(np.hypot(x, y) - radius), 0)
        normals = ring / ring.sum() * np.exp(2j * np.arctan2(y, x))
        agreement = sum(
            cv2.filter2D(np.float32(part(directions)), -1, np.float32(part(normals)), borderType=cv2.BORDER_CONSTANT)
            for part in (np.real, np.imag)
        )
        _, best, _, centre = cv2.minMaxLoc(agreement)
        if best >= _ROUND:
            stretch = working.shape[1] / grey.shape[1]
            return _fitted_disc(to_grey(working), (np.array(centre) + 0.5) * stretch - 0.5, radius * stretch)
    return None


def _fitted_disc(grey: Image, centre: Array, radius: float) -> Array:
    """Return the boolean pixels inside the circle through the steepest slopes near a rough one."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), max(1, radius / 150))
    turns, radii = np.linspace(0, 2 * np.pi, 180, endpoint=False), radius * np.linspace(0.94, 1.04, 60)
    normals = np.column_stack([np.cos(turns), np.sin(turns)])
    rays = cv2.remap(smooth, np.float32(centre + normals[:, None] * radii[:, None]), None, cv2.INTER_LINEAR)
    reaches = radii[np.abs(np.gradient(rays, axis=1)).argmax(1)]
    # A small shift of the centre adds a sine to the reach.
    basis, fitting = np.column_stack([normals, np.ones(len(turns))]), np.ones(len(turns), bool)
    for _ in range(4):
        terms = np.linalg.lstsq(basis[fitting], reaches[fitting])[0]
        errors = np.abs(basis @ terms - reaches)
        fitting = errors <= np.percentile(errors, 70)
    y, x = np.indices(grey.shape)
    return np.hypot(x - centre[0] - terms[0], y - centre[1] - terms[1]) <= terms[2]
