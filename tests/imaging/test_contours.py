import cv2
import numpy as np
import pytest

from flawline.imaging.bm3d import bm3d
from flawline.imaging.contours import (
    canny_edges,
    closed_contours,
    denoise,
    equalise,
    extract_contours,
    fuzzy_memberships,
)
from flawline.samples.silhouettes import CONTOURS, backlit, upright


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (37, 61), (130, 300)])
def test_bm3d_returns_an_image_without_noise_unchanged(shape, quick):
    image = np.random.default_rng(0).uniform(0, 255, shape)
    assert np.abs(bm3d(image, 0, quick=quick) - image).max() < 0.02


def test_bm3d_beats_non_local_means_on_a_repeating_texture():
    y, x = np.mgrid[:128, :128]
    clean = 128 + 30 * np.sin(x / 1.5) * np.sin(y / 2) + 40 * (x > y)
    noisy = np.clip(clean + np.random.default_rng(0).normal(0, 25, clean.shape), 0, 255).astype(np.uint8)
    rival = max(cv2.PSNR(cv2.fastNlMeansDenoising(noisy, h=h).astype(float), clean) for h in (15, 20, 25))
    assert cv2.PSNR(bm3d(noisy, 25).astype(float), clean) > max(rival + 1, 28)


def test_a_clean_image_is_not_denoised():
    image = backlit(np.random.default_rng(0), upright("digits"))
    assert denoise(image) is image


def test_clahe_widens_a_narrow_range_and_keeps_its_order():
    ramp = np.tile(np.arange(100, 116, dtype=np.uint8), (256, 16))
    row = equalise(ramp)[128, 128:144].astype(int)
    assert (np.diff(row) > 0).all() and np.ptp(row) > 25


def test_fuzzy_clusters_find_two_greys_and_the_wider_cluster_reaches_further():
    greys = np.arange(256)
    histogram = 9 * np.exp(-(((greys - 200) / 3) ** 2)) + np.exp(-(((greys - 60) / 15) ** 2))
    centres, memberships = fuzzy_memberships(1000 * histogram)
    assert centres == pytest.approx([60, 200], abs=1)
    assert memberships.sum(0) == pytest.approx(1)
    assert memberships[0, 135] > 0.5 > memberships[0, 150]


def test_only_closed_edges_are_contours():
    edges = canny_edges(cv2.circle(np.zeros((100, 200), np.uint8), (50, 50), 30, 255, -1))
    (contour,) = closed_contours(cv2.line(edges, (120, 10), (190, 90), 255))
    assert np.hypot(*(contour - 50).T) == pytest.approx(30, abs=1.5)


@pytest.mark.parametrize("name", CONTOURS)
def test_the_papers_objects_give_their_contours_under_noise(name):
    image = backlit(np.random.default_rng(0), upright(name), 0.72, 25.5)
    assert len(extract_contours(image).contours) == CONTOURS[name]
