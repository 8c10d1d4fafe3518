"""Noticing that light, focus or the reject rate has drifted."""

from collections import deque

import numpy as np

from flawline.core.types import Image
from flawline.imaging.frame_checks import frame_stats
from flawline.models.base import ModelSettings
from flawline.station.alarms import Alarms

_FRAME_WINDOW = 25
"""Parts. Light and focus are medians over this many, so that a few odd parts raise no alarm."""
_VERDICT_WINDOW = 50
"""Parts. The reject rate is taken over this many."""
_MAX_BRIGHTNESS_RATIO = 1.15
"""Light that is brighter or darker than what was taught by this factor has drifted."""
_MIN_SHARPNESS_RATIO = 0.8
"""Edges that are weaker than this share of what was taught are out of focus."""


class DriftMonitor:
    """Compares the medians of the latest parts with the frames that a model learned from.

    It keeps its findings in `alarms`. `reject_alarm` is the share of parts that may fail without one.
    """

    def __init__(self, reject_alarm: float, alarms: Alarms) -> None:
        self._reject_alarm = reject_alarm
        self._alarms = alarms
        self._frames: deque[tuple[float, float]] = deque(maxlen=_FRAME_WINDOW)
        self._rejects: deque[bool] = deque(maxlen=_VERDICT_WINDOW)

    def reset(self) -> None:
        """Forget the parts so far, and clear their alarms."""
        self._frames.clear()
        self._rejects.clear()
        self._report()

    def update(self, image: Image | None, verdict: str, taught: ModelSettings) -> None:
        """Take in a part, and raise or clear the alarms."""
        self._rejects.append(verdict != "ok")
        if image is not None:
            frame = frame_stats(taught.grey_map.apply(image))
            self._frames.append((frame.exposure / taught.grey_map.exposure, frame.edges / taught.sharpness))
        self._report()

    def _report(self) -> None:
        brightness = sharpness = 1.0
        if len(self._frames) == _FRAME_WINDOW:
            brightness, sharpness = np.median(self._frames, axis=0)
        reject_rate = sum(self._rejects) / _VERDICT_WINDOW if len(self._rejects) == _VERDICT_WINDOW else 0

        light_drifted = not 1 / _MAX_BRIGHTNESS_RATIO < brightness < _MAX_BRIGHTNESS_RATIO
        self._alarms.set("light", f"brightness is {brightness:.0%} of what was taught" if light_drifted else None)
        focus_drifted = sharpness < _MIN_SHARPNESS_RATIO
        self._alarms.set("focus", f"sharpness is {sharpness:.0%} of what was taught" if focus_drifted else None)
        rejects = f"{reject_rate:.0%} of the last {_VERDICT_WINDOW} parts did not pass"
        self._alarms.set("rejects", rejects if reject_rate > self._reject_alarm else None)
