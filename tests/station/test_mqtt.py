import json
import socket
import subprocess
import threading
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from flawline.core.decide import not_inspected
from flawline.station import mqtt
from flawline.station.config import MqttSettings
from flawline.station.storage.database import Database
from flawline.station.storage.records import Records

CONNECT, PUBLISH = 1, 3
ACCEPTED, NOT_AUTHORISED = b"\x20\x02\0\0", b"\x20\x02\0\x05"


class Broker:
    """As much of MQTT 3.1.1 as a publisher needs, with a `fault` that real brokers do not have on demand."""

    def __init__(self, listener, fault):
        self.listener, self.fault, self.client, self.result_ids = listener, fault, None, set()
        threading.Thread(target=self.run, daemon=True).start()

    def run(self):
        with suppress(OSError):
            while True:
                self.client = self.listener.accept()[0]
                with self.client, self.client.makefile("rb") as stream, suppress(OSError, IndexError):
                    while self.fault != "hangs up":
                        self.answer(stream)

    def answer(self, stream):
        kind, length, shift = stream.read(1)[0] >> 4, 0, 0
        while (byte := stream.read(1)[0]) > 127:
            length, shift = length | (byte & 127) << shift, shift + 7
        body = stream.read(length | byte << shift)
        if kind == CONNECT:
            self.client.sendall(NOT_AUTHORISED if self.fault == "refuses" else ACCEPTED)
        elif kind == PUBLISH and self.fault != "acknowledges nothing":
            topic_end = 2 + int.from_bytes(body[:2])
            self.client.sendall(b"\x40\x02" + body[topic_end : topic_end + 2])
            if body[:topic_end].endswith(b"/result"):
                self.result_ids.add(json.loads(body[topic_end + 2 :])["id"])

    def recover(self):
        client, self.fault = self.client, None
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("fault", "alarm"),
    [("hangs up", "does not answer"), ("acknowledges nothing", "does not answer"), ("refuses", "Not authorized")],
)
def test_an_outage_is_an_alarm_until_the_results_have_arrived(tmp_path, monkeypatch, wait_for, fault, alarm):
    monkeypatch.setattr(mqtt, "OUTAGE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(Database(tmp_path)) as database:
        line = SimpleNamespace(database=database, records=Records(database), recorded=threading.Event(), warnings={})
        for _ in range(25):
            line.records.add(not_inspected("no image"), source="test", recipe=1, recipe_hash="", model_hash="")
        broker, stop = Broker(listener, fault), threading.Event()
        settings = MqttSettings(host="127.0.0.1", port=listener.getsockname()[1])
        publisher = threading.Thread(target=mqtt.publish_results, args=(line, settings, stop))
        publisher.start()
        try:
            wait_for(lambda: broker.client and alarm in line.warnings.get("mqtt", ""))
            broker.recover()
            wait_for(lambda: broker.result_ids == set(range(1, 26)) and not line.warnings)
        finally:
            stop.set()
            publisher.join()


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
    listener.on_message = lambda client, userdata, message: heard.append(message.payload)
    process = broker()
    try:
        listener.connect_async("127.0.0.1", port)
        listener.loop_start()
        server = station(f"[mqtt]\nhost = '127.0.0.1'\nport = {port}\ntopic = 'line1'")
        wait_for(lambda: b"online" in heard)
        answers = [server.inspect(files[0]).json()]
        wait_for(lambda: len(heard) >= 2)
        process.terminate()
        process.wait()
        answers += [server.inspect(file).json() for file in files]
        process = broker()
        wait_for(lambda: all(answer in [json.loads(text) for text in heard if text[:1] == b"{"] for answer in answers))
        heard.clear()
        server.kill()
        wait_for(lambda: b"offline" in heard)
    finally:
        listener.loop_stop()
        process.kill()
        process.wait()
