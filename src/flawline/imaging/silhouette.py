"""Finding a part on a plain background."""

import cv2
import numpy as np

from flawline.core.types import Array, Image

_BLURS_PX = 0.8, 3.0
"""A slight blur keeps thin features. The strong one is tried next, and makes a textured belt plain."""
_PLANE_FITS = 3
_PLANE_PERCENTILE = 70
"""Each fit of the background uses so many percent of the rim, so that what crosses the rim does not tilt it."""
_MIN_CONTRAST_GREYS = 10.0
"""What differs less from the background is a stain or uneven light."""
_SPREAD_PERCENTILE = 80
_MIN_CONTRAST_SPREADS = 3
"""A part differs from the background so many times more than that percentile of the rim does."""
_MAX_COVERED_RIM_SHARE = 0.12
"""If more of the rim stands out, there is no plain background."""
_PART_LEVEL_SHARE = 0.7
"""The outline is drawn at this share of Otsu's threshold, so that a part's fainter areas stay in it."""
_MIN_AREA_PX = 16
"""If nothing is larger, only dust is in view."""
_MIN_AREA_SHARE = 0.03
"""What is smaller than this share of the largest piece is a speck."""
_SHARP_LEVEL_SHARE = 0.5
_SHARP_STEP_SHARE = 0.4
_STEEP_PERCENTILE = 90
"""An outline is sharp where its step is over those shares of Otsu's threshold, or of this percentile of its steps."""
_INNER_STEP_SHARE = 0.5
"""A step of this share of Otsu's level within five pixels is an edge of the part. A shadow fades more slowly."""
_STROKE_REACH = 3
"""Pixels. Gaps of up to twice this width are strokes of print, and no holes."""
_SHADOWLESS_SHARE = 0.85
"""An outline with more than this share of it sharp has no shadow worth cutting off."""


def rim_pixels(image: Array) -> Array:
    """Return the pixels of the first and last row and column, as (N,) or (N, channels). Corners come twice."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _background(image: Image) -> Array:
    """Return the plane that fits most of the image's rim, so that uneven light is no part."""
    height, width = image.shape[:2]
    x, y = np.meshgrid(np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32))
    places = np.dstack([x, y, np.ones_like(x)])
    basis, values = rim_pixels(places), rim_pixels(image)
    errors = np.abs(values - np.median(values, axis=0)).max(1)
    for _ in range(_PLANE_FITS):
        inliers = errors <= np.percentile(errors, _PLANE_PERCENTILE)
        plane = np.linalg.lstsq(basis[inliers], values[inliers])[0]
        errors = np.abs(values - basis @ plane).max(1)
    return places @ plane


def find_silhouette(image: Image) -> Array | None:
    """Return the boolean pixels of what lies on the background, or None if the image's rim shows no plain one.

    Specks are left out, and so is what reaches in from the rim, unless it is the largest thing in view.
    """
    for blur in _BLURS_PX:
        smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), blur).reshape(*image.shape[:2], -1)
        difference = cv2.convertScaleAbs(np.abs(smooth - _background(smooth)).max(2))
        otsu_level, _ = cv2.threshold(difference, 0, 1, cv2.THRESH_OTSU)
        rim = rim_pixels(difference)
        noise_limit = _MIN_CONTRAST_SPREADS * float(np.percentile(rim, _SPREAD_PERCENTILE))
        if otsu_level >= max(_MIN_CONTRAST_GREYS, noise_limit) and (rim > otsu_level).mean() < _MAX_COVERED_RIM_SHARE:
            silhouette = _without_specks(difference > max(_PART_LEVEL_SHARE * otsu_level, noise_limit))
            return None if silhouette is None else _without_shadows(silhouette, smooth, otsu_level)
    return None


def _without_specks(foreground: Array) -> Array | None:
    """Return the largest piece and those of some size that stay off the rim, or None if all are specks."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(foreground.astype(np.uint8))
    areas = np.concatenate([[0], stats[1:, cv2.CC_STAT_AREA]])
    if areas.max() < _MIN_AREA_PX:
        return None
    kept = areas >= _MIN_AREA_SHARE * areas.max()
    kept[np.unique(rim_pixels(labels))] = False
    kept[areas.argmax()] = True
    return kept[labels]


def _without_shadows(silhouette: Array, smooth: Array, otsu_level: float) -> Array:
    """A shadow fades out, and a part ends sharply: keep what lies within the hull of the sharp stretches of outline."""
    contours, _ = cv2.findContours(silhouette.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = np.concatenate(contours)[:, 0]
    gradient = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)).reshape(smooth.shape).max(2)
    steps = gradient[outline[:, 1], outline[:, 0]]
    min_step = min(_SHARP_LEVEL_SHARE * otsu_level, _SHARP_STEP_SHARE * np.percentile(steps, _STEEP_PERCENTILE))
    sharp = outline[steps > min_step]
    if len(sharp) > _SHADOWLESS_SHARE * len(outline) or len(sharp) < 3:
        return silhouette
    # Where the shadow lies against the part, the part's own side is a sharp edge inside the silhouette.
    inner = np.argwhere(silhouette & (gradient > _INNER_STEP_SHARE * otsu_level))[:, ::-1]
    corners = cv2.convexHull(np.vstack([sharp, inner]).astype(np.int32))
    hull = cv2.fillConvexPoly(np.zeros(silhouette.shape, np.uint8), corners, 1)
    # Lettering on such a part can be as light as the background, but is lit as the part is.
    return grown(grown(silhouette, _STROKE_REACH), -_STROKE_REACH) & grown(hull, 1)


def outer_shape(silhouette: Array) -> Array:
    """Return a silhouette with its holes filled; of one in pieces, such as a line of print, the hull of all."""
    outlines = cv2.findContours(silhouette.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    outline = outlines[0] if len(outlines) == 1 else cv2.convexHull(np.concatenate(outlines))
    return cv2.fillPoly(np.zeros(silhouette.shape, np.uint8), [outline], 1) > 0


def grown(pixels: Array, reach: int) -> Array:
    """Return boolean pixels dilated by a disc of `reach` pixels' radius, or eroded if it is negative."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(reach) + 1,) * 2)
    return (cv2.dilate if reach >= 0 else cv2.erode)(pixels.astype(np.uint8), disc) > 0
