"""The inspection loop: one part at a time, each recorded before it is answered."""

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
from flawline.station.config import StationSettings
from flawline.station.database import Database
from flawline.station.drift import Drift
from flawline.station.images import ImageKeeper
from flawline.station.library import Library, Loaded
from flawline.station.records import Records

Answer = dict[str, Any]
_BEAT_SECONDS = 0.1


@dataclass
class Part:
    """Something to inspect: a file's bytes, pixels, a camera's way to take them now, or in words why there are none."""

    image: bytes | Image | Callable[[], Image] | str
    source: str
    name: str | None = None
    part_id: str | None = None
    source_key: str | None = None
    deadline: float = float("inf")
    """A result after this `time.monotonic()` is an error."""
    pixels: Image | None = None
    """The file's, if its source has decoded it already."""
    answer: Future[Answer] = field(default_factory=Future)


class Line:
    def __init__(self, model: Path, settings: StationSettings) -> None:
        self.settings, self.database = settings, Database(Path(settings.data_dir))
        self.records, self.library = Records(self.database), Library(self.database)
        try:
            self._use(self.library.at_start(model, settings.recipes))
        except FlawlineError:
            self.database.close()
            raise
        self.images = ImageKeeper(self.database, settings.image_budget_mb * 1e6, settings.ok_images)
        self.troubles: dict[str, str] = {}
        """By who has them: each keeps the station from being ready."""
        self.warnings: dict[str, str] = {}
        """By who has them: alarms under which parts are still inspected."""
        self.grab: Callable[[], Image] | None = None
        self.heartbeat, self._beaten, self.recorded = 0, time.monotonic(), threading.Event()
        self.metrics = CollectorRegistry()
        self._count = Counter("flawline_parts", "Parts by verdict", ["verdict"], registry=self.metrics)
        self._seconds = Histogram("flawline_inspect_seconds", "Time to inspect", registry=self.metrics)
        Gauge("flawline_ready", "1 when ready", registry=self.metrics).set_function(lambda: not self.not_ready())
        Gauge("flawline_alarms", "Alarms that stand", registry=self.metrics).set_function(lambda: len(self.alarms()))
        self._queue: queue.Queue[Part | None] = queue.Queue(settings.queue)
        self._between_parts = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="line", daemon=True)
        self._thread.start()

    def _use(self, recipe: Loaded) -> None:
        self.recipe, self._drift = recipe, Drift(recipe.models[0].settings, self.settings.reject_alarm)

    def switch(self, recipe: Loaded, what: str) -> None:
        with self._between_parts:
            self.library.record(recipe, what)
            self._use(recipe)

    def not_ready(self) -> list[str]:
        stuck = time.monotonic() - self._beaten > self.settings.timeout_seconds
        return [
            *self.troubles.values(),
            *["the inspection loop is stuck"] * stuck,
            *["the queue is full"] * self._queue.full(),
        ]

    def alarms(self) -> list[str]:
        return [*self.not_ready(), *self.warnings.values(), *self._drift.alarms, *filter(None, [self.images.trouble])]

    def submit(self, part: Part, wait: bool = False) -> Future[Answer]:
        """Queue a part. Unless the caller can `wait`, one that finds the queue full is an `error` at once."""
        # A caller that gives up must not cancel the future under the loop's hands.
        part.answer.set_running_or_notify_cancel()
        try:
            self._queue.put(part, block=wait)
        except queue.Full:
            self.refuse(part, "the station is overloaded: parts come faster than it can inspect them")
        return part.answer

    def refuse(self, part: Part, why: str) -> Answer:
        """Record and answer an `error` without the loop."""
        part.answer.set_result(answer := self._record(part, not_inspected(why)))
        return answer

    def close(self) -> None:
        """Finish the parts that wait, and their images."""
        self.troubles["line"] = "the station is stopping"
        self._queue.put(None)
        self._thread.join(self.settings.timeout_seconds)
        self.images.close()
        self.database.close()

    def _run(self) -> None:
        while True:
            self.heartbeat, self._beaten = self.heartbeat + 1, time.monotonic()
            try:
                part = self._queue.get(timeout=_BEAT_SECONDS)
            except queue.Empty:
                self._probe_disk()
                continue
            if part is None:
                return
            try:
                with self._between_parts:
                    self._handle(part)
            except Exception as error:  # The loop must outlive any one part.
                if not part.answer.done():
                    part.answer.set_result({"id": None, **failure(part.source, error).to_dict()})

    def _handle(self, part: Part) -> None:
        result, pixels = self._inspect(part)
        if time.monotonic() > part.deadline:
            result = not_inspected("the result came after its deadline")
        answer = self._record(part, result)
        image = part.image if isinstance(part.image, bytes) else pixels
        if answer["id"] and image is not None:
            self.images.hold(answer["id"], image)
        part.answer.set_result(answer)
        if answer["id"] and image is not None:
            self.images.keep(answer["id"], answer["verdict"])
        self._drift.see(pixels, answer["verdict"])

    def _inspect(self, part: Part) -> tuple[Inspection, Image | None]:
        pixels = None
        try:
            if isinstance(part.image, str) or time.monotonic() > part.deadline:
                return not_inspected(part.image if isinstance(part.image, str) else "it waited too long"), None
            start = time.perf_counter()
            taken = part.image() if callable(part.image) else part.image if part.pixels is None else part.pixels
            pixels = decode_image(taken, part.name or "the image") if isinstance(taken, bytes) else taken
            return replace(self.recipe.judge.inspect(pixels), ms=1000 * (time.perf_counter() - start)), pixels
        except FlawlineError as error:
            return not_inspected(str(error)), pixels
        except Exception as error:
            return failure(part.name or part.source, error), pixels

    def _record(self, part: Part, result: Inspection) -> Answer:
        """A result that cannot be stored is an `error` with no id."""
        facts = {"part_id": part.part_id, "source": part.source, **self.recipe.facts}
        try:
            answer = self.records.add(replace(result, image=part.name), part.source_key, **facts)
        except sqlite3.Error as error:
            self.troubles["disk"] = why = f"results cannot be stored ({error}): free some space"
            answer = {"id": None, **facts, **not_inspected(why, part.name).to_dict()}
        else:
            self.troubles.pop("disk", None)
        self._count.labels(answer["verdict"]).inc()
        self._seconds.observe(answer["ms"] / 1000)
        self.recorded.set()
        return answer

    def _probe_disk(self) -> None:
        if "disk" in self.troubles:
            with suppress(sqlite3.Error):
                self.database.remember("probe", bytes(100_000))
                self.database.remember("probe", None)
                self.troubles.pop("disk", None)
