"""Teaching from one image: brushed metal on a textured belt, and a printed pouch that bends and shines."""

import cv2
import numpy as np
import pytest

import flawline
from flawline.core.boxes import intersections
from flawline.samples.drawing import photograph
from flawline.samples.metal import FLAWS, render_bracket

SIZE = 640, 480
BELT_GREY = 40
POUCH = np.s_[110:370, 140:500]
POUCH_FLAWS = ("missing print", "moved word", "spot", "stain", "scuff", "tear")


def printed_film(flaw):
    def ink(text, x, y, size=0.65, thickness=2):
        paper = np.zeros(SIZE[::-1], np.uint8)
        return cv2.putText(paper, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, 255, thickness) / 255

    film = np.full(SIZE[::-1], BELT_GREY, np.float32)
    film[POUCH] = 185
    film[125:190, 155:485] = 110
    film += 110 * ink("OAT BITES", 170, 175, 1.5, 3)
    weight = "Net weight 25" if flaw == "missing print" else "Net weight 250 g"
    for number, line in enumerate(("Whole oats, honey, salt", weight, "Keep dry and cool", "LOT 4711")):
        film -= 120 * ink(line, 160, 220 + 28 * number)
    film -= 120 * ink("2027", 280, 314 if flaw == "moved word" else 304)
    cv2.circle(film, (445, 300), 30, 65, 5)
    if flaw == "spot":
        cv2.circle(film, (300, 340), 4, 110, -1)
    elif flaw == "stain":
        film -= 45 * cv2.GaussianBlur(cv2.circle(np.zeros_like(film), (380, 330), 22, 1, -1), (0, 0), 5)
    elif flaw == "scuff":
        cv2.circle(film, (460, 160), 12, 160, -1)
    elif flaw == "tear":
        cv2.fillPoly(film, [np.array([(230, 371), (245, 371), (240, 350)])], BELT_GREY)
    return film


def render_pouch(random, flaw=None, scale=1.0):
    """The film bends by up to 2.5 px each way, and a streak of sheen 60 px wide adds 30 grey levels."""

    def bend():
        field = cv2.resize(random.standard_normal((4, 5), np.float32), SIZE, interpolation=cv2.INTER_CUBIC)
        return 2.5 * field / np.abs(field[POUCH]).max()

    film = printed_film(flaw)
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in SIZE))
    streak = (x + 1j * y - complex(*random.uniform((180, 140), (460, 340)))) * np.exp(1j * random.uniform(0, np.pi))
    film += 30 * np.exp(-((streak.real / 110) ** 2 + (streak.imag / 25) ** 2) / 2) * (film > BELT_GREY)
    film = cv2.remap(film, x + bend(), y + bend(), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    pose = cv2.getRotationMatrix2D((320, 240), random.uniform(-10, 10), scale)
    pose[:, 2] += random.uniform(-20, 20, 2)
    film = cv2.warpAffine(film, pose, SIZE, borderMode=cv2.BORDER_REPLICATE)
    return photograph(random, film * random.uniform(0.92, 1.08), 2)


@pytest.mark.parametrize("seed", range(3))
def test_one_brushed_bracket_is_enough(seed):
    random = np.random.default_rng(seed)
    model = flawline.teach([render_bracket(random).image], method="aligned")
    assert [model.inspect(render_bracket(random).image).verdict for _ in range(8)] == ["ok"] * 8
    for part in (render_bracket(random, flaw, 45) for flaw in FLAWS):
        assert intersections(model.inspect(part.image).defects.boxes, part.flaw[None]).any()


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_pouches_are_enough(tmp_path, count):
    random = np.random.default_rng(count)
    flawline.teach([render_pouch(random) for _ in range(count)], method="aligned").save(tmp_path / "pouch.flaw")
    model = flawline.load(tmp_path / "pouch.flaw")
    assert [model.inspect(render_pouch(random)).verdict for _ in range(8)] == ["ok"] * 8
    assert [flaw for flaw in POUCH_FLAWS if model.inspect(render_pouch(random, flaw)).verdict != "ng"] == []
    assert model.inspect(render_pouch(random, scale=1.06)).verdict == "ng"


def test_a_pouch_in_colour_that_fills_the_frame_may_bend_too():
    def close_up(flaw=None):
        return (render_pouch(random, flaw, scale=1.6)[70:410, 110:530, None] * (1, 0.8, 0.6)).astype(np.uint8)

    random = np.random.default_rng(0)
    model = flawline.teach([close_up()], method="aligned")
    assert model.variants[0].template.flexible
    assert model.inspect(close_up()).verdict == "ok"
    assert model.inspect(close_up("missing print")).verdict == "ng"


def test_a_given_tolerance_keeps_a_printed_part_rigid():
    random = np.random.default_rng(0)
    assert flawline.teach([render_pouch(random)], tolerance=1).inspect(render_pouch(random)).verdict == "ng"


def test_many_holes_are_no_print(plates):
    holes = [(x, y, 6) for x in range(-100, 81, 30) for y in (-50, -15, 20)]
    model = flawline.teach([plates((320, 240, 0), holes=holes)])
    assert not model.variants[0].template.flexible
