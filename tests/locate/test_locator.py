import cv2
import numpy as np
import pytest

import flawline
from flawline.core.boxes import turned
from flawline.samples.drawing import circle, fill, photograph


def degrees_apart(first, second):
    return abs((first - second + 180) % 360 - 180)


@pytest.mark.parametrize("seed", range(12))
def test_a_pose_is_right_to_a_tenth_of_a_pixel_and_of_a_degree(plate_model, plates, seed):
    x, y, angle = np.random.default_rng(seed).uniform((200, 170, -180), (440, 310, 180))
    (pose,) = plate_model.locate(plates((x, y, angle), gain=0.7, seed=seed))
    assert np.hypot(pose.x - x, pose.y - y) < 0.1 and degrees_apart(pose.angle, angle) < 0.1


def test_the_pose_is_that_of_the_rois_centre_and_turns_counter_clockwise(plates):
    model = flawline.teach([plates((319.5, 239.5, 0))], roi=(170, 140, 320, 200))
    (pose,) = model.locate(plates((319.5, 239.5, 90)))
    assert (pose.x, pose.y, pose.angle) == pytest.approx((319.5, 229.5, 90), abs=0.1)


def test_many_parts_are_found_among_clutter_and_under_cover_in_a_scene_of_odd_size(plate_model, plates):
    poses = [(200 + 330 * (n % 4), 200 + 330 * (n // 4), 47 * n) for n in range(8)]
    scene = plates(*poses, size=(1433, 777))
    cv2.circle(scene, (120, 150), 60, 50, -1)
    cv2.rectangle(scene, (1370, 300), (1420, 700), 50, -1)
    found = plate_model.locate(scene)
    assert sorted((round(p.x), round(p.y), round(p.angle) % 360) for p in found) == sorted(poses)
    assert [p.score for p in found] == sorted((p.score for p in found), reverse=True) and found[-1].score < 0.95


@pytest.mark.parametrize(
    "scene", [np.full((480, 640), 200), np.random.default_rng(0).integers(256, size=(480, 640)), np.ones((3, 2))]
)
def test_nothing_is_found_where_nothing_is(plate_model, scene):
    assert plate_model.locate(scene.astype(np.uint8)) == []


KEYED_BORE = np.vstack([circle(0, 0, 40)[4:-3], [(52, -10), (52, 10)]])
SHAPES = {
    "needle": [np.array([(-150, -3), (130, -3), (150, 0), (130, 3), (-150, 3.0), (-150, 9), (-156, 9), (-156, -3)])],
    "gear": [circle(0, 0, np.tile([130.0, 130, 145, 145], 24)), KEYED_BORE],
    "washer": [circle(0, 0, 140), KEYED_BORE],
}


@pytest.mark.parametrize("name", SHAPES)
def test_thin_and_nearly_symmetric_parts_get_their_one_right_pose(name):
    def draw(angle):
        cover = fill(
            (640, 480), *(turned(ring, -np.radians(angle)) + np.array((319.5, 239.5)) for ring in SHAPES[name])
        )
        return photograph(np.random.default_rng(angle), 220 - 170 * cover, 2)

    model = flawline.teach([draw(0)])
    for angle in range(7, 360, 31):
        result = model.inspect(draw(angle))
        assert (result.verdict, len(result.parts)) == ("ok", 1) and degrees_apart(result.parts[0].angle, angle) < 1, (
            angle
        )
