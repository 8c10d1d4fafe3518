"""Finding a part on a plain background."""

import cv2
import numpy as np

from flawline.core.types import Array, Image

_LEAST_CONTRAST = 10.0


def rim_pixels(image: Array) -> Array:
    """Return the pixels of the first and last row and column, as (N,) or (N, channels). Corners come twice."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _background(image: Image) -> Array:
    """Return the plane that fits most of the image's rim, so that uneven light is no part."""
    height, width = image.shape[:2]
    places = np.dstack(
        [
            *np.meshgrid(np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)),
            np.ones((height, width), np.float32),
        ]
    )
    basis, values = rim_pixels(places), rim_pixels(image)
    errors = np.abs(values - np.median(values, axis=0)).max(1)
    for _ in range(3):
        usual = errors <= np.percentile(errors, 70)
        plane = np.linalg.lstsq(basis[usual], values[usual])[0]
        errors = np.abs(values - basis @ plane).max(1)
    return places @ plane


def find_silhouette(image: Image) -> Array | None:
    """Return the boolean pixels of what lies on the background, or None if the image's rim shows no plain one.

    Specks are left out, and so is what reaches in from the rim, unless it is the largest thing in view.
    """
    for blur in (0.8, 3.0):
        smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), blur).reshape(*image.shape[:2], -1)
        apart = cv2.convertScaleAbs(np.abs(smooth - _background(smooth)).max(2))
        split, _ = cv2.threshold(apart, 0, 1, cv2.THRESH_OTSU)
        spread = float(np.percentile(rim_pixels(apart), 80))
        if split >= max(_LEAST_CONTRAST, 3 * spread) and (rim_pixels(apart) > split).mean() < 0.12:
            _, numbers, stats, _ = cv2.connectedComponentsWithStats(
                (apart > max(0.7 * split, 3 * spread)).astype(np.uint8)
            )
            areas = np.concatenate([[0], stats[1:, cv2.CC_STAT_AREA]])
            if areas.max() < 16:
                return None
            kept = areas >= 0.03 * areas.max()
            kept[np.unique(rim_pixels(numbers))] = False
            kept[areas.argmax()] = True
            return _without_shadows(kept[numbers], smooth, split)
    return None


def _without_shadows(silhouette: Array, smooth: Array, split: float) -> Array:
    """A shadow fades out, and a part ends sharply: keep what lies within the hull of the sharp stretches of outline."""
    outline = np.concatenate(
        cv2.findContours(silhouette.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    )[:, 0]
    steps = (
        cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
        .reshape(smooth.shape)
        .max(2)[tuple(outline.T[::-1])]
    )
    sharp = outline[steps > min(0.5 * split, 0.4 * np.percentile(steps, 90))]
    if len(sharp) > 0.85 * len(outline) or len(sharp) < 3:
        return silhouette
    return silhouette & grown(cv2.fillConvexPoly(np.zeros(silhouette.shape, np.uint8), cv2.convexHull(sharp), 1), 1)


def outer_shape(silhouette: Array) -> Array:
    """Return a silhouette with its holes filled; of one in pieces, such as a line of print, the hull of all."""
    outlines = cv2.findContours(silhouette.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outline = outlines[0] if len(outlines) == 1 else cv2.convexHull(np.concatenate(outlines))
    return cv2.fillPoly(np.zeros(silhouette.shape, np.uint8), [outline], 1) > 0


def grown(pixels: Array, reach: int) -> Array:
    """Return boolean pixels grown by `reach`, or shrunk if it is negative."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(reach) + 1,) * 2)
    return (cv2.dilate if reach >= 0 else cv2.erode)(pixels.astype(np.uint8), disc) > 0
