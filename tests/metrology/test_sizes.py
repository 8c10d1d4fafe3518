import cv2
import numpy as np
import pytest

from flawline import Defects, FlawlineError
from flawline.core.boxes import turned
from flawline.metrology.calibration import Scale, calibrate
from flawline.metrology.sizes import measured, sizes_of
from flawline.samples.drawing import circle, fill, photograph, stroke, wandering_line

SIZE = 240, 240


def measure(cover, seed, slack=2, contrast=-60, scale=None):
    image = photograph(np.random.default_rng(seed), np.linspace(140, 170, SIZE[0]) + contrast * cover, 2)
    x, y, width, height = cv2.boundingRect((cover > 0.3).astype(np.uint8))
    return measured(
        image, Defects([(x - slack, y - slack, x + width + slack, y + height + slack)], ["mark"]), 0, scale
    )[0]


@pytest.mark.parametrize("wander", [0, 0.5], ids=["scratch", "curved crack"])
@pytest.mark.parametrize("seed", range(8))
def test_lines_of_known_size(seed, wander):
    random = np.random.default_rng(seed)
    length, width = random.uniform(50, 180), random.uniform(2.5, 7)
    cover = stroke(SIZE, wandering_line(random, np.array([120, 120]), length, wander), width)
    defect = measure(cover, seed, contrast=(-60, 60)[seed % 2])
    assert defect.length_px == pytest.approx(length + width, rel=0.05)
    assert defect.width_px == pytest.approx(width, abs=1)
    assert defect.area_px == pytest.approx(cover.sum(), rel=0.1)


@pytest.mark.parametrize("slack", [0, 8])
@pytest.mark.parametrize("radius", [5, 8.3, 20])
def test_pits_of_known_size_in_tight_and_loose_boxes(radius, slack):
    defect = measure(fill(SIZE, circle(120.3, 119.6, radius)), 0, slack, scale=Scale(mm_per_px=0.1))
    assert defect.length_px == pytest.approx(2 * radius, rel=0.05)
    assert defect.width_px == pytest.approx(2 * radius, abs=1)
    assert defect.area_px == pytest.approx(np.pi * radius**2, rel=0.1)
    assert (defect.length_mm, defect.area_mm2) == pytest.approx((defect.length_px / 10, defect.area_px / 100))


def test_a_broken_crack_is_as_long_as_its_ends_are_apart():
    cover = stroke(SIZE, np.array([(20.0, 100), (200, 130)]), 3)
    cover[:, 90:120] = 0
    assert measure(cover, 0).length_px == pytest.approx(185, rel=0.05)


@pytest.mark.parametrize("box", [(0, 0, 240, 240), (239.8, 0, 240, 0.2), (100, 100, 130, 120)])
def test_what_cannot_be_seen_is_given_the_size_of_its_box(box):
    noise = photograph(np.random.default_rng(0), np.full(SIZE, 150), 2)
    assert measured(noise, Defects([box], ["mark"]))[0].length_px > 0.8 * (box[2] - box[0])


def test_calibration_corrects_a_tilted_view_through_a_bent_lens():
    camera, bend = np.array([(700.0, 0, 399.5), (0, 700, 299.5), (0, 0, 1)]), np.array([-0.25, 0.05, 0, 0])

    def seen(points):
        board = np.pad(np.array(points, float), ((0, 0), (0, 1)))
        return cv2.projectPoints(board, np.array([0.15, -0.1, 0.05]), np.array([-60.0, -45, 135]), camera, bend)[0][
            :, 0
        ]

    side = np.linspace(0, 10, 6)[:-1]
    square = np.vstack(
        [
            np.column_stack(edge)
            for edge in ((side, 0 * side), (10 + 0 * side, side), (10 - side, 10 + 0 * side), (0 * side, 10 - side))
        ]
    )
    cover = sum(
        fill((800, 600), seen(square + np.array((10 * x, 10 * y)))) for x in range(12) for y in range(9) if (x + y) % 2
    )
    scale, error = calibrate(photograph(np.random.default_rng(0), 220 - 180 * cover, 1), 10)
    for line in ([(5, 5), (25, 5)], [(55, 40), (55, 60)], [(103, 69), (115, 85)]):
        assert np.linalg.norm(np.diff(scale.to_mm(seen(line)), axis=0)) == pytest.approx(20, rel=0.005)
    assert error < 0.2 and scale.faults((800, 600)) == () and "800x600" in scale.faults((400, 300))[0]
    with pytest.raises(FlawlineError, match="no checkerboard"):
        calibrate(np.full((200, 200), 100, np.uint8), 10)


def test_specks_above_a_bent_crack_do_not_keep_it_from_being_measured():
    cover = np.zeros((300, 300), np.float32)
    cover[140, 4:250:8] = cover[150:153, 10:290] = cover[150:290, 287:290] = 1
    lines, _, _ = sizes_of(cover)
    assert max(np.hypot(*np.diff(line, axis=0).T).sum() for line in lines) == pytest.approx(417, rel=0.02)


@pytest.mark.parametrize("bend", [0, -0.06, -0.25])
@pytest.mark.parametrize("square", [12, 30, 58])
def test_a_board_gives_right_sizes_in_the_corner_of_the_view_or_is_refused(square, bend):
    rays = (np.indices((960, 1280))[::-1].T - (639.5, 479.5)).transpose(1, 0, 2) / 1280
    # Each pixel's place on the board, whose squares are `square` pixels and as many millimetres wide.
    place = turned(640 * rays * (1 - bend * np.square(rays).sum(2, keepdims=True)), 0.06)
    cells = np.floor(place / square + (5, 3.5))
    dark = ((cells >= 0) & (cells < (10, 7))).all(2) & (cells.sum(2) % 2 == 0)
    view = cv2.resize(dark.astype(np.float32), (640, 480), interpolation=cv2.INTER_AREA)
    try:
        scale, _ = calibrate(photograph(np.random.default_rng(0), 200 - 160 * view, 2), square)
    except FlawlineError as error:
        assert "too little to give sizes" in error.cause and square < 58 and (square, bend) != (30, 0)
    else:
        true_mm = np.linalg.norm(place[40:42, 60:62].mean((0, 1)) - place[:2, :2].mean((0, 1)))
        assert np.linalg.norm(np.diff(scale.to_mm(np.array([(0, 0), (30, 20)])), axis=0)) == pytest.approx(
            true_mm, rel=0.03
        )
