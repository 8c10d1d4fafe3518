import json
from contextlib import closing

import pytest

from flawline.samples.metal import HOLES
from flawline.station import trial
from flawline.station.config import StationSettings
from flawline.station.line import Line, Submission

OVER_THE_HOLE = {"name": "logo", "rect": [300, 220, 40, 40]}
ELSEWHERE = {"name": "logo", "rect": [240, 220, 30, 30]}
SMALL = {"max_length_px": 10}


@pytest.fixture
def line(plate_file, tmp_path):
    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path)))) as started:
        yield started


@pytest.fixture(scope="module")
def lot(plates):
    """A good plate, and one with a hole too many at its centre, both far from where the plate was taught."""
    return [plates((380, 260, 115), holes=holes) for holes in (HOLES, (*HOLES, (0, 0, 3)))]


@pytest.fixture
def without_images(monkeypatch):
    monkeypatch.setattr(trial, "_INSPECTING_SECONDS", 0)


def verdicts(line, images):
    return [line.submit(Submission(image, "test")).result()["verdict"] for image in images]


def put_in_force(line, **keys):
    line.selection.change(lambda recipe: line.library.edited(recipe, keys), "changed")


def rewrite_record(line, number, edit):
    (row,) = line.database.rows("SELECT record FROM results WHERE id = ?", number)
    with line.database.writing() as writer:
        writer.execute("UPDATE results SET record = ? WHERE id = ?", (json.dumps(edit(json.loads(row[0]))), number))


def tried(line, **keys):
    outcome = trial.try_draft(line, line.library.edited(line.recipe, keys))
    return outcome.would_pass, outcome.would_fail, outcome.not_judged


@pytest.mark.parametrize(
    ("keys", "passes"),
    [
        ({"zone": [OVER_THE_HOLE | {"ignore": "inside"}]}, True),
        ({"zone": [ELSEWHERE | {"ignore": "inside"}]}, False),
        ({"zone": [ELSEWHERE | {"ignore": "outside"}]}, True),
        ({"zone": [OVER_THE_HOLE | {"ignore": "inside", "fixed": True}]}, False),
        ({"zone": [OVER_THE_HOLE], "limit": [SMALL | {"zone": "logo"}]}, True),
        ({"zone": [{"name": "rim", "edge_band_px": 5, "ignore": "outside"}]}, True),
    ],
)
def test_a_zone_is_tried_on_records_alone_as_it_would_judge_the_parts(line, lot, without_images, keys, passes):
    assert verdicts(line, [*lot, "no image"]) == ["ok", "ng", "error"]
    assert tried(line, **keys) == ([2] * passes, [], [])
    put_in_force(line, **keys)
    assert verdicts(line, lot) == ["ok", "ok" if passes else "ng"]


@pytest.mark.parametrize(
    "zone", [OVER_THE_HOLE | {"ignore": "inside"}, ELSEWHERE | {"ignore": "outside"}], ids=["inside", "outside"]
)
def test_what_a_removed_zone_hid_is_found_in_the_images_or_left_unjudged(line, lot, monkeypatch, zone):
    put_in_force(line, zone=[zone])
    assert verdicts(line, lot) == ["ok", "ok"]
    assert tried(line, zone=[]) == ([], [2], [])
    monkeypatch.setattr(trial, "_INSPECTING_SECONDS", 0)
    assert tried(line, zone=[]) == ([], [], [2, 1])
    assert tried(line, zone=[zone | {"name": "renamed"}]) == ([], [], [])


def test_a_near_miss_that_was_never_measured_is_not_counted_as_too_large(line, lot, monkeypatch):
    put_in_force(line, min_score=1, limit=[SMALL])
    assert verdicts(line, lot) == ["ok", "ok"]
    rewrite_record(line, 2, lambda record: record | {"sizes": [[None] * 6 for _ in record["sizes"]]})
    assert tried(line, min_score=0.5) == ([], [], [])
    assert tried(line, min_score=0.5, limit=[{"max_length_px": 2}]) == ([], [2], [])
    monkeypatch.setattr(trial, "_INSPECTING_SECONDS", 0)
    assert tried(line, min_score=0.5) == ([], [], [2])


def test_a_threshold_below_the_stored_near_misses_is_not_said_to_change_nothing(line, lot, without_images):
    put_in_force(line, limit=[SMALL | {"max_count": 1}])
    assert verdicts(line, lot[1:]) == ["ok"]
    assert tried(line, min_score=0.45) == ([], [], [])
    assert tried(line, min_score=0.3) == ([], [], [1])


def test_a_zone_that_leaves_nothing_to_inspect_fails_every_part(line, lot, without_images):
    assert verdicts(line, lot) == ["ok", "ng"]
    assert tried(line, zone=[{"name": "all", "rect": [0, 0, 640, 480], "ignore": "inside"}]) == ([], [1], [])


def test_a_count_is_tried_on_the_stored_number_of_marks_and_not_on_a_record_without_one(line, lot, without_images):
    assert verdicts(line, lot) == ["ok", "ng"]
    assert tried(line, limit=[{"max_count": 1}]) == ([2], [], [])
    rewrite_record(line, 2, lambda record: record | {"counts": [36] * len(record["counts"])})
    assert tried(line, limit=[{"max_count": 1}]) == ([], [], [])
    rewrite_record(line, 2, lambda record: {key: value for key, value in record.items() if key != "counts"})
    assert tried(line, limit=[{"max_count": 1}]) == ([], [], [2])
