"""Publishing results by MQTT. The records are the outbox, so what a broker missed is sent when it returns."""

import json
import sqlite3
import threading
from contextlib import suppress

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from flawline.station.config import MqttSettings
from flawline.station.line import Line

_SENT = "sent by MQTT"
_BATCH = 20


def publish_results(line: Line, settings: MqttSettings, stop: threading.Event) -> None:
    """Run until `stop`. A result may arrive twice after an outage, and then has the same id."""
    state = f"{settings.topic}/state"
    client = Client(CallbackAPIVersion.VERSION2)
    client.will_set(state, "offline", qos=1, retain=True)
    client.on_connect = lambda *_: client.publish(state, "online", qos=1, retain=True)  # type: ignore[assignment]
    client.username_pw_set(settings.username, settings.password)
    if settings.tls:
        client.tls_set()
    client.reconnect_delay_set(1, 4)
    client.connect_async(settings.host, settings.port, keepalive=10)
    client.loop_start()
    sent = line.database.recall(_SENT) or 0
    while not stop.is_set():
        line.recorded.clear()
        if not (client.is_connected() and (answers := line.records.after(sent, _BATCH))):
            line.recorded.wait(0.2)
            continue
        with suppress(RuntimeError, sqlite3.Error):
            for message in [
                client.publish(f"{settings.topic}/result", json.dumps(answer), qos=1) for answer in answers
            ]:
                while not (message.is_published() or stop.is_set()):
                    message.wait_for_publish(0.2)
            if not stop.is_set():
                line.database.remember(_SENT, sent := answers[-1]["id"])
    with suppress(RuntimeError):
        client.publish(state, "offline", qos=1, retain=True).wait_for_publish(2)
    client.disconnect()
    client.loop_stop()
