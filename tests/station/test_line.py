import sqlite3
import sys
import threading
import time
from contextlib import closing

import cv2
import pytest

from flawline.station.config import StationSettings
from flawline.station.line import Line, Submission


@pytest.fixture
def line(plate_file, tmp_path):
    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path), queue=2))) as line:
        yield line


def test_overload_and_lateness_are_recorded_errors(line, plates, wait_for):
    gate, good = threading.Event(), plates((330, 240, 25))
    slow = line.submit(Submission(lambda: gate.wait() and good, "test", deadline=time.monotonic() + 0.5))
    time.sleep(0.6)
    answers = [slow, *(line.submit(Submission(good, "test")) for _ in range(3))]
    assert line.not_ready() == ["the queue is full"]
    gate.set()
    assert [line.records.get(answer.result()["id"])["verdict"] for answer in answers] == ["error", "ok", "ok", "error"]


def test_a_full_disk_gives_errors_and_drops_ready_until_there_is_room(line, plates, wait_for):
    def allow(pages):
        with line.database.writing() as writer:
            writer.execute(f"PRAGMA max_page_count = {pages}")

    allow(1)
    answers = [line.submit(Submission(plates((330, 240, 25)), "test", "x" * 5000)).result() for _ in range(2)]
    assert [(answer["id"], answer["verdict"]) for answer in answers] == [
        (None, "error")
    ] * 2 and "cannot be stored" in line.not_ready()[0]
    assert answers[0]["reasons"][0].endswith("free some space")
    allow(10**6)
    wait_for(lambda: not line.not_ready())


@pytest.mark.parametrize(
    ("change", "alarm"),
    [
        (lambda image: (image * 0.8).astype("uint8"), "brightness is 8"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 1.5), "sharpness is"),
    ],
)
def test_drift_is_noticed_within_fifty_parts(line, plates, wait_for, change, alarm):
    images = [plates((330, 240, 37 * n), seed=n) for n in range(10)]
    for image in images * 5:
        line.submit(Submission(image, "test")).result()
    assert line.alarms() == []
    for image in images * 3:
        line.submit(Submission(change(image), "test")).result()
    assert line.alarms()[0].startswith(alarm)


def test_many_rejects_raise_an_alarm(line, plates, wait_for):
    for _ in range(50):
        line.submit(Submission("no image", "test")).result()
    assert wait_for(line.alarms) == ["100% of the last 50 parts did not pass"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody delete an open database")
def test_a_deleted_database_asks_for_a_copy(line):
    line.database.path.unlink()
    (reason,) = line.submit(Submission("no image", "test")).result()["reasons"]
    assert reason.endswith("stop the station and put back a copy") and line.not_ready() == [reason]


def test_a_database_that_another_program_locks_asks_to_close_it(line):
    with line.database.writing() as writer:
        writer.execute("PRAGMA busy_timeout = 0")
    with closing(sqlite3.connect(line.database.path)) as viewer:
        viewer.execute("BEGIN IMMEDIATE")
        (reason,) = line.submit(Submission("no image", "test")).result()["reasons"]
    assert reason.endswith("close the programs that have station.sqlite open")


def test_a_refusal_stands_until_a_later_part_has_its_result(line):
    earlier = Submission("no image", "test")
    line.note_refusal("overloaded")
    line.submit(earlier).result()
    assert line.refusal == "overloaded"
    line.submit(Submission("no image", "test")).result()
    assert line.refusal is None
