"""What every camera shares: staying connected, noticing a frozen picture, and turning frames into parts."""

import threading
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Protocol

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.cameras.alarm import LossAlarm
from flawline.station.cameras.passing import Passing, Sighting
from flawline.station.line import Answer, Line, Submission

_RETRY_SECONDS = 1.0
FROZEN_FRAMES = 50
"""A stream is frozen after this many repeats. Fewer are normal: encoders repeat frames of a still scene."""
_BRIDGED_FRAMES = 2
"""A passing part is still seen when no more than this many frames in a row are lost."""
_MOST_ERRORS = 1000
"""One loss is recorded as at most this many parts, in case a camera's counter has jumped."""
_FROZEN = "the camera is frozen: it repeats its last picture bit for bit. Restart the camera"


class FrameLost(FlawlineError):
    """`count` frames are incomplete or were dropped, but the camera is still there."""

    def __init__(self, subject: object, cause: str, remedy: str, count: int = 1) -> None:
        super().__init__(subject, cause, remedy)
        self.count = count


class Camera(Protocol):
    """Each method raises FlawlineError when the camera is lost."""

    live: bool
    """False for a recording, which waits for the line, and raises EOFError at its end.

    That error has a message if frames were missing from the recording.
    """

    def next_frame(self) -> Image | None:
        """Return the next frame, or None if none came for a moment. Raises FrameLost in the place of lost ones."""

    def grab(self) -> Image:
        """Return a frame that is taken after this call. Any thread may call it, also while another is in `idle`."""

    def idle(self) -> None:
        """Spend a moment between triggers, keeping the connection checked."""

    def close(self) -> None: ...


def checksum(frame: Image) -> int:
    """Return a number that tells frames apart. A sensor's noise gives each exposure another."""
    return zlib.crc32(np.ascontiguousarray(frame).data)


def run_camera(line: Line, connect: Callable[[], Camera], trigger: str, source: str, stop: threading.Event) -> None:
    """Feed the line until `stop`, connecting again whenever the camera is lost; the line is not ready meanwhile."""
    feed = _Feed(line, source, stop)
    while not stop.is_set():
        try:
            with closing(connect()) as camera:
                line.grab = partial(feed.grab, camera) if trigger == "software" else None
                line.troubles.pop("camera", None)
                {"software": feed.await_triggers, "passing": feed.pick_parts}.get(trigger, feed.take_frames)(camera)
                return
        except FlawlineError as error:
            line.grab, was_there = None, "camera" not in line.troubles
            line.troubles["camera"] = str(error)
            if was_there and trigger != "software":
                line.submit(Submission(f"parts may have passed unseen. {error}", source))
            stop.wait(_RETRY_SECONDS)


class _Feed:
    """A camera's way into the line, for each kind of trigger. It remembers the last picture across connections."""

    def __init__(self, line: Line, source: str, stop: threading.Event) -> None:
        self._line, self._source, self._stop = line, source, stop
        self._losses = LossAlarm(line, "frames")
        self._counting = threading.Lock()
        self._checksum: int | None = None
        self._repeats = 0

    def grab(self, camera: Camera) -> Image:
        """Return a software trigger's frame. Raises FlawlineError if there is none, or if it is the last one again."""
        try:
            frame = camera.grab()
        except FlawlineError as error:
            self._losses.sound(str(error))
            raise
        if self._is_frozen(frame, repeats=1):
            raise FlawlineError(
                self._source, "is frozen: it gave the last trigger's picture again", "Restart the camera"
            )
        return frame

    def await_triggers(self, camera: Camera) -> None:
        while self._runs():
            camera.idle()

    def take_frames(self, camera: Camera) -> None:
        """Each frame of a camera with a hardware trigger is a part, and so is each frame that it loses."""
        while self._runs():
            try:
                if (frame := camera.next_frame()) is not None:
                    self._submit(camera, [_FROZEN if self._is_frozen(frame, repeats=1) else frame])
            except FrameLost as error:
                self._submit(camera, [str(error)] * min(error.count, _MOST_ERRORS))
            except EOFError:
                return

    def pick_parts(self, camera: Camera) -> None:
        """Submit one picture of each part that passes a free-running camera."""
        passing, lost = Passing(), 0
        try:
            while self._runs():
                try:
                    frame = camera.next_frame()
                except FrameLost as error:
                    self._losses.sound(str(error))
                    if lost <= _BRIDGED_FRAMES < lost + error.count:
                        self._submit(camera, [f"parts may have passed unseen. {error}"])
                    lost += error.count
                    continue
                if frame is not None:
                    self._is_frozen(frame, repeats=FROZEN_FRAMES)
                    for answer in self._submit(camera, passing.see(frame, elapsed=1 + lost)):
                        answer.add_done_callback(self._check_is_single)
                    lost = 0
        except EOFError as end:
            if end.args:
                self._losses.sound(str(end))
        finally:
            self._submit(camera, passing.finish())

    def _check_is_single(self, answer: Future[Answer]) -> None:
        """Parts that touch look like one object. Only the model can tell that it was several."""
        found = len(answer.result()["parts"])
        if found > max(1, self._line.recipe.inspector.rules.min_parts):
            self._losses.sound(f"{found} parts lay too close to be told apart, and share one verdict")

    def _runs(self) -> bool:
        self._losses.expire()
        return not self._stop.is_set()

    def _is_frozen(self, frame: Image, repeats: int) -> bool:
        """Count a frame, and keep an alarm up while the same one has come again `repeats` times or more."""
        latest = checksum(frame)
        with self._counting:
            self._repeats = self._repeats + 1 if latest == self._checksum else 0
            self._checksum = latest
            if self._repeats == repeats:
                self._line.warnings["frozen"] = _FROZEN
            elif not self._repeats:
                self._line.warnings.pop("frozen", None)
            return self._repeats >= repeats

    def _submit(self, camera: Camera, sightings: Iterable[Sighting]) -> list[Future[Answer]]:
        answers = []
        for sighting in sightings:
            if isinstance(sighting, str) and sighting != _FROZEN:
                self._losses.sound(sighting)
            answers.append(self._line.submit(Submission(sighting, self._source), wait=not camera.live))
        return answers
