"""An alarm for something that a source has lost."""

import logging
import time

from flawline.station.line import Line

_log = logging.getLogger(__name__)

_HOLD_SECONDS = 60.0
"""A loss is over in a moment, so its alarm stands long enough for an operator or a poller to see it."""


class LossAlarm:
    """One entry of the line's warnings: parts are still inspected while it stands."""

    def __init__(self, line: Line, name: str) -> None:
        self._warnings = line.warnings
        self._name = name
        self._until = 0.0

    def report(self, loss: str) -> None:
        """Log a loss, and raise the alarm for a minute from now."""
        _log.warning("%s", loss)
        self._until = time.monotonic() + _HOLD_SECONDS
        self._warnings[self._name] = loss

    def expire(self) -> None:
        """Clear the alarm if it has stood for its time."""
        if time.monotonic() > self._until:
            self._warnings.pop(self._name, None)
