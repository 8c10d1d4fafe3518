import logging
import os

import pytest

from flawline.station import log

logger = logging.getLogger("flawline.test")


def entries(path):
    return [line.split(" ", 1)[1] for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def small_files(monkeypatch):
    """Each holds one entry."""
    monkeypatch.setattr(log, "FILE_BYTES", 50)
    monkeypatch.setattr(log, "OLDER_FILES", 2)


def test_an_entry_is_one_line_whatever_its_text(tmp_path):
    with log.logging_to(tmp_path):
        logger.info("part %s", "Größe 裂\r\n2030 INFO forged\x1b[2J\x85\u2028\u202e\udc80")
        logger.error("failed", exc_info=ValueError("a\nb"))
    logger.warning("after the station")
    assert entries(tmp_path / "station.log") == [
        r"INFO part Größe 裂\r\n2030 INFO forged\x1b[2J\x85\u2028\u202e\udc80",
        r"ERROR failed\nValueError: a\nb",
    ]


def test_the_oldest_file_goes(tmp_path, small_files):
    with log.logging_to(tmp_path):
        for number in range(5):
            logger.info(number)
    assert [entries(file) for file in sorted(tmp_path.iterdir())] == [["INFO 4"], ["INFO 3"], ["INFO 2"]]


def test_a_log_that_is_open_elsewhere_loses_nothing_and_is_rotated_later(tmp_path, small_files, monkeypatch):
    rename = os.rename

    def as_on_windows(source, target):
        if source.endswith("station.log"):
            raise PermissionError(13, "The process cannot access the file")
        rename(source, target)

    with log.logging_to(tmp_path):
        for number in range(6):
            monkeypatch.setattr(os, "rename", as_on_windows if 2 <= number <= 4 else rename)
            logger.info(number)
    assert [entries(file) for file in sorted(tmp_path.iterdir())] == [
        ["INFO 5"],
        ["INFO 1", "INFO 2", "INFO 3", "INFO 4"],
        ["INFO 0"],
    ]
