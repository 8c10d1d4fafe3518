import json
import re
import shutil
import subprocess
import time

import cv2
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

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
        return self.wait_for(lambda: (own := self.read())[register] == value and own)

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
        own = station(
            f"recipes = ['lax.toml']\n[video]\nsource = 'parts.avi'\ntrigger = 'software'\n"
            f"[plc]\nport = {port}\ndeadline_ms = {deadline_ms}"
        )
        poller.until(READY, 1)
        return poller, own

    return start


def test_the_handshake(plc):
    poller, own = plc()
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
    assert [(r["part_id"], r["verdict"]) for r in own.results()] == [("65543", "ok"), ("8", "ng")]


def test_an_overrun_or_an_unknown_recipe_is_an_error_and_a_known_one_is_switched_to(plc):
    poller, _ = plc()
    poller.write(0, 1, 0, 0, 1)
    poller.until(VALID, 1)
    poller.write(0, 0)
    assert [(own := poller.part(2))[VERDICT], own[PART]] == [3, 2]
    poller.write(4, 9)
    assert (poller.read()[READY], poller.part(3)[VERDICT]) == (0, 3)
    poller.write(4, 2)
    assert (poller.until(READY, 1)[RECIPE], poller.part(4)[VERDICT]) == (2, 1)


def test_a_late_result_is_an_error_for_the_plc_and_in_the_records(plc):
    poller, own = plc(deadline_ms=0.5)
    assert poller.part(1)[VERDICT] == 3 and own.wait_for_results(1)[0]["verdict"] == "error"
    assert poller.read()[VALID] == 0


def test_mqtt_sends_what_the_broker_missed_and_has_a_last_will(station, program, free_port, wait_for, files, tmp_path):
    port, heard = free_port(), []
    (tmp_path / "broker.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\npersistence true\n"
        f"persistence_location {tmp_path}/\nuser root"
    )

    def broker():
        return subprocess.Popen([program("mosquitto"), "-c", tmp_path / "broker.conf"], stderr=subprocess.DEVNULL)

    listener = Client(CallbackAPIVersion.VERSION2, "listener", clean_session=False)
    listener.on_connect = lambda *_: listener.subscribe("line1/#", qos=1)
    listener.on_message = lambda *own: heard.append(own[2].payload)
    process = broker()
    try:
        listener.connect_async("127.0.0.1", port)
        listener.loop_start()
        own = station(f"[mqtt]\nhost = '127.0.0.1'\nport = {port}\ntopic = 'line1'")
        wait_for(lambda: b"online" in heard)
        answers = [own.inspect(files[0]).json()]
        wait_for(lambda: len(heard) >= 2)
        process.terminate()
        process.wait()
        answers += [own.inspect(file).json() for file in files]
        process = broker()
        wait_for(lambda: all(answer in [json.loads(text) for text in heard if text[:1] == b"{"] for answer in answers))
        heard.clear()
        own.kill()
        wait_for(lambda: b"offline" in heard)
    finally:
        listener.loop_stop()
        process.kill()
        process.wait()
