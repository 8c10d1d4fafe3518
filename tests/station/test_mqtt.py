import json
import socket
import threading
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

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
