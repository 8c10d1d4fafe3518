"""The database's tables, and the migrations that lead from each format to the next."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from flawline.core.errors import FlawlineError

_FORMAT_1 = """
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
"""
# Images that are no longer kept, until their files are deleted.
_FORMAT_2 = "CREATE TABLE discarded (file TEXT PRIMARY KEY, bytes INTEGER NOT NULL);"

MIGRATIONS = (_FORMAT_1, _FORMAT_2)
"""Script `n` turns format `n` into the next; 0 is an empty database. A released script is never changed."""
VERSION = len(MIGRATIONS)


def _apply(connection: sqlite3.Connection, old: int, new: int) -> None:
    with connection:
        connection.executescript(f"BEGIN IMMEDIATE; {' '.join(MIGRATIONS[old:new])} PRAGMA user_version = {new};")


@contextmanager
def _atomic_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield an empty database that takes the place of `path` once the block has ended without an error."""
    draft = path.with_name(f".{path.name}.part")
    draft.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(draft)) as connection:
            yield connection
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def create(path: Path) -> None:
    """Make a new database. It appears whole, so an empty file is never a station's own work."""
    with _atomic_database(path) as connection:
        _apply(connection, 0, VERSION)


def names(connection: sqlite3.Connection) -> set[str]:
    """Return the names of a database's tables, indexes and columns."""
    columns = "SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return {name for (name,) in connection.execute(f"SELECT name FROM sqlite_master UNION {columns}")}


def expected_names(version: int) -> set[str]:
    """Return the names of a format's tables, indexes and columns."""
    with closing(sqlite3.connect(":memory:")) as connection:
        _apply(connection, 0, version)
        return names(connection)


def migrate(connection: sqlite3.Connection, path: Path, version: int) -> Path:
    """Copy the database at `path`, bring it from `version` to `VERSION` in one transaction, and return the copy.

    Raises a `FlawlineError` if either step fails; the database is then as it was.
    """
    copy = path.with_stem(f"{path.stem}.format{version}")
    try:
        with _atomic_database(copy) as target:
            connection.backup(target)
        _apply(connection, version, VERSION)
    except (OSError, sqlite3.Error) as error:
        cause = f"cannot be brought from format {version} to {VERSION} ({error}), and is unchanged"
        raise FlawlineError(path, cause, "Make room for a copy of it, and close programs that use it") from error
    return copy
