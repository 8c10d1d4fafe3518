"""What every camera offers, and how a frozen picture is recognised."""

import zlib
from typing import Protocol

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Image

FROZEN_FRAMES = 50
"""A stream is frozen after this many repeats. Fewer are normal: encoders repeat frames of a still scene."""

BUSY_SECONDS = 0.25
"""An earlier trigger may delay a trigger's frame by this long, a few frame times. After that its part may be gone."""
IDLE_SECONDS = 0.1
"""The pause of a camera that has nothing to read between triggers. A loss or a stop is noticed this soon."""


class CameraBusy(FlawlineError):
    """An earlier trigger held the camera for more than `BUSY_SECONDS`."""

    def __init__(self) -> None:
        super().__init__("the camera", "was busy with another trigger", "Trigger less often")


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

    overlaps_triggers: bool
    """True if `grab` serves several triggers at once, each with a frame of its own moment."""

    def next_frame(self) -> Image | None:
        """Return the next frame, or None if none came for a moment. Raises FrameLost in the place of lost ones."""

    def grab(self) -> Image:
        """Return a frame that is taken after this call. Any thread may call it, also while another is in `idle`."""

    def idle(self) -> None:
        """Spend a moment between triggers, keeping the connection checked."""

    def close(self) -> None:
        """Let go of the device."""


def checksum(frame: Image) -> int:
    """Return a number that tells frames apart. A sensor's noise gives each exposure another."""
    return zlib.crc32(np.ascontiguousarray(frame).data)
