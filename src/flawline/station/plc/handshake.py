"""The handshake with a PLC, whatever carries its signals."""

import json
import logging
import sqlite3
import time
from dataclasses import asdict, dataclass

from flawline.station.line import Line, Submission

VERDICT_CODES = {"ok": 1, "ng": 2, "error": 3}
OTHER_REASON = 999
"""The defect code of a part that is `ng` for something other than a named defect."""
_RETAINED_KEY = "PLC"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PartResult:
    """What the PLC is told of one part. All zeros mean that there is no result."""

    verdict: int = 0
    defect_code: int = 0
    part_id: int = 0
    defects: int = 0
    parts: int = 0
    pose: tuple[float, float, float] = (0, 0, 0)
    """The first part's x and y in pixels, and its angle in degrees."""
    result_id: int = 0


@dataclass(frozen=True)
class Outputs:
    """The station's signals at one moment."""

    ready: bool
    trigger_ack: bool
    busy: bool
    result_valid: bool
    heartbeat: int
    recipe: int
    alarm: bool
    result: PartResult


@dataclass
class _RetainedState:
    """What outlasts a restart."""

    recipe: int = 0
    held_part_id: int | None = None
    """The part for which Trigger is high."""
    acknowledged: bool = False
    """The PLC has taken that part's result."""


class Handshake:
    """Turns the PLC's signals into parts on the line, and their results into signals.

    A part with no result `deadline_seconds` after its trigger is an `error`. One thread at a time calls it.
    """

    def __init__(self, line: Line, deadline_seconds: float) -> None:
        self._line = line
        self._deadline_seconds = deadline_seconds
        remembered = line.database.recall(_RETAINED_KEY)
        self._retained = _RetainedState(**json.loads(remembered or "{}"))
        self._stored = remembered
        self._trigger: bool | None = None
        """None until the PLC writes it."""
        self._result_ack = False
        self._part_id = 0
        self._plc_may_be_behind = remembered is not None
        """The station has restarted, and the PLC has not read Ready since."""
        self._part: Submission | None = None
        self._result = PartResult()
        line.selection.require(self._retained.recipe)
        self._store_retained()  # So that the next start is known as a restart, even if the PLC never writes before it.

    @property
    def required_recipe(self) -> int:
        """The recipe's number as the PLC last wrote it, perhaps before a restart."""
        return self._retained.recipe

    def write(
        self,
        *,
        trigger: bool | None = None,
        result_ack: bool | None = None,
        part_id: int | None = None,
        recipe: int | None = None,
    ) -> None:
        """Take the signals that the PLC wrote together; None is one that it did not write. Only changes act."""
        self._collect()
        if part_id is not None:
            self._part_id = part_id
        if result_ack is not None:
            if result_ack and not self._result_ack and self._result.verdict:
                self._result = PartResult()
                self._retained.acknowledged = True
            self._result_ack = result_ack
        if recipe is not None and recipe != self._retained.recipe:
            self._retained.recipe = recipe
            self._line.selection.require(recipe)
        if trigger is not None:
            if not trigger:
                self._retained.held_part_id = None
            elif not self._trigger and not self._is_answered_already():
                self._start_part()
            self._trigger = trigger
        self._store_retained()

    def read(self) -> Outputs:
        """Return the signals that the PLC is about to see."""
        self._collect()
        with self._line.selection.held() as recipe:
            ready = not self._line.not_ready()
        self._plc_may_be_behind &= not ready
        return Outputs(
            ready=ready,
            trigger_ack=bool(self._trigger),
            busy=self._part is not None,
            result_valid=self._result.verdict != 0,
            heartbeat=self._line.heartbeat,
            recipe=recipe.number,
            alarm=not ready or bool(self._line.alarms()),
            result=self._result,
        )

    def _is_answered_already(self) -> bool:
        """Say whether Trigger is still held, across a restart, for a part whose result the PLC has."""
        return self._retained.acknowledged and self._retained.held_part_id == self._part_id

    def _refusal(self) -> str | None:
        """Return why a frame that is taken now cannot be judged as the triggered part's."""
        if self._trigger is None and (self._retained.held_part_id is not None or self._plc_may_be_behind):
            return "the trigger was raised before the station restarted, and its part may be gone"
        if self._part is not None or self._result.verdict:
            return "overrun: the trigger came before the last result was taken"
        if faults := self._line.not_ready():
            return f"the station was not ready: {'; '.join(faults)}"
        return None

    def _start_part(self) -> None:
        with self._line.selection.held() as recipe:
            image = self._refusal() or self._line.grab or "the station was not ready: it has no camera"
        if self._part is not None:
            self._part.deadline = 0  # The PLC will never get this result, so its record must not say `ok`.
        deadline = time.monotonic() + self._deadline_seconds
        self._part = Submission(image, "plc", part_id=str(self._part_id), deadline=deadline, recipe=recipe)
        self._result = PartResult()
        self._retained.held_part_id = self._part_id
        self._retained.acknowledged = False
        self._line.submit(self._part)

    def _collect(self) -> None:
        """End Busy if the part is answered or its deadline has passed."""
        if (part := self._part) is not None and (part.answer.done() or time.monotonic() > part.deadline):
            self._result = _result_of(part)
            self._part = None

    def _store_retained(self) -> None:
        if (text := json.dumps(asdict(self._retained))) == self._stored:
            return
        try:
            self._line.database.remember(_RETAINED_KEY, text)
        except sqlite3.Error as error:  # The next write tries again. The line raises the alarm for a full disk.
            _log.debug("The PLC's signals cannot be stored: %s", error)
        else:
            self._stored = text


def _result_of(part: Submission) -> PartResult:
    """A part that has no answer yet is an `error`."""
    part_id = int(part.part_id or 0)
    if not part.answer.done():
        return PartResult(VERDICT_CODES["error"], part_id=part_id)
    answer = part.answer.result()
    defects = answer["defects"]
    located = answer["parts"]
    labels = part.recipe.inspector.labels if part.recipe else ()
    if defects and defects[0]["label"] in labels:
        defect_code = 1 + labels.index(defects[0]["label"])
    else:
        defect_code = OTHER_REASON if answer["verdict"] == "ng" else 0
    return PartResult(
        verdict=VERDICT_CODES[answer["verdict"]],
        defect_code=defect_code,
        part_id=part_id,
        defects=len(defects),
        parts=len(located),
        pose=(located[0]["x"], located[0]["y"], located[0]["angle"]) if located else (0, 0, 0),
        result_id=answer["id"] or 0,
    )
