"""What every camera shares: staying connected, and turning frames into parts."""

import threading
from collections.abc import Callable
from contextlib import closing
from typing import Protocol

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.station.line import Line, Part
from flawline.station.sources.passing import Passing

_RETRY_SECONDS = 1.0


class FrameLost(FlawlineError):
    """A frame is incomplete or was dropped, but the camera is still there."""


class Camera(Protocol):
    """Each method raises FlawlineError when the camera is lost."""

    live: bool
    """False for a recording, which waits for the line, and raises EOFError at its end."""

    def next_frame(self) -> Image | None:
        """Return the next frame, or None if none came for a moment."""

    def grab(self) -> Image:
        """Return a frame that is taken after this call."""

    def idle(self) -> None:
        """Spend a moment between triggers, keeping the connection checked."""

    def close(self) -> None: ...


def run_camera(line: Line, connect: Callable[[], Camera], trigger: str, source: str, stop: threading.Event) -> None:
    """Feed the line until `stop`, connecting again whenever the camera is lost; the line is not ready meanwhile."""
    while not stop.is_set():
        try:
            with closing(connect()) as camera:
                line.grab = camera.grab if trigger == "software" else None
                line.troubles.pop("camera", None)
                if trigger == "software":
                    while not stop.is_set():
                        camera.idle()
                else:
                    _stream(line, camera, Passing() if trigger == "passing" else None, source, stop)
                return
        except FlawlineError as error:
            line.grab, was_there = None, "camera" not in line.troubles
            line.troubles["camera"] = str(error)
            if was_there and trigger != "software":
                line.submit(Part(f"parts may have passed unseen. {error}", source))
            stop.wait(_RETRY_SECONDS)


def _stream(line: Line, camera: Camera, passing: Passing | None, source: str, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            frame = camera.next_frame()
        except FrameLost as error:
            line.submit(Part(str(error), source))
            continue
        except EOFError:
            for last in passing.finish() if passing else ():
                line.submit(Part(last, source), wait=True)
            return
        for picture in () if frame is None else passing.see(frame) if passing else [frame]:
            line.submit(Part(picture, source), wait=not camera.live)
