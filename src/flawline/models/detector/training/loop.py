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

_WARM = 0.03
_STEADY = 0.4
"""The share of a training after which the rate falls, evenly, to nothing."""
_VALIDATE_EVERY = 200
_PATIENCE = 4
CHECKPOINT_SECONDS = 30.0


@dataclass
class History:
    steps: int = 0
    done: float = 0.0
    """The share of the schedule that is behind."""
    last_step: int | None = None
    losses: list[tuple[int, float]] = field(default_factory=list)
    validations: list[tuple[int, float]] = field(default_factory=list)


def rate_factor(done: float) -> float:
    return min(0.02 + done / _WARM, 1.0, 0.005 + (1 - done) / (1 - _STEADY))


def has_stalled(losses: Sequence[float]) -> bool:
    """Return whether the last few validations have gained under 1% on the best before them."""
    return len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) > 0.99 * min(losses[:-_PATIENCE])


@dataclass
class Fitting:
    trainer: Trainer
    sampler: CropSampler
    held_out: Sequence[Crop]
    history: History
    checkpoint: Path | None
    identity: str
    """Tells this training's checkpoints from those of other data or settings."""

    def run(self, stop: float, may_stall: bool, progress: Progress) -> None:
        """Train to the last step, or until the `time.monotonic()` of `stop`, fitting the schedule to the nearer."""
        history, smoothed, first = self.history, 0.0, self.history.steps
        saved = start = time.monotonic()
        while history.done < 1:
            loss, mistakes = self.trainer.step(self.sampler.draw, history.steps, rate_factor(history.done))
            self.sampler.mistakes.extend(mistakes if history.done > 0.1 else ())
            history.steps += 1
            smoothed += (loss - smoothed) / min(history.steps - first, 30)
            if history.steps % 20 == 0:
                history.losses.append((history.steps, round(smoothed, 3)))
            if history.steps % _VALIDATE_EVERY == 0 and self.held_out:
                self._validate(may_stall, progress)
            now = time.monotonic()
            # The first steps are slow, so the pace is not trusted until some have been taken.
            in_time = (stop - now) * (history.steps - first + 10) / (now - start) if now < stop else 0
            left = min(in_time, history.last_step - history.steps if history.last_step else np.inf)
            (history.done,) = self.trainer.ranks.agree([history.done + (1 - history.done) / (1 + left) if left else 1])
            if self.checkpoint and now - saved > CHECKPOINT_SECONDS and self.trainer.ranks.rank == 0:
                self.save()
                saved = now
            progress.advance(f"Training, loss {smoothed:.2f}", history.done)

    def _validate(self, may_stall: bool, progress: Progress) -> None:
        history = self.history
        history.validations.append((history.steps, round(self.trainer.held_out_loss(self.held_out), 4)))
        if may_stall and history.done < _STEADY and has_stalled([loss for _, loss in history.validations]):
            progress.say(f"Validation stopped improving after {history.steps} steps, so training is winding down.")
            history.done, history.last_step = _STEADY, min(history.last_step or 2**62, round(1.5 * history.steps))

    def save(self) -> None:
        assert self.checkpoint
        mistakes = [(place.view, place.box.tolist()) for place in self.sampler.mistakes]
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.writestr("state.json", json.dumps([self.identity, asdict(self.history), mistakes]))
            archive.writestr("trainer", self.trainer.checkpoint())
        write_file(self.checkpoint, content.getvalue())

    def resume(self) -> None:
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
