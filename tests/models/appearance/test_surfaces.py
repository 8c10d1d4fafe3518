import cv2
import numpy as np
import pytest

import flawline
from flawline import FlawlineError
from flawline.core.boxes import intersections
from flawline.core.defects import score_of
from flawline.core.progress import MessageLog
from flawline.imaging.decode import write_image
from flawline.models.appearance.fusion import Limits
from flawline.models.appearance.levels import fine
from flawline.models.appearance.levels.patches import PatchMemory
from flawline.models.appearance.memory import MemoryBank
from flawline.models.appearance.model import worst_places
from flawline.models.appearance.training.synthetic_defects import with_synthetic_defects
from flawline.models.appearance.views import View
from flawline.models.teaching.known_bad import lower_threshold
from flawline.samples.drawing import photograph, smooth_noise, stroke


def fabric(seed, size=(256, 192), stain=0):
    random = np.random.default_rng(seed)
    y, x = (
        np.mgrid[: size[1], : size[0]]
        + 1.5 * np.array([smooth_noise(random, size, 40) for _ in "yx"])
        + random.uniform(0, 9)
    )
    light = 140 + 15 * np.sin(x) * np.sin(y) + 6 * smooth_noise(random, size, 3)
    return photograph(random, light - stain * cv2.circle(np.zeros(size[::-1]), (100, 80), 9, 1, -1), 2)


@pytest.fixture(scope="module")
def taught(narrow_backbones, tmp_path_factory):
    images = [fabric(seed, (224 + 16 * (seed % 5), 192), 100 * (seed == 4)) for seed in range(13)]
    with narrow_backbones():
        model = flawline.teach(images, weights="random", progress=(log := MessageLog()))
    model.save(path := tmp_path_factory.mktemp("fabric") / "fabric.flaw")
    return model, log.messages, path


def test_auto_takes_appearance_for_a_texture_says_why_and_leaves_the_bad_image_out(taught):
    assert "appearance, because aligned is ruled out" in taught[1][0]
    assert [line.partition(":")[0] for line in taught[1] if "left out:" in line] == ["image 5 is left out"]


def test_good_fabric_of_any_size_and_light_passes_and_a_stain_gets_a_box_a_mask_and_heat(taught):
    model = taught[0]
    assert [model.inspect(image).verdict for image in (fabric(20), fabric(21) // 2, fabric(22, (250, 187)))] == [
        "ok"
    ] * 3
    result = model.inspect(fabric(23, stain=100))
    assert result.verdict == "ng" and intersections(result.defects.boxes[:1], np.array([(91, 71, 110, 90)])) > 250
    assert result.defects[0].area_px == pytest.approx(np.pi * 81, rel=0.15)
    assert result.heat[10, 12] > 128 > result.heat[-1, -1]
    assert model.inspect(fabric(20) // 60).verdict == "error"


def test_a_scrap_another_size_or_colour_is_an_error(taught):
    rusty = np.dstack([fabric(20)] * 3)
    rusty[70:80, 70:80, 2] //= 2
    for frame, reason in ((fabric(20)[:96], "is 256x96"), (fabric(20, (512, 384)), "is 512x384"), (rusty, "colour")):
        result = taught[0].inspect(frame)
        assert result.verdict == "error" and reason in result.reasons[0]


def test_defects_on_a_raised_surface_come_out_one_by_one():
    strength = np.full((40, 60), 1.2, np.float32)
    strength[10:12, 10:12], strength[10:12, 15:17], strength[30, 50] = 5, 4, 3
    boxes, peaks = worst_places(strength, 1.0)
    assert (boxes.tolist(), peaks) == ([[9.5, 9.5, 17.5, 12.5], [49.5, 29.5, 51.5, 31.5]], [5, 3])


def test_tiles_change_nothing_that_matters(taught, monkeypatch):
    view = View(fabric(24, (704, 192), stain=100), np.eye(2, 3), 150)
    whole = taught[0].strength_map(view).max()
    monkeypatch.setattr(fine, "TILE", 448)
    assert score_of(taught[0].strength_map(view).max()) == pytest.approx(score_of(whole), abs=0.02)


def test_add_takes_in_a_rejected_image_through_the_saved_model(cli, taught, tmp_path):
    taught[0].save(model := tmp_path / "m.flaw")
    write_image(image := tmp_path / "a.png", fabric(25, stain=100))
    assert [cli(*words).status for words in (("inspect", model, image), ("teach", image, "-o", model, "--add"))] == [
        1,
        0,
    ]
    assert cli("inspect", model, image).status == 0
    assert flawline.load(model).inspect(fabric(26, stain=-110)).verdict == "ng"


def test_a_known_bad_image_lowers_the_threshold_unless_it_looks_like_the_good_ones(taught):
    model, log = flawline.load(taught[2]), MessageLog()
    good = [(f"good {seed}", fabric(seed)) for seed in range(4)]
    faint = [fabric(30, stain=depth) for depth in range(2, 60, 2)]
    faint = [image for image in faint if model.inspect(image).verdict == "ok"][-1]
    lower_threshold(model, [("faint", faint)], good, np.array([0.1] * 9 + [0.9]), log)
    assert model.inspect(faint).verdict == "ng" and "left out: 1 of 10" in log.messages[-1]
    calmest = min(good, key=lambda named: model.inspect(named[1]).score)
    with pytest.raises(FlawlineError, match="looks no worse to the model than 4 of 4 good images"):
        lower_threshold(model, [calmest], good, np.zeros(0), log)


def test_a_region_narrows_the_view(narrow_backbones):
    images, options = [fabric(seed) for seed in range(6)], {"method": "appearance", "weights": "random"}
    with narrow_backbones():
        right = flawline.teach(images, roi=(160, 0, 96, 192), **options)
    frames = fabric(31, stain=60), fabric(31, stain=60)[:, ::-1], fabric(31, (300, 192))
    assert [right.inspect(np.roll(frame, 40 * n, 1)).verdict for n, frame in enumerate(frames)] == ["ok", "ng", "error"]
    with pytest.raises(FlawlineError, match="has no pose"):
        right.locate(frames[0])
    with pytest.raises(FlawlineError, match="at least 3"):
        flawline.teach(images[:2], **options)


def test_a_banks_distances_are_to_the_nearest(taught):
    points = np.array([[0], [1], [10], [6], [9]], np.float32)
    bank = MemoryBank(np.zeros(1, np.float32), np.eye(1, dtype=np.float32), points[[0, 2]])
    assert bank.distances(taught[0].levels.fine.nearest, points) == pytest.approx([0, 1, 0, 4, 1])


@pytest.mark.parametrize(("place_weight", "neighbours"), [(0, 2), (100, 11)])
def test_a_residual_is_the_whitened_difference_from_three_neighbours_near_in_look_and_place(
    taught, place_weight, neighbours
):
    values, places = np.float32([[1], [2], [3], [10], [11], [12]]), np.float32([(0, 0)] * 3 + [(0, 0.5)] * 3)
    unit = np.ones((1, 1), np.float32)
    memory = PatchMemory(unit[0], unit, place_weight * unit[0], values, places, 2 * unit, unit[0] / 2)
    residuals = memory.residuals(taught[0].levels.patches.search, np.float32([[5]]), places[-1:])
    assert (residuals.whitened.item(), residuals.expected.item()) == (2 * (4 - neighbours), neighbours / 2)
    assert residuals.distances.item() == pytest.approx(np.log(2 * abs(4 - neighbours)))


@pytest.mark.parametrize("shape", [(32, 32), (96, 200), (128, 128, 3)])
def test_synthetic_defects_lie_where_they_are_said_to(shape):
    good = np.random.default_rng(0).integers(100, 140, shape).astype(np.uint8)
    for seed in range(20):
        image, defects = with_synthetic_defects(np.random.default_rng(seed), good, 130)
        changed = (image != good).reshape(*shape[:2], -1).any(2)
        assert defects and 0 <= image.min() <= image.max() <= 255
        assert all(changed[defect.pixels].mean() > 0.6 for defect in defects)


def test_a_faint_hairline_on_a_dusty_glaze_is_found_from_good_glazes_alone(narrow_backbones):
    random = np.random.default_rng(0)
    dusts = [-120.0 * (random.random((240, 320)) < 0.0005) for _ in range(24)]
    glazes = [photograph(random, 170 + 6 * smooth_noise(random, (320, 240), 80) + dust, 1.5) for dust in dusts]
    with narrow_backbones():
        model = flawline.teach(glazes[:10], method="appearance", weights="random")
    hairline = 1 - 0.35 * stroke((320, 240), np.array([(60.0, 60), (200, 150)]), 1.5)
    assert sum(model.inspect(glaze).verdict == "ok" for glaze in glazes[10:]) >= 11
    assert all(model.inspect(glaze * hairline).defects[0].length_px > 130 for glaze in glazes[10:])


@pytest.mark.parametrize(
    ("peaks", "spreads"),
    [
        ((0, 0, 0, 0, 0, 0), 0),
        ((0, 0, 0, 4, 0, 0), 4),
        ((0, 2, 0, 1, 5, 0), 1 + 0.5 * 2 + 0.2 * 4),
        ((0, 0, 6, -50, 0, 0), 0.5 * 2 + 1.25 * 4),
        ((0, 0, 0, -50, -50, 6), 0.5 * 2 + 1.25 * 4 - 0.2),
    ],
)
def test_levels_add_up_and_a_plain_mark_on_one_is_not_talked_away_by_the_others(peaks, spreads):
    maps = [np.full((2, 2), peak, np.float32) for peak in peaks]
    maps[4] = maps[4][0, :1]
    assert Limits(usual=(0,) * 6, spreads=(1,) * 6, limit=9).strength_map(maps) == pytest.approx((3 + spreads) / 9)
