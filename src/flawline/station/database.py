"""The station's SQLite file and its schema."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flawline.core.errors import FlawlineError

VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE results (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, part_id TEXT, source TEXT NOT NULL, source_key TEXT,
    recipe INTEGER NOT NULL, recipe_hash TEXT NOT NULL, model_hash TEXT NOT NULL,
    verdict TEXT NOT NULL, answer TEXT NOT NULL, record TEXT NOT NULL, correction TEXT
);
CREATE INDEX by_verdict ON results (verdict);
CREATE INDEX by_part ON results (part_id) WHERE part_id IS NOT NULL;
CREATE UNIQUE INDEX by_source_key ON results (source_key) WHERE source_key IS NOT NULL;
CREATE INDEX corrected ON results (id) WHERE correction IS NOT NULL;
CREATE TABLE labels (label TEXT, verdict TEXT, id INTEGER, PRIMARY KEY (label, verdict, id)) WITHOUT ROWID;
CREATE INDEX by_label ON labels (label, id);
CREATE TABLE images (id INTEGER PRIMARY KEY, file TEXT NOT NULL, bytes INTEGER NOT NULL, worth INTEGER NOT NULL);
CREATE INDEX by_worth ON images (worth);
CREATE TABLE recipes (
    number INTEGER PRIMARY KEY, name TEXT NOT NULL, origin TEXT UNIQUE, origin_hash TEXT, path TEXT NOT NULL
);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, what TEXT NOT NULL, recipe INTEGER NOT NULL, path TEXT NOT NULL,
    hash TEXT NOT NULL, text TEXT
);
CREATE TABLE state (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Database:
    """One connection writes, durably. Each reading thread has its own, so a long query holds no part back."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "station.sqlite"
        self._lock, self._readers = threading.Lock(), threading.local()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # SQLite's own lock on a second file keeps a second station out, on every system, and dies with the process.
            self._claim = sqlite3.connect(folder / "station.lock", timeout=2, check_same_thread=False)
            self._claim.execute("BEGIN EXCLUSIVE")
            self._writer = self._connect()
            (version,) = self._writer.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise FlawlineError(
                    self._path, f"has schema {version}, newer than this release's {VERSION}", "Upgrade Flawline"
                )
            self._writer.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {'' if version else _SCHEMA}"
            )
        except (OSError, sqlite3.Error) as error:
            remedy = "Stop any other station that uses it, or name another --data-dir"
            raise FlawlineError(self._path, f"cannot be opened ({error})", remedy) from error

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Yield a transaction. One that is not `durable` reaches the disk with the next that is."""
        with self._lock:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._writer:
                yield self._writer

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        if not hasattr(self._readers, "connection"):
            self._readers.connection = self._connect()
        return self._readers.connection.execute(query, values).fetchall()

    def recall(self, key: str) -> Any:
        return next((row[0] for row in self.rows("SELECT value FROM state WHERE key = ?", key)), None)

    def remember(self, key: str, value: object) -> None:
        with self.writing(durable=False) as writer:
            writer.execute("REPLACE INTO state VALUES (?, ?)", (key, value))

    def close(self) -> None:
        with self._lock:
            self._writer.close()
        self._claim.close()
