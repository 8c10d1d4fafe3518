from pathlib import Path

import cv2
import numpy as np
import pytest

import flawline
from flawline import FlawlineError
from flawline.core.limits import Limit
from flawline.core.progress import MessageLog
from flawline.core.records import from_record, to_record
from flawline.core.rules import Rules
from flawline.imaging.decode import read_image, write_image
from flawline.samples.metal import HOLES

STORED = Path(__file__).parents[2] / "fixtures/format1"


def stained(image, depth):
    return cv2.subtract(image, cv2.circle(np.zeros_like(image), (300, 240), 6, depth, -1))


def test_a_known_bad_part_stays_rejected_through_saving_and_adding(plates, tmp_path):
    good = plates((319.5, 239.5, 0))
    faint = stained(good, 8)
    flawline.teach([good], bad=[faint]).save(path := tmp_path / "m.flaw")
    added = flawline.teach([plates((319.5, 239.5, 0), seed=1)], add_to=path, parts=1)
    assert [added.inspect(image).verdict for image in (good, faint)] == ["ok", "ng"]
    added.save(path)
    for images, options in (([stained(good, 10)], {}), ([faint], {"variant": True}), ([good], {"min_size": 40})):
        with pytest.raises(FlawlineError, match="given with --bad would then pass"):
            flawline.teach(images, add_to=path, **options)


def test_add_names_the_defect_that_it_takes_in(plate_model, plates):
    flawline.teach(
        [plates((300, 250, 9), holes=(*HOLES, (0, 0, 4)))], add_to=plate_model, progress=(heard := MessageLog())
    )
    assert heard.messages[0].startswith("image 1 was rejected (missing material")


def test_add_refuses_a_plainly_broken_part_and_leaves_the_model(cli, plate_model, plates, tmp_path):
    plate_model.save(path := tmp_path / "m.flaw")
    before = path.read_bytes()
    write_image(broken := tmp_path / "broken.png", plates((300, 250, 9), holes=(*HOLES, (0, 0, 25))))
    outcome = cli("teach", broken, "-o", path, "--add")
    assert outcome.status == 2 and "plainly broken" in outcome.err and path.read_bytes() == before


def test_add_refuses_a_ruined_surface_and_colour_that_a_grey_model_cannot_learn():
    glaze = read_image(STORED / "glaze-good.png")
    rusty = np.dstack([glaze] * 3)
    rusty[40:60, 40:60, 2] //= 2
    ruined = glaze.copy()
    ruined[30:130, 100:200] = np.random.default_rng(0).integers(256, size=(100, 100))
    for image, cause in ((ruined, "plainly broken"), (rusty, "there is colour")):
        with pytest.raises(FlawlineError, match=cause):
            flawline.teach([image], add_to=STORED / "appearance.flaw")


@pytest.mark.parametrize("limits_then", [(), (Limit(max_length_px=1),)])
@pytest.mark.parametrize(("most", "verdict"), [(30, "ok"), (5, "ng")])
def test_a_stored_near_miss_has_its_size_when_a_lower_threshold_is_tried(
    plate_file, plates, limits_then, most, verdict
):
    model, faint = flawline.load(plate_file), stained(plates((319.5, 239.5, 0)), 8)
    model.rules = Rules(limits=limits_then)
    stored = model.inspect(faint)
    model.rules = Rules(min_score=0.98 * stored.score, limits=(Limit(max_length_px=most),))
    assert stored.verdict == "ok"
    assert from_record(to_record(stored), model.rules).verdict == model.inspect(faint).verdict == verdict
