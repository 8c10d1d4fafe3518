import cv2
import numpy as np
import pytest

import flawline
from flawline import FlawlineError
from flawline.core.progress import MessageLog
from flawline.imaging.decode import write_image
from flawline.models.options import TeachingImage
from flawline.models.teaching.regions import shape_pixels
from flawline.samples.drawing import circle, fill, photograph, smooth_noise
from flawline.samples.metal import render_bracket
from flawline.samples.planted import SHAPE_KINDS, SURFACE_KINDS, GoodPart

SIZE = 256, 224


def mottled(seed, width):
    """A rigid tile whose left `width` pixels have another strong pattern on every part."""
    random, left = np.random.default_rng(seed), np.arange(SIZE[0]) < 40 + width
    tile = fill(SIZE, np.array([(40, 40), (216, 40), (216, 184), (40, 184)]), circle(190, 70, 9))
    inside = cv2.erode(tile, np.ones((13, 13)))
    return photograph(random, 20 + tile * 130 + 30 * inside * left * smooth_noise(random, SIZE, 7), 1.5)


def test_teach_states_a_smallest_defect_that_holds_for_other_defects_and_writes_a_report(cli, tmp_path):
    random = np.random.default_rng(0)
    for number in range(8):
        write_image(tmp_path / "good" / f"{number}.png", render_bracket(random).image)
    said = cli("teach", tmp_path / "good", "-o", tmp_path / "m.flaw", "--report", tmp_path / "report").err
    model = flawline.load(tmp_path / "m.flaw")
    test = model.provenance["self_test"]
    assert "Using the method aligned" in said and f"nine times in ten from {test['smallest_found_px']} px" in said
    assert test["on_unseen"] and test["smallest_found_px"] <= 12 and test["blind_share"] < 0.1
    # The rendered dents are 10 to 14 px across.
    assert sum(model.inspect(render_bracket(random, "dent", 50).image).verdict == "ng" for _ in range(20)) >= 18
    page = (tmp_path / "report" / "index.html").read_text()
    assert f"<b>{test['smallest_found_px']} px</b>" in page and "missed/1.png" in page
    assert cv2.imread(str(tmp_path / "report" / "teaching" / "sensitivity.jpg")).shape == (480, 640, 3)


def test_a_model_that_is_blind_in_places_says_so_and_one_that_misses_gross_defects_is_not_saved(cli, tmp_path):
    model = flawline.teach([mottled(seed, 50) for seed in range(8)], method="aligned", progress=(log := MessageLog()))
    assert 0.15 < model.provenance["self_test"]["blind_share"] < 0.55
    assert any("defects there pass" in line for line in log.messages)
    write_image(tmp_path / "a.png", mottled(0, 0))
    outcome = cli("teach", tmp_path / "a.png", "-o", tmp_path / "m.flaw", "--sensitivity", 0.01)
    assert outcome.status == 2 and "gross defects" in outcome.err and not (tmp_path / "m.flaw").exists()


def test_a_model_that_rejects_its_own_images_is_not_saved(plates):
    with pytest.raises(FlawlineError, match=r"image 1: is rejected by the model .*1 of 2 parts found"):
        flawline.teach([plates((320, 240, 0))], parts=2)


def test_auto_turns_to_appearance_where_aligned_is_blind_and_keeps_the_better(narrow_backbones):
    with narrow_backbones():
        images = [mottled(seed, 200) for seed in range(8)]
        model = flawline.teach(images, weights="random", progress=(log := MessageLog()))
    assert model.KIND == "appearance" and "aligned" in log.messages[0]
    assert model.inspect(cv2.circle(mottled(9, 200), (120, 120), 14, 20, -1)).verdict == "ng"


def test_without_the_train_extra_a_rigid_part_is_still_taught_and_tested(monkeypatch):
    monkeypatch.setattr("flawline.core.extras.find_spec", lambda name: None)
    model = flawline.teach([mottled(seed, 50) for seed in range(8)], progress=(log := MessageLog()))
    assert model.KIND == "golden" and "needs the `train` extra" in log.messages[0] and "self_test" in model.provenance


def test_a_cycle_time_that_no_model_keeps_is_refused(plates):
    with pytest.raises(FlawlineError, match=r"--max-ms 0.001: is not met: the fastest aligned model takes \d+ ms"):
        flawline.teach([plates((320, 240, 0))], max_ms=0.001)


@pytest.mark.parametrize("kind", SURFACE_KINDS + SHAPE_KINDS)
def test_a_planted_defect_has_its_size_and_place(kind):
    body = fill((200, 200), circle(100, 100, 70)) > 0.5
    part, random = GoodPart(np.where(body, 160, 30).astype(np.uint8), body), np.random.default_rng(0)
    for _ in range(10):
        defect = part.draw_defect(random, kind, 20, 0.3)
        change = np.abs(part.planted(random, [defect]).astype(int) - part.working)
        x0, y0, x1, y1 = np.round(defect.box).astype(int)
        changed = change > 0.3 * 160 / 4
        assert 0.2 < changed.sum() / (np.pi * 10**2) < 1.7 and change.max() > 0.15 * 160
        assert changed[y0:y1, x0:x1].sum() > 0.8 * changed.sum()


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        ((10, 20, 30, 40), 1200),
        (" 10; 20; 30.2; 40 ", 1200),
        ("Circle: 50, 50, 20", np.pi * 400),
        ("ring:50,50,30,20", np.pi * 500),
        ("polygon:0,0,99,0,0,99", 5050),
    ],
)
def test_regions_have_their_areas(shape, area):
    assert shape_pixels(shape, TeachingImage("a.png", lambda: np.zeros((100, 100)))).sum() == pytest.approx(area, 0.02)


@pytest.mark.parametrize(
    "shape", ["1,2,3", "circle:50,50,70", "ring:50,50,9,9", "star:1,2", "0,0,nan,9", "polygon:1,2"]
)
def test_a_wrong_region_is_named(shape):
    with pytest.raises(FlawlineError, match=f"the region {shape}"):
        shape_pixels(shape, TeachingImage("a.png", lambda: np.zeros((100, 100))))
