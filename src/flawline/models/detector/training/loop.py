"""The training loop: its schedule, its early stop and its checkpoints."""

import io
import json
import time
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.progress import Progress
from flawline.models.detector.training.crops import Crop, CropSampler, Place

if TYPE_CHECKING:
    from flawline.models.detector.training.trainer import Trainer

CHECKPOINT_SECONDS = 30.0
"""The most work that an interruption loses."""
_WARM_UP = 0.03
"""The share of a training in which the rate rises to its height."""
_DECAY_FROM = 0.4
"""The share of a training after which the rate falls, evenly, to almost nothing."""
_FIRST_RATE = 0.02
_LAST_RATE = 0.005
"""Shares of the full rate, so that the first and last steps are not wasted."""
_REPLAY_FROM = 0.1
"""The share of a training after which mistakes are shown again. Before it, nearly everything is one."""
_VALIDATE_EVERY = 200
"""Steps."""
_PATIENCE = 4
_MIN_GAIN = 0.01
"""Training has stalled once that many validations have not lowered the best loss by this share."""
_WIND_DOWN = 1.5
"""A stalled training ends at this multiple of its steps so far, which leaves the rate time to fall."""
_LOG_EVERY = 20
_SMOOTHING_STEPS = 30
"""The loss is recorded every so many steps, as a running mean over about this many."""
_PACE_PRIOR_STEPS = 10
"""The first steps are slow, so the pace is reckoned as if this many more had been taken."""


@dataclass
class History:
    """How far a training has come. Losses are pairs of a step and a value."""

    steps: int = 0
    done: float = 0.0
    """The share of the schedule that is behind."""
    last_step: int | None = None
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)


def rate_factor(done: float) -> float:
    """Return the share of the full learning rate, when the share `done` of the schedule is behind.

    >>> [round(rate_factor(done), 3) for done in (0, 0.2, 0.7, 1)]
    [0.02, 1.0, 0.505, 0.005]
    """
    return min(_FIRST_RATE + done / _WARM_UP, 1.0, _LAST_RATE + (1 - done) / (1 - _DECAY_FROM))


def has_stalled(losses: Sequence[float]) -> bool:
    """Return whether the last few validations have gained under 1% on the best before them."""
    return len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) > (1 - _MIN_GAIN) * min(losses[:-_PATIENCE])


@dataclass
class TrainingLoop:
    """Feeds a sampler's crops to a trainer, validates on `held_out`, and writes to `checkpoint` if there is one."""

    trainer: Trainer
    sampler: CropSampler
    held_out: Sequence[Crop]
    history: History
    checkpoint: Path | None
    identity: str
    """Tells this training's checkpoints from those of other data or settings."""

    def run(self, stop: float, may_stall: bool, progress: Progress) -> None:
        """Train to the last step, or until the `time.monotonic()` of `stop`, fitting the schedule to the nearer.

        With `may_stall` it winds down early once validation stops improving.
        """
        history = self.history
        first_step = history.steps
        smoothed_loss = 0.0
        saved = start = time.monotonic()
        while history.done < 1:
            loss, mistakes = self.trainer.step(self.sampler.draw, history.steps, rate_factor(history.done))
            if history.done > _REPLAY_FROM:
                self.sampler.mistakes.extend(mistakes)
            history.steps += 1
            taken = history.steps - first_step
            smoothed_loss += (loss - smoothed_loss) / min(taken, _SMOOTHING_STEPS)
            if history.steps % _LOG_EVERY == 0:
                history.losses.append((history.steps, round(smoothed_loss, 3)))
            if history.steps % _VALIDATE_EVERY == 0 and self.held_out:
                self._validate(may_stall, progress)
            now = time.monotonic()
            self._advance_schedule((stop - now) * (taken + _PACE_PRIOR_STEPS) / (now - start) if now < stop else 0)
            if self.checkpoint and now - saved > CHECKPOINT_SECONDS and self.trainer.ranks.rank == 0:
                self.save()
                saved = now
            progress.advance(f"Training, loss {smoothed_loss:.2f}", history.done)

    def _advance_schedule(self, steps_in_time: float) -> None:
        """Spread what is left of the schedule evenly over the steps that are left."""
        history = self.history
        steps_left = min(steps_in_time, history.last_step - history.steps if history.last_step else np.inf)
        done = history.done + (1 - history.done) / (1 + steps_left) if steps_left else 1
        (history.done,) = self.trainer.ranks.agree([done])

    def _validate(self, may_stall: bool, progress: Progress) -> None:
        history = self.history
        history.validations.append((history.steps, round(self.trainer.held_out_loss(self.held_out), 4)))
        if may_stall and history.done < _DECAY_FROM and has_stalled([loss for _, loss in history.validations]):
            progress.say(f"Validation stopped improving after {history.steps} steps, so training is winding down.")
            last_step = round(_WIND_DOWN * history.steps)
            history.last_step = min(history.last_step or last_step, last_step)
            history.done = _DECAY_FROM

    def save(self) -> None:
        """Write the checkpoint, atomically."""
        assert self.checkpoint
        mistakes = [(place.view, place.box.tolist()) for place in self.sampler.mistakes]
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("state.json", json.dumps([self.identity, asdict(self.history), mistakes]))
            archive.writestr("trainer", self.trainer.checkpoint())
        write_file(self.checkpoint, content.getvalue())

    def resume(self) -> None:
        """Go on from the checkpoint. Raises FlawlineError if it is unreadable or from another training."""
        assert self.checkpoint
        afresh = "Train without --resume"
        try:
            with zipfile.ZipFile(self.checkpoint) as archive:
                identity, history, mistakes = json.loads(archive.read("state.json"))
                if identity != self.identity:
                    raise FlawlineError(self.checkpoint, "is from a training with other data or settings", afresh)
                self.trainer.resume(archive.read("trainer"))
            self.history = History(**history)
        except (OSError, zipfile.BadZipFile, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise FlawlineError(self.checkpoint, "is missing, damaged, or from another machine", afresh) from error
        self.sampler.mistakes.extend(Place(view, np.array(box)) for view, box in mistakes)
