import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flawline
from flawline import Defects, FlawlineError
from flawline.core.boxes import intersections
from flawline.core.decide import decide
from flawline.core.limits import Limit
from flawline.core.records import from_record, to_record
from flawline.core.rules import Rules
from flawline.imaging.decode import write_image
from flawline.recipes.combine import combined
from flawline.recipes.coverage import coverage_faults
from flawline.recipes.zones import Zone, ZoneLayout
from flawline.samples.ceramic import render_ceramic
from flawline.samples.drawing import circle, fill, photograph
from flawline.samples.metal import HOLES

SCALE = "[scale]\nmm_per_px = 0.1\nimage_size = [640, 480]\n"


@pytest.fixture
def recipe(plate_file, tmp_path):
    (tmp_path / "my models").mkdir()
    shutil.copy(plate_file, tmp_path / "my models/plate.flaw")

    def load(text, **options):
        (tmp_path / "r.toml").write_text("\ufeffmodels = ['my models\\plate.flaw']\r\n" + text, encoding="utf-8")
        return flawline.load(tmp_path / "r.toml", **options)

    return load


def pierced(plates, *holes, angle=70):
    return plates((330, 240, angle), holes=(*HOLES, *holes))


def test_sizes_and_counts_are_tolerated_up_to_their_limits_and_every_reject_says_why(recipe, plates):
    model = recipe(SCALE + '[[limit]]\nclass = "Missing Material"\nmax_length_mm = 1\nmax_count = 2')
    small = [(x, 0, 3) for x in (-60, -20, 20)]
    passed = model.inspect(pierced(plates, *small[:2]))
    assert (passed.verdict, len(passed.defects), len(passed.to_dict()["tolerated"])) == ("ok", 0, 2)
    assert model.inspect(pierced(plates, *small)).reasons == ("missing material x3, over 2",)
    (reason,) = model.inspect(pierced(plates, (0, 0, 10))).reasons
    assert float(re.fullmatch(r"missing material (.*) mm long, over 1", reason)[1]) == pytest.approx(2, abs=0.1)
    assert model.inspect(plates((330, 240, 0), holes=HOLES[1:])).reasons[0].startswith("extra material 2.")
    assert "scale was set for 640x480" in model.inspect(plates((330, 240, 0), size=(700, 480))).reasons[0]


@pytest.mark.parametrize("angle", [0, 70, 200])
def test_zones_follow_the_part_and_a_defect_half_outside_is_not_covered(recipe, plates, angle):
    zone = '[[zone]]\nname = "back"\nrect = [230, 220, 60, 40]\n'
    for text in (zone + 'ignore = "inside"', zone + '[[limit]]\nzone = "back"\nmax_count = 9'):
        verdicts = [recipe(text).inspect(pierced(plates, (x, 0, 4), angle=angle)).verdict for x in (-60, -30, 20)]
        assert verdicts == ["ok", "ng", "ng"]
    outside = recipe(zone + 'ignore = "outside"')
    assert [outside.inspect(pierced(plates, (x, 0, 4), angle=angle)).verdict for x in (-60, -30, 20)] == [
        "ng",
        "ng",
        "ok",
    ]


def test_a_limit_on_size_does_not_tolerate_a_shattered_or_a_pale_part(recipe, plates):
    model = recipe("[[limit]]\nmax_length_px = 90")
    shards = fill((640, 480), *(circle(380 + 80 * (n % 3), 100 + 90 * (n // 3), 30) for n in range(12)))
    assert model.inspect(plates((170, 240, 90), edit=lambda cover: cover + shards)).defects.labels.tolist() == [
        "unknown object"
    ]
    assert "wrong shade" in model.inspect(plates((330, 240, 9), edit=lambda cover: 0.6 * cover)).defects.labels


def test_a_plain_defect_does_not_swallow_its_faint_neighbour(plate_model, plates):
    faint = 0.25 * fill((640, 480), circle(356, 240, 3))
    image = plates((330, 240, 0), holes=(*HOLES, (0, 0, 6), (-20, 0, 3)), edit=lambda cover: cover - faint)
    assert sorted(plate_model.inspect(image).defects.sizes[:, 0]) == pytest.approx([6, 6, 12], abs=1.5)


def test_an_edge_band_is_found_in_the_frame(plates):
    found = Defects([(192, 200, 198, 206), (300, 230, 306, 236)], ["chip"] * 2)
    zones = ZoneLayout([Zone(name="rim", edge_band_px=15)], plates((319.5, 239.5, 0)), (), None).applied_to(found).zones
    assert zones.tolist() == [{"rim": 1}, {"rim": 0}]


def test_the_number_of_parts_must_be_just_right(recipe, plates):
    two = plates((170, 240, 90), (470, 240, 80))
    assert [recipe(f"parts = {n}").inspect(two).reasons for n in (1, 2, 3)] == [
        ("2 parts found, 1 expected",),
        (),
        ("2 of 3 parts found",),
    ]


GAUGES = """
[[gauge]]
name = "bore"
hole = [402, 282]
nominal = 4
minus = 0.05
plus = 0.05
[[gauge]]
name = "pin"
hole = [340, 195]
unit = "px"
nominal = 18
minus = 1
plus = 1
[[gauge]]
name = "pitch"
between = [{hole = [225, 195]}, {hole = [340, 195]}]
nominal = 11.5
minus = 0.1
plus = 0.1
[[gauge]]
name = "width"
between = [{edge = [189, 240]}, {edge = [450, 260]}]
nominal = 26
minus = 0.1
plus = 0.1
"""


@pytest.mark.parametrize("angle", range(0, 360, 37))
def test_gauges_read_to_a_tenth_of_a_pixel_at_any_angle(recipe, plates, angle):
    bore, pin, pitch, width = (
        reading.value for reading in recipe(SCALE + GAUGES).inspect(plates((330.3, 240.7, angle), seed=angle)).readings
    )
    # The renderer's fill covers a sixteenth of a pixel more than it should on each side.
    assert (10 * bore, pin, 10 * pitch, 10 * width) == pytest.approx((39.88, 17.88, 115, 260.12), abs=0.1)


def test_a_gauge_out_of_tolerance_or_without_its_feature_rejects(recipe, plates):
    model = recipe(SCALE + GAUGES)
    (reason,) = model.inspect(plates((330, 240, 9), holes=(HOLES[0], (85, 40, 20.6), HOLES[2]))).reasons
    assert re.fullmatch(r"bore is 4.1\d\d mm, outside 3.95 to 4.05", reason)
    assert "pin cannot be measured" in model.inspect(plates((330, 240, 9), holes=HOLES[:2])).reasons


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[limit]]\nmax_lenght_px = 2", "limit 1 max_lenght_px: this key is unknown"),
        ('[[limit]]\nclass = "surface marc"\nmax_count = 1', r"no class 'surface marc' \(there is: surface mark"),
        ('[[limit]]\nzone = "face"\nmax_count = 1', "no zone 'face'"),
        ("[[limit]]\nmax_length_mm = 2", "no scale"),
        ("[[limit]]\nmax_length_px = 2,5", "not valid TOML"),
        ("[[limit]]\nmax_length_px = nan", "max_length_px"),
        ('[[limit]]\nclass = "surface mark"', "sets nothing"),
        ("[scale]\nmm_per_px = 0.1", "image_size"),
        (SCALE + GAUGES.replace("[402, 282]", "[300, 240]"), "no round hole"),
        (SCALE + GAUGES.replace("[450, 260]", "[280, 160]"), "90 degrees from parallel"),
        ("format = 2", "Upgrade"),
    ],
)
def test_a_mistake_is_refused_at_load(recipe, text, cause):
    with pytest.raises(FlawlineError, match=rf"r\.toml: .*{cause}"):
        recipe(text)


@given(data=st.data())
def test_a_mangled_recipe_is_refused_or_inspects(plate_file, plates, tmp_path_factory, data):
    text = f"models = ['{plate_file}']\n{SCALE}{GAUGES}"
    text += "[[zone]]\nname = 'a'\ncircle = [300, 240, 50]\n[[limit]]\nzone = 'a'\nmax_count = 1\n"
    number = data.draw(st.sampled_from(list(re.finditer(r"(?<=[ \[])[\d.]+", text))))
    junk = data.draw(st.sampled_from(["0", "-1", "1e300", "inf", "'x'", "[]", "true", "", "9" * 30, "[" * 3000]))
    (path := tmp_path_factory.mktemp("junk") / "r.toml").write_text(
        text[: number.start()] + junk + text[number.end() :]
    )
    try:
        model = flawline.load(path)
    except FlawlineError as error:
        assert error.subject == str(path)
    else:
        result = model.inspect(pierced(plates, (0, 0, 4), (-30, 0, 4)))
        assert len(result.defects) + len(result.tolerated) == 2 or result.verdict == "error"


def test_the_starter_judges_as_its_model_does_and_loads_with_every_line_in_use(cli, plate_file, plate_lot, tmp_path):
    shutil.copy(plate_file, model := tmp_path / "m.flaw")
    assert cli("calibrate", model, plate_lot / "1.png", "--mm-per-px", 0.05).status == 0
    path = tmp_path / "line" / "r.toml"
    assert cli("recipe", model, "-o", path).status == 0
    plain, ruled = (
        [line | {"ms": 0} for line in cli("inspect", file, plate_lot, "--json").lines] for file in (model, path)
    )
    assert plain == ruled and plain[1]["defects"][0]["length_mm"] == pytest.approx(0.9, abs=0.06)
    assert cli("recipe", model, "-o", path).status == 2
    path.write_text(re.sub(r"^# (?=\[|\w+ = )", "", path.read_text(), flags=re.M))
    result = flawline.load(path).inspect(plate_lot / "1.png")
    assert result.verdict == "ok" and len(result.readings) == 3


def test_a_named_defect_absorbs_its_double_but_not_a_crack_through_it():
    named = Defects([(50, 50, 60, 60)], ["pinhole"], [0.6])
    others = Defects([(49, 49, 61, 61), (0, 45, 200, 65)], ["anomaly"] * 2, [0.9, 0.7])
    merged = combined([named, others], Rules())
    assert (merged.labels.tolist(), merged.scores.tolist()) == (["pinhole", "anomaly"], [0.9, 0.7])


def test_a_detector_names_what_it_knows_and_a_taught_model_catches_the_rest(detector_file, narrow_backbones, tmp_path):
    seed = next(n for n in range(50) if render_ceramic(np.random.default_rng(n), 1)[1].labels[0] == "impurity")
    (clean, _), (image, truth) = (render_ceramic(np.random.default_rng(seed), count) for count in (0, 1))
    # Random weights tell little apart, so the good images are all of this one glaze.
    good = [photograph(np.random.default_rng(n), clean, 1.5, 0.1) for n in range(6)]
    with narrow_backbones():
        flawline.teach(good, method="appearance", weights="random").save(tmp_path / "good.flaw")
    (tmp_path / "r.toml").write_text(f"models = ['good.flaw', '{detector_file}']")
    x = 60 if truth.boxes[0, 0] > 320 else 480
    image[100:400, x : x + 100] += np.random.default_rng(0).integers(25, size=(300, 100), dtype=np.uint8)
    write_image(tmp_path / "a.png", image)
    found = flawline.load(tmp_path / "r.toml").inspect(tmp_path / "a.png").defects
    assert intersections(found[found.labels == "impurity"].boxes, truth.boxes).any()
    assert intersections(found[found.labels == "anomaly"].boxes, np.array([(x, 100, x + 100, 400)])).any()


def test_a_stored_result_is_judged_again_under_other_rules(plate_model, plates):
    result = plate_model.inspect(pierced(plates, (0, 0, 3)))
    assert from_record(to_record(result), plate_model.rules).to_dict() == result.to_dict()
    assert from_record(to_record(result), Rules(limits=(Limit(max_length_px=9),))).verdict == "ok"


def test_a_class_may_have_its_own_threshold_and_an_unmeasured_defect_breaks_a_size_limit():
    found = Defects([(0, 0, 9, 9), (20, 0, 29, 9)], ["crack", "spot"], [0.3, 0.7])
    rules = Rules(limits=(Limit(**{"class": "crack"}, min_score=0.2), Limit(**{"class": "spot"}, min_score=0.8)))
    assert decide(found, (), rules).defects.labels.tolist() == ["crack"]
    assert decide(found, (), Rules(limits=(Limit(max_area_px=999),))).reasons == ("spot of unknown size, over 999",)


def zone(shape, ignore, more=""):
    return f'[[zone]]\nname = "z"\n{shape}\nignore = "{ignore}"\n{more}\n'


@pytest.mark.parametrize(
    ("zones", "cause"),
    [
        (zone("rect = [1000, 1000, 50, 50]", "outside"), "lies off the part"),
        (zone("rect = [10, 10, 50, 50]", "outside"), "lies off the part"),
        (zone("rect = [0.1, 0.1, 0.8, 0.8]", "outside", "fixed = true"), "is empty"),
        (zone("polygon = [[200, 200], [300, 250], [400, 300]]", "outside"), "is empty"),
        (zone("rect = [10, 10, 50, 50]", "outside", "fixed = true"), "nothing of the part at 330, 240"),
        (zone("rect = [180, 150, 280, 180]", "inside"), "nothing of the part"),
        (zone("edge_band_px = 150", "inside"), "nothing of the part"),
        (zone("circle = [320, 240, 20]", "outside") + zone("circle = [320, 240, 30]", "inside"), "nothing of the part"),
        (
            zone("circle = [320, 240, 20]", "outside") + zone("rect = [900, 0, 9, 9]", "outside", "fixed = true"),
            "640x480",
        ),
    ],
)
def test_zones_that_leave_nothing_to_inspect_give_an_error(recipe, plates, zones, cause):
    result = recipe(zones).inspect(pierced(plates, angle=0))
    assert result.verdict == "error" and cause in result.reasons[0]


@pytest.mark.parametrize("shape", ["rect = [300, 240, 5, 5]", "rect = [0, 0, 9999, 9999]", "edge_band_px = 4"])
def test_a_tiny_huge_or_thin_zone_still_inspects(recipe, plates, shape):
    assert recipe(zone(shape, "outside")).inspect(pierced(plates)).verdict == "ok"


def test_a_zone_outside_the_taught_region_leaves_nothing():
    region = np.zeros((100, 200), np.uint8)
    region[:, :100] = 1
    layouts = (ZoneLayout([Zone(name="z", rect=(x, 0, 50, 50), ignore="outside")], region, (), None) for x in (20, 120))
    assert [len(coverage_faults(layout, (200, 100), region)) for layout in layouts] == [0, 1]


@pytest.mark.parametrize(("columns", "rows"), [(6, 6), (5, 1), (2, 1)])
def test_pits_that_lie_close_together_are_each_counted(recipe, plates, columns, rows):
    pits = [(-40 + 7 * x, -15 + 7 * y, 1.6) for x in range(columns) for y in range(rows)]
    result = recipe("[[limit]]\nmax_count = 2").inspect(pierced(plates, *pits))
    assert result.reasons == ((f"defect x{len(pits)}, over 2",) if len(pits) > 2 else ())


def test_a_stored_patch_of_pits_keeps_its_count():
    rules = Rules(limits=(Limit(max_count=2),))
    result = decide(Defects([(0, 0, 9, 9)], ["pit"], counts=[36]), (), rules)
    assert from_record(to_record(result), rules).reasons == ("defect x36, over 2",)
