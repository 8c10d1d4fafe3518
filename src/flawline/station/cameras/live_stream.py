"""Answering triggers from a live stream, with frames that were taken after them."""

import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.cameras.camera import BUSY_SECONDS, FROZEN_FRAMES, CameraBusy, FrameLost, checksum

_LATENCY_SECONDS = 0.2
"""The time allowed for a camera to encode a frame and send it. A stream does not tell how long that took."""
_MIN_IDLE_SHARE = 0.2
"""A read that spent this share of its time without decoding has waited for the camera."""
_MIN_PACE = 0.3
"""Frames that come at less than this share of their own interval are coming out of a buffer."""
_REMEMBERED_FRAMES = 600
"""More than two intervals between key frames."""


@dataclass(eq=False)
class _Trigger:
    due: float
    """The `time.monotonic()` from which arriving frames were taken after it."""
    frame: Future[Image] = field(default_factory=Future)
    give_up_at: float = float("inf")
    """Set once an earlier trigger has taken the frame that would have been its own."""


class FrameDispatcher:
    """One thread offers every frame of a stream, and any thread takes one.

    Only a frame that had to be waited for shows that the buffers are empty. The decoder may know that a frame is
    complete only when the next begins, so a trigger gets the second such frame after its latency.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._triggers: list[_Trigger] = []
        self._checksums: deque[int] = deque(maxlen=_REMEMBERED_FRAMES)
        self._repeats = 0
        self._stream_seconds = 0.0
        self._caught_up_at = 0.0
        self._closed = False

    def take(self, timeout_seconds: float) -> Image:
        """Return a frame that is taken after this call. Raises FrameLost if none comes in time, or CameraBusy."""
        trigger = _Trigger(time.monotonic() + _LATENCY_SECONDS)
        with self._lock:
            if self._closed:
                raise self._lost()
            self._triggers.append(trigger)
        try:
            return trigger.frame.result(timeout_seconds)
        except TimeoutError:
            cause = "gave no new frame: it is frozen, or sends more than this computer can decode"
            raise FrameLost(self._name, cause, "Restart it, or lower its frame rate") from None
        finally:
            with self._lock:
                self._triggers.remove(trigger)

    def offer(
        self, frame: Image, *, stream_seconds: float, read_seconds: float, decode_seconds: float, predicted: bool
    ) -> None:
        """Give the frame to the oldest trigger that it may answer. Raises FlawlineError if the stream is frozen.

        `stream_seconds` is its time stamp. Reading it took `read_seconds`, of which `decode_seconds` were work.
        A `predicted` frame is one that is coded as a change to others.
        """
        interval = stream_seconds - self._stream_seconds
        self._stream_seconds = stream_seconds
        idled = read_seconds - decode_seconds >= _MIN_IDLE_SHARE * read_seconds
        if self._is_repeat(frame, predicted) or not idled or read_seconds < _MIN_PACE * interval:
            return
        now = time.monotonic()
        with self._lock:
            self._dispatch(frame, now)
        self._caught_up_at = now

    def _dispatch(self, frame: Image, now: float) -> None:
        """Answer the oldest trigger that is due. The others get a following frame only if it comes soon."""
        taken = False
        for trigger in self._triggers:
            if trigger.frame.done() or trigger.due > self._caught_up_at:
                continue
            if now > trigger.give_up_at:
                trigger.frame.set_exception(CameraBusy())
            elif taken:
                trigger.give_up_at = min(trigger.give_up_at, now + BUSY_SECONDS)
            else:
                trigger.frame.set_result(frame)
                taken = True

    def _is_repeat(self, frame: Image, predicted: bool) -> bool:
        """An encoder repeats a still scene between key frames, but only a frozen sensor repeats a key frame."""
        latest = checksum(frame)
        if latest not in self._checksums or frame.min() == frame.max():  # A black or blown-out view has no noise.
            self._repeats = 0
        elif self._repeats or not predicted:
            self._repeats += 1
        self._checksums.append(latest)
        if self._repeats >= FROZEN_FRAMES:
            raise FlawlineError(self._name, "is frozen: it repeats its pictures bit for bit", "Restart the camera")
        return self._repeats > 0

    def close(self) -> None:
        """Fail the triggers that wait, and all later ones."""
        with self._lock:
            self._closed = True
            for trigger in self._triggers:
                if not trigger.frame.done():
                    trigger.frame.set_exception(self._lost())

    def _lost(self) -> FlawlineError:
        return FlawlineError(self._name, "was lost before it gave a frame", "Check the cable or the network")
