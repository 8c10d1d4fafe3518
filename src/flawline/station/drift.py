"""Noticing that light, focus or the reject rate has drifted."""

from collections import deque

import numpy as np

from flawline.core.types import Image
from flawline.imaging.frames import frame_stats
from flawline.imaging.inspector import ModelSettings

_FRAMES, _VERDICTS = 25, 50
_MOST_LIGHT, _LEAST_SHARPNESS = 1.15, 0.8


class Drift:
    """Compares the medians of the latest parts with the frames that a model learned from."""

    def __init__(self, taught: ModelSettings, reject_alarm: float) -> None:
        self._taught, self._reject_alarm = taught, reject_alarm
        self._frames: deque[tuple[float, float]] = deque(maxlen=_FRAMES)
        self._rejects: deque[bool] = deque(maxlen=_VERDICTS)
        self.alarms: list[str] = []

    def see(self, image: Image | None, verdict: str) -> None:
        self._rejects.append(verdict != "ok")
        if image is not None:
            frame = frame_stats(self._taught.grey_map.apply(image))
            self._frames.append((frame.exposure / self._taught.grey_map.exposure, frame.edges / self._taught.sharpness))
        alarms = []
        if len(self._frames) == _FRAMES:
            light, sharpness = np.median(self._frames, axis=0)
            alarms += [f"brightness is {light:.0%} of what was taught"] * (not 1 / _MOST_LIGHT < light < _MOST_LIGHT)
            alarms += [f"sharpness is {sharpness:.0%} of what was taught"] * bool(sharpness < _LEAST_SHARPNESS)
        if len(self._rejects) == _VERDICTS and (rate := sum(self._rejects) / _VERDICTS) > self._reject_alarm:
            alarms.append(f"{rate:.0%} of the last {_VERDICTS} parts did not pass")
        self.alarms = alarms
