"""Storing results, and finding them again."""

import json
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

RECENT = 1000
"""Yield, Pareto, trend and trials look at this many of the latest results."""
PROVENANCE = ("id", "time", "part_id", "source", "recipe", "recipe_hash", "model_hash")
_COLUMNS = f"{', '.join(PROVENANCE)}, answer, correction"
_LAST = 2**63 - 1


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _answer(row: sqlite3.Row) -> dict[str, Any]:
    correction = {"correction": json.loads(row["correction"])} if row["correction"] else {}
    return {**{name: row[name] for name in PROVENANCE}, **json.loads(row["answer"]), **correction}


def _defects(rows: list[dict[str, Any]]) -> Defects:
    boxes, labels, scores = ([row[key] for row in rows] for key in ("box", "label", "score"))
    sizes = np.array([[row.get(name) for name in SIZE_NAMES] for row in rows], float).reshape(-1, len(SIZE_NAMES))
    return Defects(boxes, labels, scores, sizes=sizes)


class Records:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, result: Inspection, source_key: str | None = None, **facts: Any) -> dict[str, Any]:
        """Commit a result with its `PROVENANCE`, and return it as it is answered."""
        answer = result.to_dict() | {"size": result.size}
        facts = {"time": now(), **facts}
        texts = {"answer": json.dumps(answer), "record": json.dumps(to_record(result))}
        values = facts | texts | {"source_key": source_key, "verdict": result.verdict}
        with self._database.writing() as writer:
            query = f"INSERT INTO results ({', '.join(values)}) VALUES ({', '.join('?' * len(values))})"
            number = writer.execute(query, list(values.values())).lastrowid
            writer.executemany(
                "INSERT INTO labels VALUES (?, ?, ?)",
                [(label, result.verdict, number) for label in set(result.defects.labels)],
            )
        return {"id": number, **facts, **answer}

    def _answers(self, where: str, *values: object) -> list[dict[str, Any]]:
        return [_answer(row) for row in self._database.rows(f"SELECT {_COLUMNS} FROM results WHERE {where}", *values)]

    def has(self, source_key: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM results WHERE source_key = ?", source_key))

    def get(self, number: int) -> dict[str, Any] | None:
        return next(iter(self._answers("id = ?", number)), None)

    def inspection(self, number: int) -> Inspection:
        """Return a stored result with the defects that it was answered with, to draw."""
        answer = self.get(number) or {}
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
        filters = {"verdict = ?": verdict, "label = ?": label, "part_id = ?": part_id, "id < ?": before or _LAST}
        filters = {test: value for test, value in filters.items() if value is not None}
        if part_id is not None:
            table = "results INDEXED BY by_part" + (
                " CROSS JOIN labels USING (id, verdict)" if label is not None else ""
            )
        else:
            table = "results" if label is None else "labels"
        chosen = f"SELECT id FROM {table} WHERE {' AND '.join(filters)} ORDER BY id DESC LIMIT ?"
        return self._answers(f"id IN ({chosen}) ORDER BY id DESC", *filters.values(), count)

    def after(self, number: int, count: int) -> list[dict[str, Any]]:
        return self._answers("id > ? ORDER BY id LIMIT ?", number, count)

    def corrected(self) -> list[dict[str, Any]]:
        return self._answers("correction IS NOT NULL")

    def csv(self) -> Iterator[str]:
        yield csv_header(*PROVENANCE, "corrected_to")
        last = 0
        while answers := self.after(last, 500):
            last = answers[-1]["id"]
            for answer in answers:
                corrected_to = answer.get("correction", {}).get("verdict")
                yield "".join(csv_lines(answer, *(answer[name] for name in PROVENANCE), corrected_to))

    def summary(self) -> dict[str, Any]:
        """Return the recent verdicts' counts, their rejects by class, and their yield in twenty steps."""
        rows = self._database.rows("SELECT id, verdict FROM results ORDER BY id DESC LIMIT ?", RECENT)[::-1]
        verdicts = [row["verdict"] for row in rows]
        step = max(5, -(-len(rows) // 20))
        classes = Counter(
            defect["label"]
            for (answer,) in self._database.rows(
                "SELECT answer FROM results WHERE verdict = 'ng' AND id >= ?", rows[0]["id"] if rows else 0
            )
            for defect in json.loads(answer)["defects"]
        )
        trend = [batch.count("ok") / len(batch) for batch in batched(verdicts, step, strict=False)]
        return {
            "counts": {name: verdicts.count(name) for name in ("ok", "ng", "error")},
            "pareto": classes.most_common(8),
            "trend": trend,
        }

    def recent(self, recipe: int) -> list[sqlite3.Row]:
        """Return a recipe's rows among the `RECENT` latest, latest first, with what a trial needs of them."""
        columns = "id, recipe, recipe_hash, model_hash, verdict, record, correction"
        latest = f"SELECT {columns} FROM results ORDER BY id DESC LIMIT ?"
        return self._database.rows(f"SELECT * FROM ({latest}) WHERE recipe = ? ORDER BY id DESC", RECENT, recipe)
