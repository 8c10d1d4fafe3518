"""Video files, USB cameras and RTSP streams, through OpenCV."""

import os
import re
import threading
import time
from collections.abc import Iterator

import cv2

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.cameras.camera import IDLE_SECONDS, FrameLost
from flawline.station.cameras.live_stream import FrameDispatcher

_TIMEOUT_SECONDS = 5
"""A stream that takes longer to open or to send a frame is lost."""
_MAX_FAILED_READS = 1000
"""OpenCV fails in the same way at a damaged frame and at the end. After this many failures in a row it is the end."""
_LONGEST_KEY_INTERVAL = 250
"""Frames. A stream that has had no key frame for this long refreshes itself piece by piece."""
_PREDICTED = (ord("P"), ord("B"))
"""The types of frame that are coded as changes to other frames."""


class VideoCamera:
    """A `Camera` for a file, a stream's address or a USB camera's number.

    Raises `FlawlineError` if the source cannot be opened.
    """

    def __init__(self, source: str | int) -> None:
        self._name = re.sub(r"//.*@", "//", str(source)).partition("?")[0]  # An address may hold a password.
        self.live = isinstance(source, int) or not os.path.isfile(source)
        self.overlaps_triggers = self.live
        self._capture = _open_capture(source)
        if not self._capture.isOpened():
            raise FlawlineError(
                self._name, "cannot be opened as a video or a camera", "Check the path, cable or address"
            )
        self._lock = threading.Lock()
        self._frames = self._decode()
        self._frames_read = 0
        self._dispatcher = FrameDispatcher(self._name)

    def _decode(self) -> Iterator[Image | None]:
        """Yield each frame, and None for one that is damaged or is built on a damaged one."""
        frames_tainted = 0
        while (found := self._read_past_damage()) is not None:
            damaged, frame = found
            yield from [None] * damaged
            frames_tainted = _LONGEST_KEY_INTERVAL if damaged else max(0, frames_tainted - 1)
            if not self._is_predicted():
                frames_tainted = 0
            yield None if frames_tainted else cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def _read_past_damage(self) -> tuple[int, Image] | None:
        """Return how many reads failed and the frame after them, or None at the end."""
        give_up = time.monotonic() + _TIMEOUT_SECONDS
        for failures in range(_MAX_FAILED_READS):
            read, frame = self._capture.read()
            if read:
                return failures, frame
            if self.live and time.monotonic() >= give_up:
                break
        return None

    def _is_predicted(self) -> bool:
        return self._capture.get(cv2.CAP_PROP_FRAME_TYPE) in _PREDICTED

    def next_frame(self) -> Image:
        """Return the next frame as RGB. Raises `FrameLost` if it is damaged, and `EOFError` after a file's last."""
        with self._lock:
            try:
                frame = next(self._frames)
            except StopIteration:
                raise self._end() from None
            self._frames_read += 1
        if frame is None:
            raise FrameLost(self._name, "has a damaged frame", "Check the network, or copy the file again")
        return frame

    def _end(self) -> Exception:
        if self.live:
            return FlawlineError(self._name, "sends no more frames", "Check the cable or the network")
        if self._frames_read < (stated := self._capture.get(cv2.CAP_PROP_FRAME_COUNT)):
            return EOFError(f"{self._name}: only {self._frames_read} of its {stated:.0f} frames can be read")
        return EOFError()

    def grab(self) -> Image:
        """Return a recording's next frame, or a live stream's frame from after this call, or raise `FlawlineError`."""
        if self.live:
            return self._dispatcher.take(_TIMEOUT_SECONDS)
        try:
            return self.next_frame()
        except EOFError as error:
            raise FlawlineError(self._name, "gave no frame, because it has ended", "Start the station again") from error

    def idle(self) -> None:
        """A live stream is read all the time, or its buffers would hand a trigger the part before."""
        if not self.live:
            return time.sleep(IDLE_SECONDS)
        began = time.monotonic()
        cpu_began = time.thread_time()
        try:
            frame = self.next_frame()
        except FrameLost:
            return  # A trigger that waits takes the next sound frame.
        self._dispatcher.offer(
            frame,
            stream_seconds=self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000,
            read_seconds=time.monotonic() - began,
            decode_seconds=time.thread_time() - cpu_began,
            predicted=self._is_predicted(),
        )

    def close(self) -> None:
        """Fail the triggers that wait, and let go of the source."""
        self._dispatcher.close()
        with self._lock:
            self._capture.release()


def _open_capture(source: str | int) -> cv2.VideoCapture:
    if isinstance(source, int):
        return cv2.VideoCapture(source)
    options = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: 1000 * _TIMEOUT_SECONDS,
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: 1000 * _TIMEOUT_SECONDS,
        cv2.CAP_PROP_N_THREADS: 1,  # Each further thread of the decoder holds one more frame back.
    }
    return cv2.VideoCapture(source, cv2.CAP_FFMPEG, [number for option in options.items() for number in option])
