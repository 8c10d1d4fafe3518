"""A simulated conveyor of rendered brackets, for the demo."""

import time

import numpy as np

from flawline.core.types import Image
from flawline.samples.metal import FLAWS, render_bracket

_BAD_SHARE = 0.15
"""Often enough to see a reject soon, and under the default reject alarm."""
_CYCLE_SECONDS = 1.0
"""Slow enough to read each verdict on the page."""


class Conveyor:
    """A camera that a light barrier triggers once a second."""

    live = True
    overlaps_triggers = False

    def __init__(self) -> None:
        self._random = np.random.default_rng(1)

    def grab(self) -> Image:
        """Render the next bracket."""
        flaw = FLAWS[self._random.integers(len(FLAWS))] if self._random.random() < _BAD_SHARE else None
        return render_bracket(self._random, flaw, 40).image

    def next_frame(self) -> Image:
        """Wait for the next bracket, and return it."""
        self.idle()
        return self.grab()

    def idle(self) -> None:
        """Wait one cycle."""
        time.sleep(_CYCLE_SECONDS)

    def close(self) -> None:
        """It holds nothing."""
