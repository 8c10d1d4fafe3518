"""Alarms that stand until they are cleared, and their entries in the log."""

import logging
import re
import threading
from collections import UserDict
from typing import override

_log = logging.getLogger(__name__)


def _without_figures(text: str) -> str:
    return re.sub(r"\d+", "", text)


class Alarms(UserDict[str, str]):
    """Alarms' texts by who raised them. Any thread may set and remove them, and each change is logged.

    An alarm in which only a figure changes, such as a reject rate, is not logged again.

    >>> alarms = Alarms()
    >>> alarms.set("camera", "the camera is lost")
    >>> alarms.texts()
    ['the camera is lost']
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        super().__init__()

    def set(self, name: str, text: str | None) -> None:
        """Raise an alarm, or clear it with None."""
        with self._lock:
            if text is None:
                if (cleared := self.data.pop(name, None)) is not None:
                    _log.info("Alarm cleared: %s", cleared)
                return
            if _without_figures(text) != _without_figures(self.data.get(name, "")):
                _log.warning("Alarm raised: %s", text)
            self.data[name] = text

    def texts(self) -> list[str]:
        """Return the alarms that stand, oldest first."""
        with self._lock:
            return list(self.data.values())

    @override
    def __setitem__(self, name: str, text: str) -> None:
        self.set(name, text)

    @override
    def __delitem__(self, name: str) -> None:
        self.set(name, None)
