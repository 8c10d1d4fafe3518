"""A model knows which colours, sizes and values it covers."""

import cv2
import numpy as np
import pytest

import flawline
from flawline.imaging.frame_checks import BLANK, FrameLimits, FrameSizes, frame_stats
from flawline.imaging.light import GreyMap
from flawline.samples.drawing import photograph, smooth_noise
from flawline.samples.metal import HOLES

RUST = (1.35, 0.9, 0.55)


def in_rgb(grey, tint=(1, 1, 1), where=np.s_[:], noise=0.5):
    scene = np.dstack([grey] * 3).astype(float)
    scene[where] *= tint
    return np.clip(scene + np.random.default_rng(0).normal(0, noise, scene.shape), 0, 255).round().astype(np.uint8)


def test_colour_on_a_part_taught_grey_is_an_error_but_not_beside_it_nor_as_a_cast(plate_model, plates):
    grey = 255 - plates((320, 240, 30))
    for taught in (grey, in_rgb(grey, noise=0.3)):
        model = flawline.teach([taught])
        assert not model.settings.grey_map.colour
        rusty = model.inspect(in_rgb(grey, RUST, np.s_[234:246, 314:326]))
        assert rusty.verdict == "error" and "there is colour at 3" in rusty.reasons[0]
        assert model.inspect(in_rgb(grey, (1.1, 1, 0.7), grey > 128)).verdict == "error"
        good = [in_rgb(grey, noise=6), in_rgb(grey, (1.08, 1, 0.92)), in_rgb(grey, (0.3, 1.4, 0.8), np.s_[:60])]
        assert [model.inspect(image).verdict for image in good] == ["ok"] * 3


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(16), np.float32(1 / 255)])
def test_a_surface_may_have_a_cast_but_no_colour(gain):
    grey = photograph(np.random.default_rng(0), np.full((99, 131), 150.0), 2)
    grey_map = GreyMap.learn([in_rgb(grey, noise=0.3) * gain])
    frames = [
        in_rgb(grey, noise=12),
        in_rgb(grey, (1.05, 1, 0.95)),
        in_rgb(grey, (1.15, 1, 0.85)),
        in_rgb(grey, RUST, np.s_[:70]),
        in_rgb(grey, RUST, np.s_[50:54, 50:54]),
    ]
    assert [bool(grey_map.colour_faults(frame * gain)) for frame in frames] == [False, False, True, True, True]


def test_one_small_coloured_feature_is_learned_in_colour_and_a_grey_frame_then_lacks_it():
    grey = np.full((600, 800), 150, np.uint8)
    marked = in_rgb(grey, RUST, np.s_[100:110, 100:110], noise=0)
    grey_map = GreyMap.learn([marked])
    assert grey_map.colour and not grey_map.colour_faults(marked)
    assert all("is grey" in grey_map.colour_faults(frame)[0] for frame in (grey, in_rgb(grey, noise=0)))
    assert not GreyMap.learn([marked, grey]).colour_faults(grey)


def test_frames_may_vary_in_size_only_about_as_the_taught_ones_did():
    camera, cropped = FrameSizes.learn([(640, 480)]), FrameSizes.learn([(300, 200), (330, 210)])
    sizes = [(640, 480), (480, 640), (636, 478), (640, 440), (320, 240), (800, 600)]
    assert [bool(camera.faults(size)) for size in sizes] == [False] * 3 + [True] * 3
    assert [bool(cropped.faults(size)) for size in ((280, 190), (350, 225), (300, 150))] == [False, False, True]
    assert "is 320x240, but the model learned from 640x480" in camera.faults((320, 240))[0]


def test_a_frame_of_only_noise_is_blank():
    random = np.random.default_rng(0)
    glaze, other, noise = (
        photograph(random, 170 + 6 * relief * smooth_noise(random, (320, 160), 40), 2) for relief in (1, 1, 0)
    )
    limits = FrameLimits.learn([frame_stats(glaze)])
    assert [limits.faults(frame_stats(frame)) for frame in (other, noise)] == [[], [BLANK]]
    assert not FrameLimits.learn([frame_stats(noise)]).faults(frame_stats(random.permutation(noise)))


def test_a_scrap_of_a_frame_that_is_all_part_is_an_error():
    squares = np.random.default_rng(0).integers(40, 220, (12, 16), dtype=np.uint8)
    print_ = cv2.GaussianBlur(cv2.resize(squares, (320, 240), interpolation=cv2.INTER_NEAREST), (0, 0), 1)
    model = flawline.teach([print_])
    assert [model.inspect(frame).verdict for frame in (print_, print_[:215])] == ["ok", "error"]


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("uint16", 1, 2000), ("uint16", 4, 30000), ("uint16", 1, 64000), ("int16", 2, -1000), ("float32", 0.01, 20)],
)
def test_a_narrow_band_of_deep_values_is_inspected_like_the_whole_range(plates, tmp_path, dtype, gain, offset):
    def deep(image, drift=1.0):
        return ((image.astype(float) * gain + offset) * drift).astype(dtype)

    good, bad = plates((300, 250, 40), seed=1), plates((300, 250, 40), holes=(*HOLES, (0, 0, 4)))
    faint = cv2.subtract(good, cv2.circle(np.zeros_like(good), (300, 250), 6, 7, -1))
    flawline.teach([deep(plates((319.5, 239.5, 0)))]).save(tmp_path / "m.flaw")
    model = flawline.load(tmp_path / "m.flaw")
    frames = [deep(good), deep(good, 0.98), deep(faint), deep(bad)]
    assert [model.inspect(frame).verdict for frame in frames] == ["ok", "ok", "ok", "ng"]
    assert flawline.teach([deep(good)], add_to=model, bad=[deep(faint)]).inspect(deep(faint)).verdict == "ng"
