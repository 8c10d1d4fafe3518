"""The inspection loop: one part at a time, each recorded before it is answered."""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from flawline.batch.loop import failure
from flawline.core.decide import not_inspected
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.types import Image
from flawline.imaging.decode import decode_image
from flawline.station.alarms import Alarms
from flawline.station.config import StationSettings
from flawline.station.drift import DriftMonitor
from flawline.station.library import LoadedRecipe, RecipeLibrary
from flawline.station.selection import RecipeSelection
from flawline.station.storage.database import Database, remedy_for
from flawline.station.storage.images import ImageStore
from flawline.station.storage.records import Records

Answer = dict[str, Any]
"""A result as it is stored and sent: the object of `inspect --json`, with its id and provenance."""
_HEARTBEAT_SECONDS = 0.1
"""An idle loop counts its heartbeat, and the watchdog checks the alarms, this often."""
_PROBE_BYTES = 100_000
"""A disk that was full counts as usable once it takes this much, which is room for several results."""
_log = logging.getLogger(__name__)


@dataclass
class Submission:
    """Something to inspect: a file's bytes, pixels, a camera's way to take them now, or in words why there are none."""

    image: bytes | Image | Callable[[], Image] | str
    source: str
    """Who sent it, such as "upload" or "plc"."""
    name: str | None = None
    part_id: str | None = None
    source_key: str | None = None
    """Unique among the records, so that a source can tell after a restart what it has sent."""
    deadline: float = float("inf")
    """A result after this `time.monotonic()` is an error."""
    pixels: Image | None = None
    """The file's, if its source has decoded it already."""
    recipe: LoadedRecipe | None = None
    """What judges it: by default the recipe that is in force when it is submitted."""
    frame: Future[Image] = field(default_factory=Future)
    """What the camera took for it, if `image` is a camera's."""
    answer: Future[Answer] = field(default_factory=Future)
    came_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class _UnrecordedPart:
    reason: str
    refused_at: float


class Line:
    """Inspects parts in the order of their coming, each with the frame and the recipe of that moment.

    `model` is a model or recipe file. The line runs from its creation until `close`. Raises `FlawlineError` if a recipe
    or the data folder cannot be used.
    """

    def __init__(self, model: Path, settings: StationSettings) -> None:
        self.settings = settings
        self.database = Database(Path(settings.data_dir))
        self.records = Records(self.database)
        self.library = RecipeLibrary(self.database)
        try:
            recipe = self.library.at_start(model, settings.recipes)
        except FlawlineError:
            self.database.close()
            raise
        self.images = ImageStore(self.database, settings.image_budget_mb * 1e6, settings.ok_images)
        self.faults = Alarms()
        """By who has them: each keeps the station from being ready."""
        self.warnings = Alarms()
        """By who has them: alarms under which parts are still inspected."""
        self.selection = RecipeSelection(self.library, recipe, self.faults)
        self._drift = DriftMonitor(settings.reject_alarm, self.warnings)
        self._drift_recipe = recipe
        self.grab: Callable[[], Image] | None = None
        """Takes a frame, while a camera waits for software triggers."""
        self.heartbeat = 0
        self._unrecorded: _UnrecordedPart | None = None
        self._last_recorded_came_at = float("-inf")
        self._last_heartbeat_at = time.monotonic()
        self.recorded = threading.Event()
        """Set after each result, for whoever forwards them."""
        self._create_metrics()
        self._queue: queue.Queue[Submission | None] = queue.Queue(settings.queue)
        self._checking = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="line", daemon=True)
        self._thread.start()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def _create_metrics(self) -> None:
        self.metrics = CollectorRegistry()
        self._part_counter = Counter("flawline_parts", "Parts by verdict", ["verdict"], registry=self.metrics)
        self._inspect_seconds = Histogram("flawline_inspect_seconds", "Time to inspect", registry=self.metrics)
        Gauge("flawline_ready", "1 when ready", registry=self.metrics).set_function(lambda: not self.not_ready())
        Gauge("flawline_alarms", "Alarms that stand", registry=self.metrics).set_function(lambda: len(self.alarms()))

    @property
    def recipe(self) -> LoadedRecipe:
        """The recipe in force."""
        return self.selection.recipe

    @property
    def refusal(self) -> str | None:
        """Why the latest part has no record, or None if it has one.

        Results of parts that came earlier, and were still waiting, do not end a refusal.
        """
        if self._unrecorded and self._unrecorded.refused_at >= self._last_recorded_came_at:
            return self._unrecorded.reason
        return None

    def note_refusal(self, reason: str) -> None:
        """Note a part that was turned away with no record, so that no earlier verdict is taken for its own."""
        self._unrecorded = _UnrecordedPart(reason, time.monotonic())

    def not_ready(self) -> list[str]:
        """Return the alarms that keep the station from being ready."""
        self._check()
        return self.faults.texts()

    def alarms(self) -> list[str]:
        """Return every alarm that stands."""
        return [*self.not_ready(), *self.warnings.texts()]

    def submit(self, part: Submission, wait: bool = False) -> Future[Answer]:
        """Queue a part. Unless the caller can `wait`, one that finds the queue full is an `error` at once.

        Its recipe is settled now, and a camera takes its frame now, however many parts wait before it.
        """
        part.recipe = part.recipe or self.recipe
        # A caller that gives up must not cancel the future under the loop's hands.
        part.answer.set_running_or_notify_cancel()
        if callable(part.image):
            threading.Thread(target=_take_frame, args=(part.image, part.frame), name="frame", daemon=True).start()
        try:
            self._queue.put(part, block=wait)
        except queue.Full:
            self._check()
            self.refuse(part, "the station is overloaded: parts come faster than it can inspect them")
        return part.answer

    def refuse(self, part: Submission, reason: str) -> Answer:
        """Record and answer an `error` without the loop."""
        part.answer.set_result(answer := self._record(part, not_inspected(reason)))
        return answer

    def close(self) -> None:
        """Finish the parts that wait, and their images."""
        self.faults["line"] = "the station is stopping"
        self._queue.put(None)
        self._thread.join(self.settings.timeout_seconds)
        self._closed.set()
        self.selection.close()
        self.images.close()
        self.database.close()

    def _check(self) -> None:
        """Raise or clear the alarms that no event announces."""
        with self._checking:
            stuck = time.monotonic() - self._last_heartbeat_at > self.settings.timeout_seconds
            self.faults.set("loop", "the inspection loop is stuck" if stuck else None)
            self.faults.set("queue", "the queue is full" if self._queue.full() else None)
            self.warnings.set("images", self.images.alarm)

    def _watch(self) -> None:
        """Alarms reach the log also while nobody asks for them."""
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            self._check()

    def _run(self) -> None:
        while True:
            self.heartbeat = self.heartbeat + 1
            self._last_heartbeat_at = time.monotonic()
            if self._drift_recipe is not self.recipe:
                self._drift_recipe = self.recipe
                self._drift.reset()
            try:
                part = self._queue.get(timeout=_HEARTBEAT_SECONDS)
            except queue.Empty:
                self._probe_disk()
                continue
            if part is None:
                return
            try:
                self._handle(part, part.recipe or self.recipe)
            except Exception as error:  # The loop must outlive any one part.
                _log.exception("A part from %s could not be handled", part.source)
                if not part.answer.done():
                    part.answer.set_result({"id": None, **failure(part.source, error).to_dict()})

    def _handle(self, part: Submission, recipe: LoadedRecipe) -> None:
        result, pixels = self._inspect(part, recipe)
        if time.monotonic() > part.deadline:
            result = not_inspected("the result came after its deadline")
        answer = self._record(part, result)
        image = part.image if isinstance(part.image, bytes) else pixels
        if answer["id"] and image is not None:
            self.images.hold(answer["id"], image)
        part.answer.set_result(answer)
        if answer["id"] and image is not None:
            self.images.keep(answer["id"], answer["verdict"])
        if recipe is self._drift_recipe:
            self._drift.update(pixels, answer["verdict"], recipe.models[0].settings)

    def _inspect(self, part: Submission, recipe: LoadedRecipe) -> tuple[Inspection, Image | None]:
        pixels = None
        try:
            if isinstance(part.image, str):
                return not_inspected(part.image), None
            if time.monotonic() > part.deadline:
                return not_inspected("it waited too long"), None
            start = time.perf_counter()
            pixels = _pixels_of(part)
            return replace(recipe.inspector.inspect(pixels), ms=1000 * (time.perf_counter() - start)), pixels
        except FlawlineError as error:
            return not_inspected(str(error)), pixels
        except Exception as error:
            return failure(part.name or part.source, error), pixels

    def _record(self, part: Submission, result: Inspection) -> Answer:
        """A result that cannot be stored is an `error` with no id."""
        provenance = {"part_id": part.part_id, "source": part.source, **(part.recipe or self.recipe).provenance}
        try:
            answer = self.records.add(replace(result, image=part.name), part.source_key, **provenance)
        except sqlite3.Error as error:
            self.faults["disk"] = reason = f"results cannot be stored ({error}): {remedy_for(error)}"
            self.note_refusal(reason)
            answer = {"id": None, **provenance, **not_inspected(reason, part.name).to_dict()}
        else:
            self.faults.pop("disk", None)
            self._last_recorded_came_at = max(self._last_recorded_came_at, part.came_at)
        if answer["verdict"] == "error":
            names = answer["id"], part.source, part.part_id, part.name
            _log.warning("Submission refused (result %s from %s, part %r, image %r): %s", *names, answer["reasons"])
        self._part_counter.labels(answer["verdict"]).inc()
        self._inspect_seconds.observe(answer["ms"] / 1000)
        self.recorded.set()
        return answer

    def _probe_disk(self) -> None:
        if "disk" in self.faults:
            with suppress(sqlite3.Error):
                self.database.remember("probe", bytes(_PROBE_BYTES))
                self.database.remember("probe", None)
                self.faults.pop("disk", None)


def _take_frame(grab: Callable[[], Image], frame: Future[Image]) -> None:
    try:
        frame.set_result(grab())
    except Exception as error:  # The loop makes it the part's `error`.
        frame.set_exception(error)


def _pixels_of(part: Submission) -> Image:
    """Return a part's pixels, waiting for its camera if need be. Raises whatever the camera or the decoder does."""
    assert not isinstance(part.image, str), "a part that came with a reason has no image"
    if callable(part.image):
        return part.frame.result()
    if part.pixels is not None:
        return part.pixels
    if isinstance(part.image, bytes):
        return decode_image(part.image, part.name or "the image")
    return part.image
