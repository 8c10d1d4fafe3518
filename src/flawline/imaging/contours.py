"""Closed contours as in the centroid-distance paper, sections 2.1 and 2.2: BM3D, CLAHE, fuzzy C-means and Canny."""

from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.bm3d import bm3d
from flawline.imaging.light import noise_level

LEAST_LENGTH = 24
"""Shorter contours are dropped, as the paper drops small ones."""


class Stages(NamedTuple):
    denoised: Image
    equalised: Image
    segmented: Image
    edges: Image
    contours: list[Array]


def denoise(grey: Image) -> Image:
    """Return a uint8 image after as much BM3D as its noise needs: none if that is slight beside its contrast."""
    sigma = noise_level(grey)
    darkest, brightest = cv2.minMaxLoc(cv2.pyrDown(cv2.pyrDown(grey)))[:2]
    if sigma < 0.02 * (brightest - darkest) + 0.5:
        return grey
    return cv2.convertScaleAbs(np.maximum(bm3d(grey, sigma, quick=True), 0))


def equalise(grey: Image) -> Image:
    """Return a uint8 image after contrast-limited adaptive histogram equalisation."""
    return cv2.createCLAHE(clipLimit=1.0, tileGridSize=(4, 4)).apply(grey)


def fuzzy_memberships(histogram: Array, clusters: int = 2, fuzziness: float = 2.0) -> tuple[Array, Array]:
    """Return the rising centres, and the (clusters, greys) memberships, by fuzzy C-means (equations 1 to 3).

    The distance is Mahalanobis's, with a variance for each cluster: one for all would change no membership.
    Clustering the histogram gives the same result as clustering the pixels.
    """
    greys, counts = np.arange(len(histogram), dtype=float), histogram.astype(float)
    low, high = np.searchsorted(counts.cumsum(), np.array([0.001, 0.999]) * counts.sum())
    centres, variances = np.linspace(low, high, clusters), np.ones(clusters)
    for _ in range(100):
        closeness = (np.square(greys - centres[:, None]) / variances[:, None] + 1e-9) ** (-1 / (fuzziness - 1))
        memberships = closeness / closeness.sum(0)
        weights = memberships**fuzziness * counts + 1e-12
        earlier, centres = centres, weights @ greys / weights.sum(1)
        variances = (weights * np.square(greys - centres[:, None])).sum(1) / weights.sum(1)
        # Left free, a flat background's variance would shrink until every blurred edge pixel belonged to the part.
        variances = np.maximum(variances, max(variances.max() / 2, 1e-3))
        if np.abs(centres - earlier).max() < 0.01:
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
    return cv2.Canny(cv2.GaussianBlur(segmented, (3, 3), 0), 60, 180, L2gradient=True)


def closed_contours(edges: Image) -> list[Array]:
    """Return the (N, 2) x, y points of each edge that encloses something. Gaps of a pixel are bridged."""
    bridged = cv2.morphologyEx(edges, cv2.MORPH_CLOSE, np.ones((2, 2), np.uint8), anchor=(0, 0), borderValue=0)
    rings, family = cv2.findContours(edges | np.roll(bridged, (1, 1), (0, 1)), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    # An open edge has only an outer border. A closed one has an inner border too, and that is its contour.
    inner = [ring[:, 0].astype(float) for index, ring in enumerate(rings) if family[0, index, 3] >= 0]
    return [ring for ring in inner if len(ring) >= LEAST_LENGTH]


def extract_contours(grey: Image) -> Stages:
    """Run all stages on a uint8 image."""
    denoised = denoise(grey)
    equalised = equalise(denoised)
    segmented = segment(equalised)
    edges = canny_edges(segmented)
    return Stages(denoised, equalised, segmented, edges, closed_contours(edges))
