"""Keeping a camera connected, and turning its frames into parts for each kind of trigger."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing
from functools import partial

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.cameras.alarm import LossAlarm
from flawline.station.cameras.camera import BUSY_SECONDS, FROZEN_FRAMES, Camera, CameraBusy, FrameLost, checksum
from flawline.station.cameras.passing import PartTracker, Sighting
from flawline.station.line import Answer, Line, Submission

_RETRY_SECONDS = 1.0
"""The pause before a lost camera is connected again."""
_BRIDGED_FRAMES = 2
"""A passing part is still seen when no more than this many frames in a row are lost."""
_MAX_ERRORS_PER_LOSS = 1000
"""One loss is recorded as at most this many parts, in case a camera's counter has jumped."""
_FROZEN = "the camera is frozen: it repeats its last picture bit for bit. Restart the camera"


def run_camera(line: Line, connect: Callable[[], Camera], trigger: str, source: str, stop: threading.Event) -> None:
    """Feed the line until `stop`, connecting again whenever the camera is lost; the line is not ready meanwhile.

    `trigger` is "software", "passing" or a hardware line's name. `source` is stored with each result.
    """
    feed = _Feed(line, source, stop)
    while not stop.is_set():
        try:
            with closing(connect()) as camera:
                line.grab = partial(feed.grab, camera) if trigger == "software" else None
                line.faults.pop("camera", None)
                match trigger:
                    case "software":
                        feed.await_triggers(camera)
                    case "passing":
                        feed.pick_parts(camera)
                    case _:
                        feed.take_frames(camera)
                return
        except FlawlineError as error:
            line.grab = None
            was_connected = "camera" not in line.faults
            line.faults["camera"] = str(error)
            if was_connected and trigger != "software":
                line.submit(Submission(f"parts may have passed unseen. {error}", source))
            stop.wait(_RETRY_SECONDS)


class _Feed:
    """A camera's way into the line, for each kind of trigger. It remembers the last picture across connections."""

    def __init__(self, line: Line, source: str, stop: threading.Event) -> None:
        self._line = line
        self._source = source
        self._stop = stop
        self._losses = LossAlarm(line, "frames")
        self._exposing = threading.Lock()
        self._counting = threading.Lock()
        self._checksum: int | None = None
        self._repeats = 0

    def grab(self, camera: Camera) -> Image:
        """Return a software trigger's frame. Raises FlawlineError if there is none, or if it is the last one again."""
        try:
            frame = camera.grab() if camera.overlaps_triggers else self._grab_in_turn(camera)
        except FlawlineError as error:
            self._losses.report(str(error))
            raise
        if self._is_frozen(frame, repeats=1):
            raise FlawlineError(
                self._source, "is frozen: it gave the last trigger's picture again", "Restart the camera"
            )
        return frame

    def _grab_in_turn(self, camera: Camera) -> Image:
        if not self._exposing.acquire(timeout=BUSY_SECONDS):
            raise CameraBusy
        try:
            return camera.grab()
        finally:
            self._exposing.release()

    def await_triggers(self, camera: Camera) -> None:
        """Keep the connection checked while other threads call `grab`."""
        while self._keeps_running():
            camera.idle()

    def take_frames(self, camera: Camera) -> None:
        """Each frame of a camera with a hardware trigger is a part, and so is each frame that it loses."""
        while self._keeps_running():
            try:
                if (frame := camera.next_frame()) is not None:
                    self._submit(camera, [_FROZEN if self._is_frozen(frame, repeats=1) else frame])
            except FrameLost as error:
                self._submit(camera, [str(error)] * min(error.count, _MAX_ERRORS_PER_LOSS))
            except EOFError:
                return

    def pick_parts(self, camera: Camera) -> None:
        """Submit one picture of each part that passes a free-running camera."""
        tracker = PartTracker()
        lost = 0
        try:
            while self._keeps_running():
                try:
                    frame = camera.next_frame()
                except FrameLost as error:
                    self._losses.report(str(error))
                    if lost <= _BRIDGED_FRAMES < lost + error.count:
                        self._submit(camera, [f"parts may have passed unseen. {error}"])
                    lost += error.count
                    continue
                if frame is not None:
                    self._is_frozen(frame, repeats=FROZEN_FRAMES)
                    for answer in self._submit(camera, tracker.update(frame, elapsed=1 + lost)):
                        answer.add_done_callback(self._check_is_single)
                    lost = 0
        except EOFError as end:
            if end.args:
                self._losses.report(str(end))
        finally:
            self._submit(camera, tracker.finish())

    def _check_is_single(self, answer: Future[Answer]) -> None:
        """Parts that touch look like one object. Only the model can tell that it was several."""
        found = len(answer.result()["parts"])
        if found > max(1, self._line.recipe.inspector.rules.min_parts):
            self._losses.report(f"{found} parts lay too close to be told apart, and share one verdict")

    def _keeps_running(self) -> bool:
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
                self._losses.report(sighting)
            answers.append(self._line.submit(Submission(sighting, self._source), wait=not camera.live))
        return answers
