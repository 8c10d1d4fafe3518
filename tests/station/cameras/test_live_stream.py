import itertools
import re
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import numpy as np
import pytest

from flawline.core.errors import FlawlineError
from flawline.station.cameras import live_stream
from flawline.station.cameras.camera import CameraBusy
from flawline.station.cameras.live_stream import FrameDispatcher
from flawline.station.cameras.video import VideoCamera

SDP = b"v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
ANSWERS = {
    b"DESCRIBE": b"Content-Type: application/sdp\r\nContent-Length: %d\r\n\r\n%s" % (len(SDP), SDP),
    b"SETUP": b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
}


def packed(*fields):
    """Join H.264 fields into bytes: text is bits, and a number is written in Exp-Golomb code."""
    bits = "".join(f if isinstance(f, str) else f"{f + 1:b}".zfill(2 * (f + 1).bit_length() - 1) for f in fields)
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def key_frame(light, number):
    """The two parameter sets and the slice of a picture that is one raw macroblock."""
    return [
        b"\x67\x42\xc0\x1f" + packed(0, 0, 2, 1, "0", 0, 0, "11001"),
        b"\x68" + packed(0, 0, "00", 0, 0, 0, "000", 0, 0, 0, "0001"),
        b"\x65" + packed(0, 7, 0, "0000", number % 2, "00", 0, 25) + light.tobytes() + b"\x80" * 129,
    ]


class RtspCamera:
    """Sends H.264 of a plain, noisy `grey` to one client on loopback, 25 times a second."""

    def __init__(self):
        self.grey, self.noise = 60, 4
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"rtsp://127.0.0.1:{self._listener.getsockname()[1]}/"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with self._listener, suppress(OSError):
            while True:
                with self._listener.accept()[0] as client:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    while request := re.match(rb"(\w+) .*?CSeq: (\d+)", client.recv(4096), re.S):
                        head = b"RTSP/1.0 200 OK\r\nCSeq: %s\r\nSession: 1\r\n" % request[2]
                        client.sendall(head + ANSWERS.get(request[1], b"\r\n"))
                        if request[1] == b"PLAY":
                            self._stream(client)

    def _stream(self, client):
        sequence, random = itertools.count(), np.random.default_rng(0)
        for number in itertools.count():
            light = self.grey + np.arange(256) % 2 + random.integers(0, 1 + self.noise, 256)
            for place, payload in enumerate(key_frame(light.astype(np.uint8), number)):
                header = struct.pack(">BBHII", 128, 96 | 128 * (place == 2), next(sequence), number * 3600, 1)
                client.sendall(b"$\0" + struct.pack(">H", 12 + len(payload)) + header + payload)
            time.sleep(0.04)


def test_a_trigger_gets_no_frame_from_before_it_and_none_from_a_frozen_stream():
    sender, failures = RtspCamera(), []

    def keep_reading():
        try:
            while True:
                camera.idle()
        except FlawlineError as error:
            failures.append(error)

    with closing(VideoCamera(sender.address)) as camera:
        assert camera.overlaps_triggers
        time.sleep(0.5)  # Frames pile up in the buffers.
        (reader := threading.Timer(0.3, keep_reading)).start()
        for grey in (200, 60, 200):
            sender.grey = grey
            assert (camera.grab().mean() > 128) == (grey > 128)
        sender.noise = 0
        time.sleep(0.2)
        with pytest.raises(FlawlineError):
            camera.grab()
        reader.join(60)
    assert "frozen" in str(failures[0])


def test_an_encoder_may_repeat_a_still_scene_between_key_frames():
    dispatcher, still, taken = FrameDispatcher("camera"), np.eye(4, dtype=np.uint8), []
    (trigger := threading.Thread(target=lambda: taken.append(dispatcher.take(60)))).start()
    for number in itertools.count():
        dispatcher.offer(
            still, stream_seconds=number / 25, read_seconds=0.04, decode_seconds=0.001, predicted=number > 0
        )
        trigger.join(0.001)
        if not trigger.is_alive():
            break
    assert taken[0] is still


@pytest.mark.parametrize(
    ("interval_ms", "triggers_ms", "frames_ms"),
    [
        (40, [10, 20, 90, 250], [280, 320, 360, 520]),
        (40, [10, 130], [280, 400]),
        (100, [10, 20, 30, 40], [400, 500, 600, "busy"]),
        (500, [10, 20], [1000, "busy"]),
    ],
)
def test_overlapping_triggers_each_get_a_frame_of_their_own_moment(
    monkeypatch, wait_for, interval_ms, triggers_ms, frames_ms
):
    now_ms = 0
    monkeypatch.setattr(live_stream, "time", SimpleNamespace(monotonic=lambda: now_ms / 1000))
    dispatcher = FrameDispatcher("camera")

    def take():
        try:
            return dispatcher.take(60)[0]
        except CameraBusy:
            return "busy"

    taken = []
    with ThreadPoolExecutor(len(triggers_ms)) as threads:
        for now_ms in range(10, 2000, 10):
            if now_ms in triggers_ms:
                taken.append(threads.submit(take))
                wait_for(lambda: len(dispatcher._triggers) == len(taken))
            if now_ms % interval_ms == 0:
                frame = np.array([now_ms, 0])
                dispatcher.offer(
                    frame,
                    stream_seconds=now_ms / 1000,
                    read_seconds=interval_ms / 1000,
                    decode_seconds=0,
                    predicted=False,
                )
    assert [frame.result() for frame in taken] == frames_ms
