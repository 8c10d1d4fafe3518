import csv
import io
import shutil
import sqlite3
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import cv2
import httpx
import pytest

from flawline import FlawlineError
from flawline.datasets.read import read_dataset
from flawline.station.config import StationSettings, read_settings
from flawline.station.line import Line, Submission
from flawline.station.storage.database import Database


def test_an_upload_gets_the_command_lines_answer_and_is_stored(station, cli, plate_file, files, tmp_path):
    own = station()
    answer = own.inspect(files[1], part_id="=A1").json()
    (line,) = cli("inspect", plate_file, files[1], "--json").lines
    assert {key: answer[key] for key in line} | {"ms": 0} == line | {"ms": 0, "image": "pierced.png"}
    assert own.get(f"/api/results/{answer['id']}").json() == answer and len(answer["model_hash"]) == 16
    assert own.inspect(tmp_path / "station.toml").json()["verdict"] == "error"
    assert [own.get(path).status_code for path in ("/api/results/9", "/api/results/x", "/ready", "/openapi.json")] == [
        404,
        422,
        200,
        200,
    ]
    assert [r["id"] for r in own.results(label="missing material", verdict="ng", part_id="=A1")] == [1]
    rows = list(csv.DictReader(io.StringIO(own.get("/api/results.csv").content.decode("utf-8-sig"))))
    assert [(row["part_id"], row["verdict"]) for row in rows] == [("'=A1", "ng"), ("", "error")]
    assert 'flawline_parts_total{verdict="ng"} 1.0' in own.get("/metrics").text
    assert (
        "cannot be opened"
        in cli("serve", plate_file, "--data-dir", tmp_path / "flawline-data", "--port", own.base_url.port + 1).err
    )


def test_other_sites_and_oversized_uploads_are_refused(station, files):
    own = station("upload_mb = 0.01")
    for headers in ({"host": "evil.example"}, {"origin": "http://evil.example"}, {"origin": "null"}):
        assert own.post("/api/recipe/back", headers=headers).status_code == 403
    assert own.inspect(files[0]).status_code == 413
    unsized = own.post(
        "/api/inspect",
        content=iter([b"--x\r\n\r\n" + bytes(20_000)]),
        headers={"content-type": "multipart/form-data; boundary=x"},
    )
    assert unsized.status_code == 413 and own.results() == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('host = "0.0.0.0"', "needs a token"),
        ("[plc]", "needs a .video. or .basler."),
        ("qeue = 3", "qeue: this key is unknown"),
    ],
)
def test_unsafe_or_misspelt_settings_are_refused(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(FlawlineError, match=cause):
        read_settings(tmp_path / "s.toml")


def test_every_answered_result_outlives_a_kill(station, files):
    own, answers = station(), []

    def send(client):
        with suppress(httpx.TransportError):
            while True:
                answers.append(own.inspect(files[client % 2], part_id=f"{client}-{len(answers)}").json())

    for wanted in (30, 60):
        with ThreadPoolExecutor(4) as pool:
            sending = pool.map(send, range(4))
            own.wait_for(lambda: len(answers) > wanted)  # noqa: B023
            own.kill()
            list(sending)
        own.start()
    assert all(own.get(f"/api/results/{answer['id']}").json() == answer for answer in answers)
    assert all(answer["verdict"] == ("ok", "ng")[int(answer["part_id"][0]) % 2] for answer in answers)


def test_the_budget_spares_corrected_images_and_corrections_export_as_a_data_set(station, files, tmp_path):
    own = station(f"ok_images = 1\nimage_budget_mb = {5.5 * files[0].stat().st_size / 1e6}")
    box = {"label": "pit", "box": [1, 2, 30, 40]}
    for correction in ({"verdict": "ng", "defects": [box]}, {"verdict": "ok"}, {"verdict": "ng"}):
        assert own.put(f"/api/results/{own.inspect(files[0]).json()['id']}/correction", json=correction).is_success
    for file in (files[0], files[0], *[files[1]] * 4):
        own.inspect(file)
    own.wait_for(
        lambda: sorted(int(path.stem) for path in tmp_path.glob("flawline-data/images/*/*.png")) == [1, 2, 3, 8, 9]
    )
    assert own.put("/api/results/4/correction", json={"verdict": "ng"}).status_code == 422
    zipfile.ZipFile(io.BytesIO(own.get("/api/corrections.zip").content)).extractall(tmp_path / "set")
    samples = read_dataset(tmp_path / "set").samples
    assert [(s.status, s.defects.boxes.tolist()) for s in samples] == [
        ("defective", [box["box"]]),
        ("good", []),
        ("defective", []),
    ]


def test_a_change_is_recorded_outlasts_a_restart_and_leaves_the_users_file_alone(station, plate_file, files, tmp_path):
    shutil.copy(plate_file, tmp_path / "m.flaw")
    (recipe := tmp_path / "r.toml").write_text("models = ['m.flaw']")
    own = station(model=recipe)
    assert own.patch("/api/recipe", json={"limit": [{"class": "nonsense", "max_count": 1}]}).status_code == 422
    assert own.patch("/api/recipe", json={"limit": [{"max_length_px": 10}]}).is_success
    own.stop()
    own.start()
    assert own.inspect(files[1]).json()["verdict"] == "ok" and recipe.read_text() == "models = ['m.flaw']"
    changes = own.get("/api/changes").json()
    assert [change["what"] for change in changes] == ["start", "changed", "start"] and "max_length_px" in changes[1][
        "text"
    ]


@pytest.fixture
def line(plate_file, tmp_path):
    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path), queue=2))) as own:
        yield own


def test_overload_and_lateness_are_recorded_errors(line, plates, wait_for):
    gate, good = threading.Event(), plates((330, 240, 25))
    slow = line.submit(Submission(lambda: gate.wait() and good, "test", deadline=time.monotonic() + 0.5))
    time.sleep(0.6)
    answers = [slow, *(line.submit(Submission(good, "test")) for _ in range(3))]
    assert line.not_ready() == ["the queue is full"]
    gate.set()
    assert [line.records.get(own.result()["id"])["verdict"] for own in answers] == ["error", "ok", "ok", "error"]


def test_a_full_disk_gives_errors_and_drops_ready_until_there_is_room(line, plates, wait_for):
    def allow(pages):
        with line.database.writing() as writer:
            writer.execute(f"PRAGMA max_page_count = {pages}")

    allow(1)
    answers = [line.submit(Submission(plates((330, 240, 25)), "test", "x" * 5000)).result() for _ in range(2)]
    assert [(own["id"], own["verdict"]) for own in answers] == [
        (None, "error")
    ] * 2 and "cannot be stored" in line.not_ready()[0]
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


def test_a_newer_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "station.sqlite")) as newer:
        newer.execute("PRAGMA user_version = 99")
    with pytest.raises(FlawlineError, match="schema 99"):
        Database(tmp_path)


def test_settings_may_be_typed_in_any_letter_case_but_not_twice(tmp_path):
    (path := tmp_path / "s.toml").write_text('Port = 8100\n[Basler]\nserial = "Ab"\nTrigger = "line1"')
    settings = read_settings(path)
    assert (settings.port, settings.basler.serial, settings.basler.trigger) == (8100, "Ab", "Line1")
    assert read_settings(path, port=9000).port == 9000
    path.write_text("port = 1\nPORT = 2")
    with pytest.raises(FlawlineError, match="PORT"):
        read_settings(path)
