"""The station's SQLite file: opening it only when it is whole, and sharing it among threads."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from flawline.core.errors import FlawlineError
from flawline.station.storage import schema

_log = logging.getLogger(__name__)
IMAGES_PER_FOLDER = 1000
"""Result 1234's image lies in images/1/. This is part of the data folder's format."""
_CLAIM_SECONDS = 2
"""A starting station waits this long for one that is stopping to let go of the folder."""
_IN_USE = "Stop any other station that uses it, or name another --data-dir"
_RESTORE = "Put back a copy of it, or name a new --data-dir; the images in this folder are untouched"


class _FileLost(sqlite3.DatabaseError):
    """The open database was deleted, emptied or replaced."""


def _primary_code(error: Exception) -> int:
    """Return SQLite's result code without its extension, or 0 if the error is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def remedy_for(error: sqlite3.Error) -> str:
    """Return what an operator should do about an error of the open database, as a clause to follow a colon."""
    if isinstance(error, _FileLost) or _is_damage(error):
        return "stop the station and put back a copy"
    match _primary_code(error):
        case sqlite3.SQLITE_FULL:
            return "free some space"
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return "close the programs that have station.sqlite open"
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM | sqlite3.SQLITE_CANTOPEN:
            return "let the station write to its data folder"
        case _:
            return "check the disk and its space"


def _is_damage(error: Exception) -> bool:
    """Say whether SQLite failed because of what the file holds, and not for lack of room or access."""
    corrupt = _primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    # SQLite's message quotes a damaged schema, which need not be UTF-8.
    return corrupt or isinstance(error, UnicodeDecodeError)


def _find_damage(connection: sqlite3.Connection, version: int) -> str | None:
    """Read the whole database, and return the first thing that is wrong with it."""
    if version < 1:
        return "it holds no station's records"
    if missing := schema.expected_names(version) - schema.names(connection):
        return f"it lacks {min(missing)}"
    if (finding := connection.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        return str(finding).splitlines()[-1]
    # SQLite checks its structure, but not the text in it. Blocks that a disk lost read as zeros, which JSON never has.
    zeroed = "SELECT id FROM results WHERE instr(CAST(answer AS BLOB), x'00') OR instr(CAST(record AS BLOB), x'00')"
    row = connection.execute(zeroed).fetchone()
    return f"result {row[0]} is unreadable" if row else None


@contextmanager
def _claimed(path: Path) -> Iterator[sqlite3.Connection]:
    """SQLite's own lock on a second file keeps a second station out, on every system, and dies with the process.

    That file's `user_version` is 1 once the folder has had a database.
    """
    with closing(sqlite3.connect(path, timeout=_CLAIM_SECONDS, check_same_thread=False)) as claim:
        try:
            claim.executescript("BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE; COMMIT;")
        except sqlite3.Error as error:
            remedy = "Delete it: it holds no records" if _is_damage(error) else _IN_USE
            raise FlawlineError(path, f"cannot be opened ({error})", remedy) from error
        yield claim


class Database:
    """One connection writes, durably. Each reading thread has its own, so a long query holds no part back.

    An older format is migrated. Raises a `FlawlineError` if the file is in use, too new, damaged, emptied or gone.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "station.sqlite"
        self.image_folder = folder / "images"
        self.warning: str | None = None
        """An alarm about the records, under which new results can still be stored."""
        self._lock = threading.Lock()
        self._readers = threading.local()
        try:
            with ExitStack() as opened:
                folder.mkdir(parents=True, exist_ok=True)
                claim = opened.enter_context(_claimed(folder / "station.lock"))
                folder_was_used = claim.execute("PRAGMA user_version").fetchone()[0] > 0
                self._ensure_file(folder_was_used)
                self._writer = opened.enter_context(closing(self._connect()))
                self._verify_and_migrate()
                self._writer.execute("PRAGMA journal_mode = WAL")
                self._opened_file = self.path.stat()
                self._skip_used_ids()
                if not folder_was_used:
                    claim.execute("PRAGMA user_version = 1")
                self._connections = opened.pop_all()
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            if _is_damage(error):
                raise FlawlineError(self.path, f"is damaged ({error})", _RESTORE) from error
            raise FlawlineError(self.path, f"cannot be opened ({error})", _IN_USE) from error

    def _ensure_file(self, folder_was_used: bool) -> None:
        """SQLite would take a missing or empty file for a new database, and delete the write-ahead log beside it."""
        if not self.path.exists():
            if folder_was_used or self._last_image_id() or Path(f"{self.path}-wal").exists():
                raise FlawlineError(self.path, "is missing, though a station has kept records here", _RESTORE)
            schema.create(self.path)
        elif not self.path.stat().st_size:
            raise FlawlineError(self.path, "has been emptied", _RESTORE)

    def _verify_and_migrate(self) -> None:
        (version,) = self._writer.execute("PRAGMA user_version").fetchone()
        if version > schema.VERSION:
            cause = f"has schema {version}, newer than this release's {schema.VERSION}"
            raise FlawlineError(self.path, cause, "Upgrade Flawline")
        if damage := _find_damage(self._writer, version):
            raise FlawlineError(self.path, f"is damaged ({damage})", _RESTORE)
        if version < schema.VERSION:
            copy = schema.migrate(self._writer, self.path, version)
            _log.info("%s went from format %d to %d; the old one is %s", self.path, version, schema.VERSION, copy.name)

    def _last_image_id(self) -> int:
        """Return the highest result's id that has an image on the disk, or 0. `ImageStore` names the files."""
        numbered = [folder for folder in self.image_folder.glob("*/") if folder.name.isdecimal()]
        for folder in sorted(numbered, key=lambda folder: int(folder.name), reverse=True):
            ids = [int(file.stem) for file in folder.iterdir() if file.stem.isdecimal()]
            if ids := [number for number in ids if number // IMAGES_PER_FOLDER == int(folder.name)]:
                return max(ids)
        return 0

    def _skip_used_ids(self) -> None:
        """An older copy of the database would give new parts the ids, and so the image files, of earlier ones."""
        (last_stored,) = self._writer.execute("SELECT ifnull(max(id), 0) FROM results").fetchone()
        (last_given,) = self._writer.execute(
            "SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'results'"
        ).fetchone()
        last_used = max(last_given, self._last_image_id())
        if last_used > last_stored:
            with self.writing() as writer:
                writer.execute("DELETE FROM sqlite_sequence WHERE name = 'results'")
                writer.execute("INSERT INTO sqlite_sequence VALUES ('results', ?)", (last_used,))
            self.warning = f"{self.path.name} has lost results {last_stored + 1} to {last_used}: is it an older copy?"

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    def _require_file(self) -> None:
        """SQLite goes on writing to a file that was deleted under it, and all of that is gone when it closes."""
        try:
            file = self.path.stat()
        except OSError as error:
            raise _FileLost(f"{self.path.name} is gone: {error.strerror}") from error
        if not (file.st_size and os.path.samestat(file, self._opened_file)):
            raise _FileLost(f"{self.path.name} was emptied or replaced while the station ran")

    @contextmanager
    def writing(self, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Yield a transaction, or raise `sqlite3.Error`. One that is not `durable` reaches the disk with the next."""
        with self._lock:
            self._require_file()
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with self._writer:
                yield self._writer

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        """Return a query's rows, or raise `sqlite3.Error`. Damage that it meets also sets `warning`."""
        if not hasattr(self._readers, "connection"):
            self._require_file()
            self._readers.connection = self._connect()
        try:
            return self._readers.connection.execute(query, values).fetchall()
        except sqlite3.Error as error:
            if _is_damage(error):
                self.warning = f"{self.path.name} is damaged ({error}): {remedy_for(error)}"
            raise

    def recall(self, key: str) -> Any:
        """Return what was remembered under `key`, or None."""
        return next((row[0] for row in self.rows("SELECT value FROM state WHERE key = ?", key)), None)

    def remember(self, key: str, value: object) -> None:
        """Keep a number, text or bytes across restarts."""
        with self.writing(durable=False) as writer:
            writer.execute("REPLACE INTO state VALUES (?, ?)", (key, value))

    def close(self) -> None:
        """Let go of the folder."""
        with self._lock:
            self._connections.close()
