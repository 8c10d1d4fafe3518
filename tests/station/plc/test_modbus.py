import re
import shutil
import subprocess
import time

import cv2
import pytest

READY, TRIGGER_ACK, BUSY, VALID, HEARTBEAT, RECIPE, VERDICT, CODE, PART = 100, 101, 102, 103, 104, 105, 110, 111, 113


class Poller:
    """Debian's mbpoll, as the PLC."""

    def __init__(self, path, port, wait_for):
        self.words, self.wait_for = [path, "-1", "-0", "-p", str(port)], wait_for

    def write(self, address, *values):
        return subprocess.run(
            [*self.words, "-r", str(address), "127.0.0.1", *map(str, values)], capture_output=True
        ).returncode

    def read(self):
        text = subprocess.run(
            [*self.words, "-r", "100", "-c", "24", "127.0.0.1"], capture_output=True, text=True
        ).stdout
        return {int(address): int(value) for address, value in re.findall(r"\[(\d+)\]:\s+(\d+)", text)}

    def until(self, register, value):
        return self.wait_for(lambda: (registers := self.read())[register] == value and registers)

    def part(self, number):
        self.write(0, 1, 0, 0, number)
        result = self.until(VALID, 1)
        self.write(0, 0, 1)
        return result


@pytest.fixture
def plc(station, program, free_port, wait_for, files, plate_file, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "parts.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 25, (640, 480))
    for file in files[:2] * 3:
        writer.write(cv2.imread(str(file)))
    writer.release()
    shutil.copy(plate_file, tmp_path / "m.flaw")
    (tmp_path / "lax.toml").write_text("models = ['m.flaw']\n[[limit]]\nmax_count = 1")

    def start(deadline_ms=5000):
        poller = Poller(program("mbpoll"), port := free_port(), wait_for)
        server = station(
            f"recipes = ['lax.toml']\n[video]\nsource = 'parts.avi'\ntrigger = 'software'\n"
            f"[plc]\nport = {port}\ndeadline_ms = {deadline_ms}"
        )
        poller.until(READY, 1)
        return poller, server

    return start


def test_the_handshake(plc):
    poller, server = plc()
    first = poller.read()
    assert (first[VALID], first[VERDICT]) == (0, 0) and poller.write(VERDICT, 1) != 0
    poller.write(0, 1, 0, 1, 7)
    result = poller.until(VALID, 1)
    assert [result[key] for key in (TRIGGER_ACK, BUSY, VERDICT, CODE, 112, PART)] == [1, 0, 1, 0, 1, 7]
    assert [(result[key] << 16 | result[key + 1]) / 1000 for key in (116, 118, 120)] == pytest.approx(
        [330, 240, 25], abs=0.1
    )
    poller.write(0, 1, 1)
    time.sleep(0.3)
    held = poller.read()
    assert (held[VALID], held[VERDICT]) == (0, 0) and held[HEARTBEAT] > first[HEARTBEAT]
    poller.write(0, 0, 0)
    assert [(bad := poller.part(8))[VERDICT], bad[CODE]] == [2, 1]
    assert [(result["part_id"], result["verdict"]) for result in server.results()] == [("65543", "ok"), ("8", "ng")]


def test_an_overrun_or_an_unknown_recipe_is_an_error_and_a_known_one_is_switched_to(plc):
    poller, _ = plc()
    poller.write(0, 1, 0, 0, 1)
    poller.until(VALID, 1)
    poller.write(0, 0)
    assert [(overrun := poller.part(2))[VERDICT], overrun[PART]] == [3, 2]
    poller.write(4, 9)
    assert (poller.read()[READY], poller.part(3)[VERDICT]) == (0, 3)
    poller.write(4, 2)
    assert (poller.until(READY, 1)[RECIPE], poller.part(4)[VERDICT]) == (2, 1)


def test_a_late_result_is_an_error_for_the_plc_and_in_the_records(plc):
    poller, server = plc(deadline_ms=0.5)
    assert poller.part(1)[VERDICT] == 3 and server.wait_for_results(1)[0]["verdict"] == "error"
    assert poller.read()[VALID] == 0
