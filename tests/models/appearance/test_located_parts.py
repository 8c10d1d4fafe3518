"""Parts that are located and then looked at: rendered screws, whose thread starts anywhere, and discs in a gripper."""

import cv2
import numpy as np
import pytest

import flawline
from flawline import FlawlineError
from flawline.core.progress import MessageLog
from flawline.models.appearance.training.finder import follows_region, learn_finder
from flawline.models.options import TeachingImage, TeachOptions
from flawline.samples.drawing import circle, fill, photograph, smooth_noise

SIZE = 320, 280


def placed(points, x, y, angle, scale=1.0):
    matrix = cv2.getRotationMatrix2D((0, 0), angle, scale)
    return np.asarray(points, float) @ matrix[:, :2].T + (x, y)


def screws(seed, *poses, scale=1.0, nick=0.0):
    """Dark screws on a bright belt, each at x, y and degrees. A `nick` of 1 is a bright mark on the shank."""
    random, light = np.random.default_rng(seed), np.full(SIZE[::-1], 200.0)
    for pose in poses:
        along = np.linspace(-10, 70, 161)
        thread = (10 + 4 * np.sin(along * 0.7 + random.uniform(0, 7))) * np.minimum(1, (72 - along) / 20)
        side = np.vstack([[(-70, 24), (-62, 24), (-50, 10)], np.column_stack([along, thread])])
        light -= 130 * fill(SIZE, placed(np.vstack([side, side[::-1] * (1, -1)]), *pose, scale))
        light += 90 * nick * fill(SIZE, placed(circle(-30, 0, 5), *pose, scale))
    return photograph(random, light, 1.5)


def disc(seed, angle, holes=((-40, 0), (35, 15), (0, -45)), turns=True):
    """A disc in a gripper. One that never `turns` is a boss on a plate."""
    random = np.random.default_rng(seed)
    x, y = np.add((160, 130), turns * random.uniform(-6, 6, 2))
    gripper = fill(SIZE, np.array([(-5, 120), (330, 120), (330, 300), (-5, 300)]))
    light = 10 + gripper * (210 + 10 * smooth_noise(np.random.default_rng(0), SIZE, 6))
    cover = fill(SIZE, circle(x, y, 85))
    face = 130 - 30 * fill(SIZE, circle(x, y, 68), circle(x, y, 64))
    face -= 80 * sum(fill(SIZE, placed(circle(*hole, 8), x, y, angle * turns)) for hole in holes)
    return photograph(random, light * (1 - cover) + face * cover, 1.5)


def teaching(images):
    return [TeachingImage(f"{number}.png", lambda image=image: image) for number, image in enumerate(images)]


def taught_screws(count):
    return [screws(0, (159.5, 139.5, 0))] + [screws(n, (130 + 5 * n, 140, 47 * n)) for n in range(1, count)]


@pytest.fixture(scope="module")
def screw_model(tmp_path_factory):
    """Taught as users teach: with the Hub's weights, and opened from its file."""
    images = [*taught_screws(12), screws(12)]
    model = flawline.teach(images, method="appearance", progress=(log := MessageLog()))
    assert "image 13 is left out: it does not show the whole part" in log.messages[0]
    model.save(path := tmp_path_factory.mktemp("screw") / "screw.flaw")
    return flawline.load(path)


@pytest.mark.parametrize("pose", [(150, 130, 20), (200, 150, -115), (110, 160, 170)])
def test_a_part_passes_at_any_pose_and_its_defect_is_found_where_it_lies(screw_model, pose):
    (part,) = (result := screw_model.inspect(screws(20, pose))).parts
    # The thread, whose pitch is 9 px, pulls the match along the screw.
    assert result.verdict == "ok" and (part.x, part.y) == pytest.approx(pose[:2], abs=4)
    assert part.angle == pytest.approx(pose[2], abs=1)
    result = screw_model.inspect(screws(21, pose, nick=1.0))
    x0, y0, x1, y1 = result.defects[0].box
    x, y = placed([(-30, 0)], *pose)[0]
    assert result.parts[0].verdict == "ng" and x0 < x < x1 and y0 < y < y1 and max(x1 - x0, y1 - y0) < 70
    assert result.heat[round(y / 8), round(x / 8)] > 128 > result.heat[0, 0]


def test_a_missing_doubled_wrongly_sized_or_cut_part_does_not_pass(screw_model):
    assert screw_model.inspect(screws(22)).reasons == ("no part found",)
    assert screw_model.inspect(screws(23, (160, 70, 5), (160, 210, 170))).reasons == ("2 parts found, 1 expected",)
    assert "wrong size" in screw_model.inspect(screws(24, (160, 140, 30), scale=1.12)).defects.labels
    assert screw_model.inspect(screws(25, (160, 140, 30), scale=1.03)).verdict == "ok"
    assert screw_model.inspect(screws(26, (60, 140, 0))).verdict != "ok"


def test_an_unknown_object_beside_the_part_rejects_it_and_a_speck_does_not(screw_model):
    scenes = [cv2.circle(screws(27, (160, 80, 0)), (160, 220), radius, 70, -1) for radius in (2, 25)]
    assert [list(screw_model.inspect(scene).defects.labels) for scene in scenes] == [[], ["unknown object"]]


def test_add_takes_in_a_located_part_and_refuses_an_empty_belt(screw_model):
    nicked = (screws(28, (150, 130, 60), nick=depth) for depth in np.arange(0.04, 1, 0.04))
    marked = next(image for image in nicked if screw_model.inspect(image).verdict == "ng")
    added = flawline.teach([marked], add_to=screw_model)
    assert [model.inspect(marked).verdict for model in (screw_model, added)] == ["ng", "ok"]
    with pytest.raises(FlawlineError, match="does not show the taught part"):
        flawline.teach([screws(29)], add_to=screw_model)


def pose_labels(finder, image):
    (view,) = finder.views(image)
    defects = finder.pose_defects(view, finder.part(view, image.shape))
    return list(defects.labels[defects.scores >= 0.5])


def test_a_part_is_misplaced_beyond_its_angle_or_outside_the_nest_that_it_was_taught_in():
    nested = teaching(screws(n, (120 + n % 3, 140, n % 4)) for n in range(10))
    finder = learn_finder(nested, None, None, TeachOptions(max_angle=10))
    poses = (122, 141, 8), (122, 141, -16), (200, 141, 0)
    assert [pose_labels(finder, screws(30, pose)) for pose in poses] == [[], ["misplaced part"], ["misplaced part"]]


def test_a_disc_is_told_from_its_gripper_and_turned_upright_by_its_holes():
    finder = learn_finder(teaching(disc(n, 50 * n) for n in range(6)), None, None, TeachOptions())
    assert finder.body.sum() == pytest.approx(np.pi * 85**2, rel=0.04)
    for angle in (-140, 15, 100):
        (view,) = finder.views(image := disc(9, angle))
        assert finder.part(view, image.shape).angle == pytest.approx(angle, abs=1.5)


def test_a_symmetric_part_takes_the_angle_nearest_to_zero():
    holes = (-40, 0), (40, 0)
    finder = learn_finder(teaching(disc(n, 50 * n, holes) for n in range(6)), None, None, TeachOptions())
    angles = [finder.part(finder.views(disc(seed, 150, holes))[0], SIZE[::-1]).angle for seed in range(6)]
    assert angles == pytest.approx([-30] * 6, abs=2)


def test_a_round_boss_a_still_print_or_dust_on_a_larger_part_is_not_taken_for_the_part():
    bosses = teaching(disc(n, 0, turns=False) for n in range(6))
    prints = teaching(screws(n, (160, 140, 0)) for n in range(6))
    dusty = teaching(cv2.circle(screws(n), (50 + 30 * n, 90), 3, 50, -1) for n in range(6))
    assert [learn_finder(images, None, None, TeachOptions()) for images in (bosses, prints, dusty)] == [None] * 3


def test_a_dim_side_without_edges_is_inspected_and_the_background_is_not():
    def dim_block(seed):
        x = 60 + 8 * seed
        bright = fill(SIZE, np.array([(x, 60), (x + 160, 60), (x + 160, 220), (x, 220)]))
        hollow = fill(SIZE, np.array([(x + 12, 72), (x + 148, 72), (x + 148, 208), (x + 12, 208)]))
        bright[125:155, : x + 20] = 0
        return photograph(np.random.default_rng(seed), 20 + 100 * bright * (1 - hollow), 1.5)

    finder = learn_finder(teaching(map(dim_block, range(5))), None, None, TeachOptions())
    assert finder.region[20:-20, 20:-20].all() and not finder.region[0].any()


def test_a_view_shows_plain_background_beyond_the_frame():
    finder = learn_finder(teaching(taught_screws(5)), None, None, TeachOptions())
    scene = screws(32, (71, 140, 0))
    scene[130:150, 0] = 120
    (view,) = finder.views(scene)
    assert view.in_frame(np.zeros((1, 2)))[0, 0] < -3 and (view.pixels[:, 0] == 200).all()


def test_a_part_is_found_by_one_region_and_inspected_in_another():
    images, (head, shank) = teaching(taught_screws(6)), np.zeros((2, *SIZE[::-1]), bool)
    head[105:175, 75:150] = shank[125:155, 180:220] = True
    (view,) = learn_finder(images, shank, head, TeachOptions()).views(screws(31, (150, 150, 90)))
    assert view.pixels.shape == (30, 40)
    assert view.in_frame(np.array([(19.5, 14.5)]))[0] == pytest.approx((150, 110), abs=1.5)
    still = teaching(screws(n, (159.5, 139.5, 0)) for n in range(4))
    assert follows_region(images, head, TeachOptions()) and not follows_region(still, head, TeachOptions())
    noise = teaching(np.random.default_rng(n).integers(255, size=SIZE[::-1], dtype=np.uint8) for n in range(6))
    with pytest.raises(FlawlineError, match="not found in the other images"):
        learn_finder(noise, None, head, TeachOptions())
