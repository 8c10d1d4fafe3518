"""Storing results, and finding them again."""

import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import batched
from typing import Any

import numpy as np

from flawline.core.defects import SIZE_NAMES, Defects
from flawline.core.inspection import Inspection, Part
from flawline.core.records import to_record
from flawline.reports.table import csv_header, csv_lines
from flawline.station.storage.database import Database

RECENT_RESULTS = 1000
"""Yield, Pareto, trend and trials look at this many of the latest results."""
PROVENANCE = ("id", "time", "part_id", "source", "recipe", "recipe_hash", "model_hash")
"""The columns that say when, from where and under which recipe a result was made."""
_COLUMNS = f"{', '.join(PROVENANCE)}, answer, correction"
_MAX_ID = 2**63 - 1
_CSV_BATCH_RESULTS = 500
"""An export reads this many results at a time, so that its memory stays flat."""
_TREND_STEPS = 20
"""The bars of the page's yield trend."""
_MIN_TREND_STEP_RESULTS = 5
"""A yield over fewer results says little."""
_PARETO_CLASSES = 8
"""The bars of the page's Pareto chart."""


def now() -> str:
    """Return the time in UTC as it is stored: ISO 8601, to the millisecond."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _answer(row: sqlite3.Row) -> dict[str, Any]:
    correction = {"correction": json.loads(row["correction"])} if row["correction"] else {}
    return {**{name: row[name] for name in PROVENANCE}, **json.loads(row["answer"]), **correction}


def _defects(rows: list[dict[str, Any]]) -> Defects:
    boxes, labels, scores = ([row[key] for row in rows] for key in ("box", "label", "score"))
    sizes = np.array([[row.get(name) for name in SIZE_NAMES] for row in rows], float).reshape(-1, len(SIZE_NAMES))
    return Defects(boxes, labels, scores, sizes=sizes)


class Records:
    """The stored results, each returned as it was answered. Any method may raise `sqlite3.Error`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, result: Inspection, source_key: str | None = None, **provenance: Any) -> dict[str, Any]:
        """Commit a result with its `PROVENANCE`, and return it as it is answered."""
        answer = result.to_dict() | {"size": result.size}
        provenance = {"time": now(), **provenance}
        texts = {"answer": json.dumps(answer), "record": json.dumps(to_record(result))}
        values = provenance | texts | {"source_key": source_key, "verdict": result.verdict}
        with self._database.writing() as writer:
            query = f"INSERT INTO results ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
            result_id = writer.execute(query, list(values.values())).lastrowid
            writer.executemany(
                "INSERT INTO labels VALUES (?, ?, ?)",
                [(label, result.verdict, result_id) for label in set(result.defects.labels)],
            )
        return {"id": result_id, **provenance, **answer}

    def _answers(self, where: str, *values: object) -> list[dict[str, Any]]:
        return [_answer(row) for row in self._database.rows(f"SELECT {_COLUMNS} FROM results WHERE {where}", *values)]

    def has(self, source_key: str) -> bool:
        """Return whether a result was stored with this key."""
        return bool(self._database.rows("SELECT 1 FROM results WHERE source_key = ?", source_key))

    def get(self, result_id: int) -> dict[str, Any] | None:
        """Return a result, with its `correction` if it has one, or None."""
        return next(iter(self._answers("id = ?", result_id)), None)

    def inspection(self, result_id: int) -> Inspection:
        """Return a stored result with the defects that it was answered with, to draw."""
        answer = self.get(result_id) or {}
        rejecting, tolerated = (_defects(answer.get(key, [])) for key in ("defects", "tolerated"))
        parts = tuple(Part(**part) for part in answer["parts"])
        return Inspection(
            answer["verdict"], answer["score"], tuple(answer["reasons"]), rejecting, tolerated, rejecting, parts
        )

    def page(
        self,
        count: int,
        before: int | None = None,
        verdict: str | None = None,
        label: str | None = None,
        part_id: str | None = None,
    ) -> list[dict[str, Any]]:
        """Return the latest results before an id that match the filters, through an index that is in order."""
        filters = {"verdict = ?": verdict, "label = ?": label, "part_id = ?": part_id, "id < ?": before or _MAX_ID}
        filters = {test: value for test, value in filters.items() if value is not None}
        if part_id is None:
            table = "results" if label is None else "labels"
        elif label is None:
            table = "results INDEXED BY by_part"
        else:
            table = "results INDEXED BY by_part CROSS JOIN labels USING (id, verdict)"
        chosen = f"SELECT id FROM {table} WHERE {' AND '.join(filters)} ORDER BY id DESC LIMIT ?"
        return self._answers(f"id IN ({chosen}) ORDER BY id DESC", *filters.values(), count)

    def after(self, result_id: int, count: int) -> list[dict[str, Any]]:
        """Return up to `count` results that follow an id, oldest first."""
        return self._answers("id > ? ORDER BY id LIMIT ?", result_id, count)

    def corrected(self) -> list[dict[str, Any]]:
        """Return every result that an operator has corrected."""
        return self._answers("correction IS NOT NULL")

    def csv(self) -> Iterator[str]:
        """Yield all results as pieces of CSV text, the header first."""
        yield csv_header(*PROVENANCE, "corrected_to")
        last = 0
        while answers := self.after(last, _CSV_BATCH_RESULTS):
            last = answers[-1]["id"]
            for answer in answers:
                corrected_to = answer.get("correction", {}).get("verdict")
                yield "".join(csv_lines(answer, *(answer[name] for name in PROVENANCE), corrected_to))

    def summary(self) -> dict[str, Any]:
        """Return the recent results' verdict `counts`, rejecting defects by class (`pareto`) and yield `trend`."""
        rows = self._database.rows("SELECT id, verdict FROM results ORDER BY id DESC LIMIT ?", RECENT_RESULTS)[::-1]
        verdicts = [row["verdict"] for row in rows]
        step = max(_MIN_TREND_STEP_RESULTS, math.ceil(len(rows) / _TREND_STEPS))
        first_id = rows[0]["id"] if rows else 0
        rejects = self._database.rows("SELECT answer FROM results WHERE verdict = 'ng' AND id >= ?", first_id)
        classes = Counter(defect["label"] for (answer,) in rejects for defect in json.loads(answer)["defects"])
        trend = [batch.count("ok") / len(batch) for batch in batched(verdicts, step, strict=False)]
        return {
            "counts": {name: verdicts.count(name) for name in ("ok", "ng", "error")},
            "pareto": classes.most_common(_PARETO_CLASSES),
            "trend": trend,
        }

    def recent(self, recipe: int) -> list[sqlite3.Row]:
        """Return what a trial needs of a recipe's rows among the `RECENT_RESULTS` latest, latest first."""
        columns = "id, recipe, recipe_hash, model_hash, verdict, record, correction"
        latest = f"SELECT {columns} FROM results ORDER BY id DESC LIMIT ?"
        return self._database.rows(
            f"SELECT * FROM ({latest}) WHERE recipe = ? ORDER BY id DESC", RECENT_RESULTS, recipe
        )
