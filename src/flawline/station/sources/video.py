"""Video files, USB cameras and RTSP streams, through OpenCV."""

import os
import queue
import re
import threading
import time

import cv2

from flawline.core.errors import FlawlineError
from flawline.core.types import Image

_TIMEOUT_MS = 5000


class VideoCamera:
    def __init__(self, source: str | int) -> None:
        self._name = re.sub(r"//.*@", "//", str(source)).partition("?")[0]  # An address may hold a password.
        self.live = isinstance(source, int) or not os.path.isfile(source)
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
        self._capture = (
            cv2.VideoCapture(source) if isinstance(source, int) else cv2.VideoCapture(source, cv2.CAP_FFMPEG, timeouts)
        )
        self._lock = threading.Lock()
        self._waiting: queue.SimpleQueue[queue.SimpleQueue[Image]] = queue.SimpleQueue()
        if not self._capture.isOpened():
            raise FlawlineError(
                self._name, "cannot be opened as a video or a camera", "Check the path, cable or address"
            )

    def next_frame(self) -> Image:
        with self._lock:
            read, frame = self._capture.read()
        if not read:
            raise (
                FlawlineError(self._name, "sends no more frames", "Check the cable or the network")
                if self.live
                else EOFError
            )
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def grab(self) -> Image:
        """A recording gives its next frame for each trigger."""
        try:
            if not self.live:
                return self.next_frame()
            self._waiting.put(mine := queue.SimpleQueue[Image]())
            return mine.get(timeout=_TIMEOUT_MS / 1000)
        except (queue.Empty, EOFError) as error:
            raise FlawlineError(self._name, "gave no frame", "Check the camera") from error

    def idle(self) -> None:
        """A live stream is read all the time, or its buffers would hand a trigger the part before."""
        if not self.live:
            return time.sleep(0.1)
        asker = None if self._waiting.empty() else self._waiting.get()
        frame = self.next_frame()
        if asker:
            asker.put(frame)

    def close(self) -> None:
        with self._lock:
            self._capture.release()
