"""Closed contours as in the centroid-distance paper, sections 2.1 and 2.2: BM3D, CLAHE, fuzzy C-means and Canny."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.bm3d import bm3d
from flawline.imaging.light import noise_level

MIN_CONTOUR_POINTS = 24
"""Shorter contours are dropped, as the paper drops small ones."""
_SLIGHT_NOISE_SHARE = 0.02
_SLIGHT_NOISE_GREYS = 0.5
"""Noise under that share of the contrast plus so many grey levels moves no edge, and is not worth BM3D's time."""
_CLAHE_CLIP_LIMIT = 1.0
_CLAHE_TILES = 4, 4
"""Equalisation is mild and its tiles are large, so that it evens the light without raising a plain ground's noise."""
_OUTLIER_SHARE = 0.001
"""The first cluster centres leave out this share of the histogram at each end."""
_MAX_ITERATIONS = 100
_CONVERGED_GREYS = 0.01
"""Fuzzy C-means stops when no centre moves by this many grey levels."""
_CANNY_THRESHOLDS = 60, 180
"""The low and the high Sobel gradient. The image is black and white by then, so every true edge is far above both."""


class Stages(NamedTuple):
    """The uint8 image after each stage, and the (N, 2) x, y points of each closed contour."""

    denoised: Image
    equalised: Image
    segmented: Image
    edges: Image
    contours: list[Array]


def denoise(grey: Image) -> Image:
    """Return a uint8 image after as much BM3D as its noise needs: none if that is slight beside its contrast."""
    sigma = noise_level(grey)
    darkest, brightest = cv2.minMaxLoc(cv2.pyrDown(cv2.pyrDown(grey)))[:2]
    if sigma < _SLIGHT_NOISE_SHARE * (brightest - darkest) + _SLIGHT_NOISE_GREYS:
        return grey
    return cv2.convertScaleAbs(np.maximum(bm3d(grey, sigma, quick=True), 0))


def equalise(grey: Image) -> Image:
    """Return a uint8 image after contrast-limited adaptive histogram equalisation."""
    return cv2.createCLAHE(clipLimit=_CLAHE_CLIP_LIMIT, tileGridSize=_CLAHE_TILES).apply(grey)


def fuzzy_memberships(histogram: Array, clusters: int = 2, fuzziness: float = 2.0) -> tuple[Array, Array]:
    """Return the rising centres, and the (clusters, greys) memberships, by fuzzy C-means (equations 1 to 3).

    The distance is Mahalanobis's, with a variance for each cluster: one for all would change no membership.
    Clustering the histogram gives the same result as clustering the pixels.
    """
    greys = np.arange(len(histogram), dtype=float)
    counts = histogram.astype(float)
    low, high = np.searchsorted(counts.cumsum(), np.array([_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]) * counts.sum())
    centres = np.linspace(low, high, clusters)
    variances = np.ones(clusters)
    for _ in range(_MAX_ITERATIONS):
        closeness = (np.square(greys - centres[:, None]) / variances[:, None] + 1e-9) ** (-1 / (fuzziness - 1))
        memberships = closeness / closeness.sum(0)
        weights = memberships**fuzziness * counts + 1e-12
        earlier = centres
        centres = weights @ greys / weights.sum(1)
        variances = (weights * np.square(greys - centres[:, None])).sum(1) / weights.sum(1)
        # Left free, a flat background's variance would shrink until every blurred edge pixel belonged to the part.
        variances = np.maximum(variances, max(variances.max() / 2, 1e-3))
        if np.abs(centres - earlier).max() < _CONVERGED_GREYS:
            break
    return centres, memberships


def segment(grey: Image) -> Image:
    """Return 255 where a uint8 image belongs more to the brighter of two fuzzy clusters, and 0 elsewhere."""
    # With plain counts, both clusters would settle on a noisy background that fills nearly all of the image.
    centres, memberships = fuzzy_memberships(np.sqrt(cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel()))
    greys = np.arange(256)
    brighter = (greys > centres[0]) & ((greys > centres[1]) | (memberships[1] > memberships[0]))
    return cv2.LUT(grey, brighter.astype(np.uint8) * 255)


def canny_edges(segmented: Image) -> Image:
    """Return 255 on the edges of a black and white uint8 image, and 0 elsewhere."""
    return cv2.Canny(cv2.GaussianBlur(segmented, (3, 3), 0), *_CANNY_THRESHOLDS, L2gradient=True)


def closed_contours(edges: Image) -> list[Array]:
    """Return the (N, 2) x, y points of each edge that encloses something. Gaps of a pixel are bridged."""
    bridged = cv2.morphologyEx(edges, cv2.MORPH_CLOSE, np.ones((2, 2), np.uint8), anchor=(0, 0), borderValue=0)
    rings, hierarchy = cv2.findContours(edges | np.roll(bridged, (1, 1), (0, 1)), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    # An open edge has only an outer border. A closed one has an inner border too, and that is its contour.
    inner = [ring[:, 0].astype(float) for index, ring in enumerate(rings) if hierarchy[0, index, 3] >= 0]
    return [ring for ring in inner if len(ring) >= MIN_CONTOUR_POINTS]


def extract_contours(grey: Image) -> Stages:
    """Run all stages on a uint8 image."""
    denoised = denoise(grey)
    equalised = equalise(denoised)
    segmented = segment(equalised)
    edges = canny_edges(segmented)
    return Stages(denoised, equalised, segmented, edges, closed_contours(edges))
