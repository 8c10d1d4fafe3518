import time

import cv2
import numpy as np
import pytest

from flawline.samples.metal import HOLES
from flawline.station.cameras.passing import PartTracker

BELT, HEIGHT, WIDTH = 60, 240, 320
FORK = np.array([(-40, -30), (40, -30), (40, -12), (-10, -12), (-10, 12), (40, 12), (40, 30), (-40, 30)])
"""A part whose two prongs enter or leave the view as two objects."""
FORK_AREA = cv2.fillPoly(np.zeros((100, 100), np.uint8), [FORK + 50], 1).sum()


def grey_of(number):
    return 130 + 20 * number


def frame_of(places, seed=0, outline=FORK):
    frame = np.full((HEIGHT, WIDTH), BELT, np.uint8)
    for number, place in enumerate(places):
        cv2.fillPoly(frame, [np.rint(outline + place).astype(np.int32)], grey_of(number))
    return frame + np.random.default_rng(seed).integers(0, 3, frame.shape, np.uint8)


def row_at(distances, pitch, count, degrees=0, outline=FORK):
    """The frames of a row of parts whose first has come these distances, from 260 px before the centre."""
    heading = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    for seed, distance in enumerate(distances):
        places = [(WIDTH / 2, HEIGHT / 2) + heading * (distance - 260 - pitch * number) for number in range(count)]
        yield frame_of(places, seed, outline)


def row(step, pitch, count, degrees=0, outline=FORK):
    return row_at(np.arange(0, 520 + pitch * (count - 1) + step, step), pitch, count, degrees, outline)


def parts_in(frames):
    """The number of the one whole part in each picture, or "error"."""
    tracker = PartTracker()
    sightings = [sighting for frame in frames for sighting in tracker.update(frame)] + tracker.finish()
    return ["error" if isinstance(sighting, str) else number_in(sighting) for sighting in sightings]


def number_in(picture):
    bright = picture[picture > 100]
    return round((bright.mean() - grey_of(0)) / 20) if len(bright) == FORK_AREA else f"{len(bright)} px"


@pytest.mark.parametrize(
    ("step", "pitch", "degrees"),
    [(4, 86, 0), (16, 86, 180), (50, 90, 0), (90, 90, 180), (130, 100, 0), (170, 400, 0), (11, 66, 90), (40, 110, 215)],
)
def test_each_part_gets_one_picture_of_itself_alone(step, pitch, degrees):
    assert parts_in(row(step, pitch, 4, degrees)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("step", "pitch", "degrees"), [(43, 360, 0), (15, 300, 90), (107, 334, 180), (67, 349, 180)])
def test_a_part_that_comes_as_the_last_one_leaves_is_not_taken_for_it(step, pitch, degrees):
    assert parts_in(row(step, pitch, 4, degrees)) == [0, 1, 2, 3]


def test_a_belt_that_stops_at_once_from_speed_keeps_count():
    assert parts_in(row_at([*range(0, 400, 90), *[360] * 5, *range(450, 900, 90)], 200, 2)) == [0, 1]


def test_a_creeping_part_is_one_part():
    assert parts_in(row_at([0, *np.arange(55, 170, 0.4), *range(170, 530, 20)], 0, 1)) == [0]


def test_a_belt_that_stands_for_long_neither_invents_nor_loses_parts():
    distances = [*range(0, 280, 20), *[280] * 320, *range(280, 900, 20)]
    assert parts_in(row_at(distances, 110, 4)) == [0, 1, 2, 3]


def test_a_part_that_goes_back_and_forth_is_one_part():
    assert parts_in(row_at([*range(0, 340, 20), *range(340, 200, -20), *range(200, 540, 20)], 0, 1)) == [0]


def test_a_row_of_touching_parts_is_an_error():
    assert set(parts_in(row(20, 80, 6))) == {"error"}


def test_a_part_too_fast_to_be_seen_whole_is_an_error():
    assert set(parts_in(row_at([0, 110, 410, 710], 0, 1))) == {"error"}


def test_a_belt_so_fast_that_it_looks_like_a_slower_one_is_an_error():
    assert "error" in parts_in(row_at(range(-10, 2000, 280), 400, 4))


def test_a_part_wider_than_the_belt_in_view_gets_a_picture():
    plank = np.array([(-40, -200), (40, -200), (40, 200), (-40, 200)])
    assert parts_in(row(20, 120, 2, outline=plank)) == [f"{81 * HEIGHT} px"] * 2


def test_a_hand_that_reaches_in_is_no_part():
    assert parts_in(frame_of([(160, y)]) for y in [-50, -20, 0, 20, 0, -20, -50]) == []


def test_a_part_in_the_first_frame_is_told_of_and_the_later_ones_are_inspected():
    found = parts_in([frame_of([(160, 120)]), frame_of([]), *row(20, 120, 2)])
    assert found == ["error", 0, 1]


def test_a_video_gives_one_verdict_for_each_part_and_none_for_the_empty_belt(station, plates, tmp_path):
    belt = np.full((480, 3600), 220, np.uint8)
    for x, holes in ((900, HOLES), (1300, HOLES[:2]), (2400, HOLES)):
        belt[:, x - 200 : x + 200] = plates((200, 240, x), holes=holes, size=(400, 480))
    writer = cv2.VideoWriter(str(tmp_path / "belt.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 25, (640, 480), False)
    for start in range(0, 2960, 40):
        writer.write(np.ascontiguousarray(belt[:, start : start + 640]))
    writer.release()
    server = station("[video]\nsource = 'belt.avi'")
    server.wait_for_results(3)
    time.sleep(1)
    assert [result["verdict"] for result in server.results()] == ["ok", "ng", "ok"]


def test_a_part_that_stops_is_reported_once(plates):
    tracker, places = PartTracker(), [-200, -100, 0, 100, 200, *[280] * 20, 380, 480, 580, 680, 900]
    reported = [number for number, x in enumerate(places) if tracker.update(plates((x, 240, 0), seed=number))]
    assert len(reported) == 1 and reported[0] < 20 and tracker.finish() == []
