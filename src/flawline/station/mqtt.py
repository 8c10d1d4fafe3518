"""Publishing results by MQTT. The records are the outbox, so what a broker missed is sent when it returns."""

import json
import logging
import sqlite3
import threading
import time
from contextlib import suppress

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from flawline.station.config import MqttSettings
from flawline.station.line import Line

_log = logging.getLogger(__name__)
_LAST_SENT_KEY = "sent by MQTT"
_BATCH_RESULTS = 20
"""As many as Paho keeps in flight at once by default."""
_POLL_SECONDS = 0.2
"""How soon a waiting publisher notices a stop or an outage."""
_RECONNECT_SECONDS = (1, 4)
"""The first and the longest pause between attempts to connect, which stay well under `OUTAGE_SECONDS`."""
_KEEPALIVE_SECONDS = 10
"""The broker sends the last will after one and a half times this much silence."""
_FAREWELL_SECONDS = 2
"""A stopping station waits this long for the broker to take its `offline`."""
OUTAGE_SECONDS = 10.0
"""A broker that is away or silent for this long raises an alarm. A restart and the reconnection take less."""


class _Publisher:
    def __init__(self, line: Line, settings: MqttSettings, stop: threading.Event) -> None:
        self._line = line
        self._settings = settings
        self._stop = stop
        self._state_topic = f"{settings.topic}/state"
        self._last_sent = line.database.recall(_LAST_SENT_KEY) or 0
        self._worked_at = time.monotonic()
        self._refusal: str | None = None
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.will_set(self._state_topic, "offline", qos=1, retain=True)
        self._client.on_connect = self._on_connect
        self._client.username_pw_set(settings.username, settings.password)
        if settings.tls:
            self._client.tls_set()
        self._client.reconnect_delay_set(*_RECONNECT_SECONDS)

    def run(self) -> None:
        self._client.connect_async(self._settings.host, self._settings.port, keepalive=_KEEPALIVE_SECONDS)
        self._client.loop_start()
        try:
            while not self._stop.is_set():
                self._line.recorded.clear()
                if not self._send_batch():
                    self._line.recorded.wait(_POLL_SECONDS)
                self._update_alarm()
        finally:
            with suppress(RuntimeError):
                farewell = self._client.publish(self._state_topic, "offline", qos=1, retain=True)
                farewell.wait_for_publish(_FAREWELL_SECONDS)
            self._client.disconnect()
            self._client.loop_stop()

    def _on_connect(self, client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        self._refusal = f"refuses the station ({reason})" if reason.is_failure else None
        if not reason.is_failure:
            _log.info("connected to the MQTT broker %s:%d", self._settings.host, self._settings.port)
            client.publish(self._state_topic, "online", qos=1, retain=True)

    def _send_batch(self) -> bool:
        """Send the oldest results that wait, and say whether the broker took any."""
        if not self._client.is_connected():
            return False
        # Paho raises RuntimeError for a message that met a broken connection. The batch is then sent again.
        with suppress(RuntimeError, sqlite3.Error):
            answers = self._line.records.after(self._last_sent, _BATCH_RESULTS)
            topic = f"{self._settings.topic}/result"
            for message in [self._client.publish(topic, json.dumps(answer), qos=1) for answer in answers]:
                while not message.is_published():
                    if self._stop.is_set():
                        return False
                    self._update_alarm()
                    message.wait_for_publish(_POLL_SECONDS)
            self._worked_at = time.monotonic()
            if answers:
                self._last_sent = answers[-1]["id"]
                self._line.database.remember(_LAST_SENT_KEY, self._last_sent)
                return True
        return False

    def _update_alarm(self) -> None:
        if time.monotonic() - self._worked_at < OUTAGE_SECONDS:
            self._line.warnings.pop("mqtt", None)
            return
        broker = f"the MQTT broker {self._settings.host}:{self._settings.port}"
        self._line.warnings["mqtt"] = f"{broker} {self._refusal or 'does not answer'}: results wait for it"


def publish_results(line: Line, settings: MqttSettings, stop: threading.Event) -> None:
    """Run until `stop`. An outage is an alarm; after it a result may arrive twice, and then has the same id."""
    _Publisher(line, settings, stop).run()
