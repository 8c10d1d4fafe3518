import os
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import cv2
import pytest

from flawline.core.errors import FlawlineError
from flawline.station.cameras.folder import _Watcher
from flawline.station.config import read_settings
from flawline.station.line import Line


class Folder:
    """A watched folder that is looked at only when the test says so."""

    def __init__(self, line):
        self.line, self._watcher = line, _Watcher(line, line.settings.folder)

    def look(self):
        for _ in range(2):
            self._watcher.look()

    def verdicts(self):
        """Let everything settle, and return all verdicts."""
        self.look()
        time.sleep(self.line.settings.folder.settle_seconds)
        for _ in range(2):
            self._watcher.inspect_until(time.monotonic() + 60, threading.Event())
        assert self._watcher._line_is_free(time.monotonic() + 60)
        return [answer["verdict"] for answer in reversed(self.line.records.page(99))]


@pytest.fixture
def watch(plate_file, tmp_path):
    (tmp_path / "in").mkdir()
    with ExitStack() as stack:

        def start(data_dir="data", path="in"):
            text = f"data_dir = '{data_dir}'\n[folder]\npath = '{path}'\nsettle_seconds = 0.05"
            (tmp_path / "station.toml").write_text(text)
            return Folder(stack.enter_context(closing(Line(plate_file, read_settings(tmp_path / "station.toml")))))

        yield start


@pytest.mark.parametrize("how", ["replaced", "overwritten", "removed"])
def test_a_file_that_goes_before_it_has_settled_is_inspected_and_raises_an_alarm(watch, files, tmp_path, how):
    folder, latest = watch(), tmp_path / "in" / "latest.png"
    for source in (files[1], files[0], files[1]):
        if how == "removed":
            latest.unlink(missing_ok=True)
            folder.look()
        if how == "replaced":
            source.copy(tmp_path / "next").replace(latest)
        else:
            latest.write_bytes(source.read_bytes())
        folder.look()
    assert folder.verdicts() == ["ng", "ok", "ng"]
    assert "latest.png was overwritten" in folder.line.warnings["files"]


@pytest.mark.parametrize("filled", [False, True])
def test_a_file_that_is_written_in_steps_and_renamed_is_one_part(watch, plates, tmp_path, filled):
    folder, content = watch(), cv2.imencode(".bmp", plates((320, 240, 0)))[1].tobytes()
    for length in (0, 5000, len(content) // 2, len(content)):
        (tmp_path / "in" / "new.bmp").write_bytes(content[:length].ljust(len(content) * filled, b"\0"))
        folder.look()
    (tmp_path / "in" / "new.bmp").rename(tmp_path / "in" / "1.bmp")
    assert folder.verdicts() == ["ok"] and not folder.line.alarms()


@pytest.mark.parametrize("data_dir", ["in/data", "in", "."])
def test_the_stations_own_images_are_no_parts(watch, files, tmp_path, wait_for, data_dir):
    folder = watch(data_dir)
    files[1].copy_into(tmp_path / "in")
    assert folder.verdicts() == ["ng"]
    wait_for(lambda: list((tmp_path / data_dir / "images").rglob("*.png")))
    assert folder.verdicts() == ["ng"]


def test_the_folder_of_stored_images_cannot_be_watched(watch):
    with pytest.raises(FlawlineError, match="stores its own images"):
        watch(path="data/images")


def test_a_folders_files_are_each_inspected_once_when_whole_and_again_when_overwritten(station, files, tmp_path):
    (folder := tmp_path / "in").mkdir()
    good, bad = (file.read_bytes() for file in files[:2])
    server = station("[folder]\npath = 'in'\nsettle_seconds = 0.2")
    with (folder / "a.png").open("wb", buffering=0) as slow:
        slow.write(good[:9000])
        time.sleep(1)
        slow.write(good[9000:])
    server.wait_for_results(1)
    (folder / "a.png").write_bytes(bad)
    server.wait_for_results(2)
    server.kill()
    (folder / "b.png").write_bytes(good)
    (folder / "c.png").write_bytes(good[:9000])
    server.start()
    assert [(result["part_id"], result["verdict"]) for result in server.wait_for_results(4)] == [
        ("a", "ok"),
        ("a", "ng"),
        ("b", "ok"),
        ("c", "error"),
    ]
    folder.rename(tmp_path / "gone")
    server.wait_for(lambda: server.get("/ready").status_code == 503)


@pytest.mark.parametrize("data_dir", ["in/data", "in"])
def test_a_look_does_not_list_the_stored_images(watch, tmp_path, data_dir):
    folder = watch(data_dir)
    (tmp_path / data_dir / "images/0").mkdir(parents=True)
    (tmp_path / "in/lot").mkdir()
    with patch("os.scandir", wraps=os.scandir) as scandir:
        folder.look()
    assert {Path(call.args[0]).name for call in scandir.call_args_list} == {"in", "lot"}
