"""Noticing that light, focus or the reject rate has drifted."""

from collections import deque

import numpy as np

from flawline.core.types import Image
from flawline.imaging.frames import frame_stats
from flawline.models.base import ModelSettings
from flawline.station.alarms import Alarms

_FRAMES, _VERDICTS = 25, 50
_MOST_LIGHT, _LEAST_SHARPNESS = 1.15, 0.8


class DriftMonitor:
    """Compares the medians of the latest parts with the frames that a model learned from."""

    def __init__(self, reject_alarm: float, alarms: Alarms) -> None:
        self._reject_alarm = reject_alarm
        self._alarms = alarms
        self._frames: deque[tuple[float, float]] = deque(maxlen=_FRAMES)
        self._rejects: deque[bool] = deque(maxlen=_VERDICTS)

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
        light, sharpness = np.median(self._frames, axis=0) if len(self._frames) == _FRAMES else (1, 1)
        rate = sum(self._rejects) / _VERDICTS if len(self._rejects) == _VERDICTS else 0
        for name, drifted, text in (
            ("light", not 1 / _MOST_LIGHT < light < _MOST_LIGHT, f"brightness is {light:.0%} of what was taught"),
            ("focus", sharpness < _LEAST_SHARPNESS, f"sharpness is {sharpness:.0%} of what was taught"),
            ("rejects", rate > self._reject_alarm, f"{rate:.0%} of the last {_VERDICTS} parts did not pass"),
        ):
            self._alarms.set(name, text if drifted else None)
