import cv2
import numpy as np
import pytest

import flawline
from flawline.core.boxes import intersections
from flawline.samples.drawing import circle, fill
from flawline.samples.metal import FLAWS, HOLES, render_bracket

POSE = 330, 240, 25


@pytest.fixture(scope="module", params=["aligned", "contour"])
def model(request, plates):
    return flawline.teach([plates((319.5, 239.5, 0))], method=request.param)


@pytest.mark.parametrize("gain", [0.5, 1.0, 1.3])
def test_a_good_part_passes_in_other_light_and_another_frame(model, plates, gain):
    result = model.inspect(plates((400, 300, -110), gain=gain, size=(801, 555), seed=3))
    assert (result.verdict, [part.verdict for part in result.parts]) == ("ok", ["ok"])


@pytest.mark.parametrize(
    ("holes", "label"),
    [
        ((*HOLES, (0, 0, 2)), "missing material"),
        (HOLES[:2], "extra material"),
        ((*HOLES[:2], (32, -45, 9)), "displaced feature"),
    ],
)
def test_a_wrong_hole_is_named(model, plates, holes, label):
    assert model.inspect(plates(POSE, holes=holes)).defects.labels.tolist() == [label]


def test_a_defects_box_is_in_the_scenes_pixels(model, plates):
    (defect,) = model.inspect(plates(POSE, holes=(*HOLES, (0, 0, 5)))).defects
    assert defect.box == pytest.approx((325.5, 235.5, 335.5, 245.5), abs=1.5)


@pytest.mark.parametrize(
    "change", [{"mirror": True}, {"scale": 1.06}, {"scale": 0.96}, {"edit": lambda cover: 0.6 * cover}]
)
def test_a_mirrored_resized_or_paler_part_is_rejected(model, plates, change):
    assert model.inspect(plates(POSE, **change)).verdict == "ng"


def test_an_empty_scene_is_rejected_and_unusable_frames_are_errors(model, plates):
    good = plates(POSE)
    assert model.inspect(plates()).reasons == ("no part found",)
    assert model.inspect(good // 40).verdict == "error"
    assert model.inspect(np.full_like(good, 255)).verdict == "error"
    assert model.inspect(cv2.GaussianBlur(good, (0, 0), 5)).verdict != "ok"


@pytest.mark.parametrize("x", [120, 60, 0])
def test_a_part_cut_by_the_frame_is_not_ok_even_beside_a_whole_one(model, plates, x):
    assert model.inspect(plates((x, 240, 0), (470, 240, 90))).verdict != "ok"


def test_a_shattered_part_or_a_wrong_product_beside_a_good_one_is_rejected_but_small_clutter_is_not(model, plates):
    def beside(*rings):
        return model.inspect(plates((170, 240, 90), edit=lambda cover: np.maximum(cover, fill((640, 480), *rings))))

    shards = [circle(380 + 70 * (n % 3), 100 + 80 * (n // 3), 33, 3 + n % 3) for n in range(12)]
    assert beside(*shards).defects.labels.tolist() == ["unknown object"]
    assert beside(circle(470, 240, 90)).defects.labels.tolist() == ["unknown object"]
    assert beside(circle(275, 150, 12), circle(500, 400, 20)).verdict == "ok"


def test_of_two_parts_only_the_bad_one_is_rejected(model, plates):
    scene = np.minimum(plates((170, 240, 90)), plates((470, 240, 80), holes=HOLES[1:]))
    assert [part.verdict for part in sorted(model.inspect(scene).parts, key=lambda part: part.x)] == ["ok", "ng"]


def test_a_wrong_colour_of_the_same_grey_is_rejected(plates):
    def painted(colour):
        cover = (220.0 - plates(POSE)[..., None]) / 170
        return np.clip(220 + cover * (np.array(colour) - 220), 0, 255).astype(np.uint8)

    model = flawline.teach([painted((170, 60, 60))])
    assert model.inspect(painted((170, 60, 60)) // 4 * 3).verdict == "ok"
    assert "wrong colour" in model.inspect(painted((60, 110, 90))).defects.labels


def test_missing_print_is_not_explained_away_as_light(plates):
    blank = plates((319.5, 239.5, 0))
    printed = cv2.putText(blank.copy(), "LOT 42", (240, 250), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 110, 1)
    assert flawline.teach([printed]).inspect(blank).verdict == "ng"


def test_brushed_metal_passes_with_its_own_grain_and_its_marks_are_found():
    random = np.random.default_rng(5)
    model = flawline.teach([render_bracket(random).image for _ in range(10)], method="aligned")
    assert [model.inspect(render_bracket(random).image).verdict for _ in range(20)] == ["ok"] * 20
    for part in (render_bracket(random, flaw, 35) for flaw in FLAWS * 4):
        assert intersections(model.inspect(part.image).defects.boxes, part.flaw[None]).any()


def test_a_deep_copy_gets_the_same_verdict(model, plates):
    for holes, verdict in ((HOLES, "ok"), (HOLES[:2], "ng")):
        image = plates(POSE, holes=holes).astype(np.uint16)
        assert [model.inspect(image * factor).verdict for factor in (16, 257)] == [verdict] * 2


def test_a_bright_part_on_black_passes_when_the_black_level_moves(plates):
    def bright(pose):
        return cv2.subtract(np.full((480, 640), 223, np.uint8), plates(pose))

    model = flawline.teach([bright((319.5, 239.5, 0))])
    assert model.inspect(bright(POSE) + 8).verdict == "ok"
    assert model.inspect(np.full((480, 640), 3, np.uint8)).verdict == "ng"
