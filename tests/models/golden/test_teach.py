import cv2
import numpy as np
import pytest

import flawline
from flawline import FlawlineError
from flawline.core.progress import MessageLog
from flawline.imaging.decode import write_image
from flawline.samples.metal import HOLES
from flawline.samples.silhouettes import backlit, upright

EXTRA_HOLE = (*HOLES, (0, 0, 4))


@pytest.mark.parametrize("count", [3, 6])
@pytest.mark.parametrize("bad", [0, 2])
def test_a_bad_teaching_image_is_named_and_cannot_widen_the_limits(plates, count, bad):
    images = [plates((320, 240, 20 * n), holes=EXTRA_HOLE if n == bad else HOLES, seed=n) for n in range(count)]
    model = flawline.teach(images, progress=(heard := MessageLog()))
    assert [line.partition(":")[0] for line in heard.messages if "left out" in line] == [f"image {bad + 1} is left out"]
    assert model.inspect(plates((300, 240, 5), holes=EXTRA_HOLE)).verdict == "ng"
    assert model.inspect(plates((300, 240, 5))).verdict == "ok"


@pytest.mark.parametrize("count", [1, 5])
def test_add_takes_in_a_rejected_part_and_other_defects_still_reject(cli, plates, tmp_path, count):
    for number in range(count):
        write_image(tmp_path / "good" / f"{number}.png", plates((320, 240, 30 * number), seed=number))
    write_image(marked := tmp_path / "marked.png", plates((300, 250, 60), holes=EXTRA_HOLE))
    assert cli("teach", tmp_path / "good", "-o", model := tmp_path / "m.flaw").status == 0
    assert cli("inspect", model, marked).status == 1
    assert cli("teach", marked, "-o", model, "--add").status == 0
    assert cli("inspect", model, marked, tmp_path / "good").status == 0
    assert flawline.load(model).inspect(plates((300, 250, 60), holes=(*HOLES, (-50, 0, 4)))).verdict == "ng"


def test_a_second_face_is_accepted_as_a_variant(plate_model, plates):
    back = plates((320, 240, 0), mirror=True)
    model = flawline.teach([back], add_to=plate_model, variant=True)
    both = np.minimum(plates((170, 240, 90)), plates((470, 240, 80), mirror=True))
    assert [part.verdict for part in model.inspect(both).parts] == ["ok", "ok"]
    assert model.inspect(plates((320, 240, 50), mirror=True, holes=HOLES[1:])).verdict == "ng"


def test_tolerance_sensitivity_and_least_size_each_change_the_verdict(plates):
    good = plates((319.5, 239.5, 0))
    faint = cv2.subtract(good, cv2.circle(np.zeros_like(good), (300, 240), 6, 8, -1))
    wider, pierced = plates((320, 240, 0), holes=((-95, -45, 17), *HOLES[1:])), plates((320, 240, 0), holes=EXTRA_HOLE)
    for option, image, verdicts in (
        ({"tolerance": 5}, wider, ["ng", "ok"]),
        ({"sensitivity": 3}, faint, ["ok", "ng"]),
        ({"min_size": 15}, pierced, ["ng", "ok"]),
    ):
        assert [flawline.teach([good], **own).inspect(image).verdict for own in ({}, option)] == verdicts, option


def test_a_mask_leaves_the_rest_uninspected(plates):
    good = plates((319.5, 239.5, 0))
    mask = cv2.circle(cv2.rectangle(np.zeros_like(good), (180, 150), (460, 330), 255, -1), (320, 240), 15, 0, -1)
    model = flawline.teach([good], mask=mask)
    assert model.inspect(plates((300, 240, 30), holes=EXTRA_HOLE)).verdict == "ok"
    assert model.inspect(plates((300, 240, 30), holes=HOLES[1:])).verdict == "ng"


def test_trays_that_always_hold_two_parts_reject_a_missing_one(plates):
    model = flawline.teach([plates((170, 240, 90 + n), (470, 240, 80), seed=n) for n in range(2)])
    assert model.inspect(plates((170, 240, 90))).reasons == ("1 of 2 parts found",)


def test_bad_teaching_input_is_explained(plates):
    good, other = plates((320, 240, 0)), backlit(np.random.default_rng(0), upright("ratchet"))
    for images, options, message in (
        ([np.full((99, 99), 7, np.uint8)], {}, "is blank"),
        ([plates()], {}, "is blank"),
        ([good], {"roi": (600, 0, 100, 100)}, "lies outside"),
        ([good, other], {}, "different parts"),
        ([good, other, good, other], {"method": "aligned"}, "different parts"),
        ([good], {"sensitivity": -1}, "sensitivity"),
    ):
        with pytest.raises(FlawlineError, match=message):
            flawline.teach(images, **options)


def test_teach_takes_no_bad_folder_and_evaluate_scores_good_against_bad(cli, plates, tmp_path):
    for name, holes in (("teach/a", HOLES), ("Good/b", HOLES), ("bad/c", EXTRA_HOLE), ("bad/d", HOLES)):
        write_image(tmp_path / "set" / f"{name}.png", plates((320, 240, ord(name[-1])), holes=holes))
    assert "from 1 of 1 images" in cli("teach", tmp_path / "set", "-o", tmp_path / "m.flaw").err
    (figures,) = cli("evaluate", tmp_path / "m.flaw", tmp_path / "set", "--json").lines
    assert [(figures[key]["count"], figures[key]["total"]) for key in ("escapes", "false_rejects")] == [(1, 2), (0, 1)]
