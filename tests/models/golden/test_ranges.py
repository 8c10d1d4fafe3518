"""Regions of any shape, a region for locating, and ranges of angle and scale."""

import numpy as np
import pytest

import flawline
from flawline import FlawlineError
from flawline.core.limits import Limit
from flawline.core.progress import SILENT
from flawline.core.rules import Rules
from flawline.imaging.light import GreyMap
from flawline.imaging.silhouette import grown
from flawline.metrology.gauges import Gauge, GaugeSettings
from flawline.models.golden.training.teach import add_to_golden, teach_golden
from flawline.models.options import TeachingImage, TeachOptions
from flawline.samples.drawing import circle, fill
from flawline.samples.metal import HOLES

SIZE = 640, 480
UPRIGHT = 319.5, 239.5, 0
EXTRA_HOLE = (*HOLES, (0, 0, 3))


def teaching_images(images):
    return [TeachingImage(f"image {number}", image.copy) for number, image in enumerate(images, 1)]


def teach(images, region=None, locating=None, method="aligned", **options):
    grey_map = GreyMap.learn(images)
    return teach_golden(teaching_images(images), region, grey_map, method, TeachOptions(**options), SILENT, locating)


@pytest.mark.parametrize("count", [1, 3])
def test_a_plain_ring_is_compared_where_the_locating_pixels_place_it(plates, count):
    ring = fill(SIZE, circle(319.5, 239.5, 30), circle(319.5, 239.5, 12)) > 0.5
    images = [plates((319.5, 239.5, 40 * number), seed=number) for number in range(count)]
    model = teach(images, ring, np.ones_like(ring), allow_strays=True)
    pose = 300, 250, 70
    assert model.inspect(plates(pose, holes=EXTRA_HOLE)).verdict == "ok"
    assert model.inspect(plates(pose, holes=(*HOLES, (20, 0, 3)))).verdict == "ng"


def test_a_part_in_a_still_fixture_is_found_by_its_own_edges(plates):
    def held(pose, **changes):
        scene = plates(pose, **changes)
        scene[:, :100] = scene[:, -100:] = np.where(np.arange(480)[:, None] // 12 % 2, 20, 250)
        return scene

    disc = fill(SIZE, circle(319.5, 239.5, 165)) > 0.5
    model = teach([held(UPRIGHT)], disc, disc)
    result = model.inspect(held((330, 235, 75)))
    assert (result.verdict, result.parts[0].angle) == ("ok", pytest.approx(75, abs=0.1))
    assert model.inspect(held((330, 235, 75), holes=EXTRA_HOLE)).verdict == "ng"


def test_a_part_turned_too_far_is_misplaced_whatever_the_limits_on_blemishes(plates, tmp_path):
    teach([plates(UPRIGHT)], max_angle=10, min_size=500).save(tmp_path / "plate.flaw")
    model = flawline.load(tmp_path / "plate.flaw")
    model.rules = Rules(min_score=0.99, min_parts=1, limits=(Limit(max_count=9),))
    labels = [model.inspect(plates((320, 240, angle))).defects.labels.tolist() for angle in (-11, -9, 9, 11, 180)]
    assert labels == [["misplaced part"], [], [], ["misplaced part"], ["misplaced part"]]


def test_a_teaching_image_beyond_the_greatest_angle_is_named(plates):
    with pytest.raises(FlawlineError, match=r"image 2.*turned by 30\.0 degrees"):
        teach([plates(UPRIGHT), plates((320, 240, 30))], max_angle=10)


@pytest.mark.parametrize(("method", "max_scale"), [("aligned", 0.25), ("contour", 0.08)])
def test_a_nearer_or_farther_part_is_located_compared_and_gauged(plates, tmp_path, method, max_scale):
    teach([plates(UPRIGHT)], method=method, max_scale=max_scale).save(tmp_path / "plate.flaw")
    model = flawline.load(tmp_path / "plate.flaw")
    settings = GaugeSettings(name="bore", hole=(404.5, 279.5), nominal=40, minus=1, plus=1, unit="px")
    gauge = Gauge(settings, model.picture(0))
    for scale in 1 + max_scale * np.array([-0.95, -0.3, 0, 0.6, 0.95]):
        scene = plates((310, 245, 33), scale=scale, seed=1)
        result = model.inspect(scene)
        (part,) = result.parts
        assert result.verdict == "ok"
        assert (part.x, part.y, part.angle) == pytest.approx((310, 245, 33), abs=0.1)
        assert gauge.read(scene, part, 0, None).value == pytest.approx(40, abs=0.15)
        assert model.inspect(plates((310, 245, 33), scale=scale, holes=EXTRA_HOLE)).verdict == "ng"
    assert model.inspect(plates((310, 245, 33), scale=1.04 + max_scale)).verdict == "ng"


def test_a_range_of_sizes_that_the_user_did_not_ask_for_leaves_gauges_true(plates):
    model = teach([plates(UPRIGHT, scale=scale, seed=seed) for seed, scale in enumerate((1, 1.03, 0.97, 1.015))])
    settings = GaugeSettings(name="bore", hole=(404.5, 279.5), nominal=40, minus=1, plus=1, unit="px")
    (part,) = model.inspect(scene := plates((310, 245, 33), scale=1.03)).parts
    assert Gauge(settings, model.picture(0)).read(scene, part, 0, None).value == pytest.approx(41.2, abs=0.2)


@pytest.mark.parametrize(
    ("scales", "verdicts"),
    [
        ((1, 1.03, 0.97, 1.015, 0.99), ["ok", "ok", "ng"]),
        ((1, 1, 1, 1), ["ok", "ng", "ng"]),
        ((1, 1, 1.06, 1), ["ok", "ng", "ng"]),
    ],
)
def test_by_default_size_may_vary_as_much_as_the_good_images_show(plates, scales, verdicts):
    model = teach([plates((320, 240, 20 * number), scale=scale, seed=number) for number, scale in enumerate(scales)])
    assert [model.inspect(plates((310, 245, 33), scale=scale)).verdict for scale in (1, 1.028, 1.06)] == verdicts


def test_adding_keeps_the_ranges_unless_others_are_given(plates):
    model = teach([plates(UPRIGHT)], max_scale=0.05, max_angle=20)
    images = teaching_images([plates(UPRIGHT, scale=0.96)])
    model = add_to_golden(model, images, None, False, TeachOptions(), SILENT)
    assert [model.inspect(plates((320, 240, angle), scale=1.04)).verdict for angle in (15, 25)] == ["ok", "ng"]
    wider = add_to_golden(model, images, None, False, TeachOptions(max_scale=0.1, max_angle=30), SILENT)
    assert wider.inspect(plates((320, 240, 25), scale=1.09)).verdict == "ok"


@pytest.mark.parametrize(
    "objects", [[(470, 130, 80), (470, 330, 80)], [(470, 150, 110), (470, 370, 45)], [(400, 240, 60), (540, 240, 60)]]
)
def test_each_unknown_object_counts(plates, objects):
    model = teach([plates(UPRIGHT)])
    model.rules = Rules(min_parts=1, limits=(Limit.model_validate({"class": "unknown object", "max_count": 1}),))

    def beside(discs):
        strays = fill(SIZE, *(circle(*disc) for disc in discs))
        return model.inspect(plates((170, 240, 90), edit=lambda cover: np.maximum(cover, strays)))

    assert beside(objects[:1]).verdict == "ok"
    assert beside(objects).reasons == ("unknown object x2, over 1",)


def test_the_inspected_pixels_are_the_parts_own(plate_model, plates):
    scene = plates((170, 240, 90), (470, 240, 80))
    pixels, material = plate_model.inspected_pixels(scene), scene < 135
    assert pixels[grown(material, -1)].all()
    assert not pixels[~grown(material, 2)].any()
    assert not plate_model.inspected_pixels(plates()).any()
