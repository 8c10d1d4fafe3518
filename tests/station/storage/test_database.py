import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from flawline import FlawlineError
from flawline.core.decide import not_inspected
from flawline.station.storage import schema
from flawline.station.storage.database import Database
from flawline.station.storage.images import ImageStore
from flawline.station.storage.records import Records

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format1"
PROVENANCE = {"part_id": None, "source": "test", "recipe": 1, "recipe_hash": "", "model_hash": ""}
PAGE = 4096


def store(database, images, verdict="ng", reason="", **limits):
    """Record a part for each image, and return the image_store once it has written them."""
    image_store = ImageStore(database, **{"budget_bytes": 1e9, "ok_images": 200} | limits)
    with closing(image_store):
        for image in images:
            number = Records(database).add(not_inspected(reason), **PROVENANCE)["id"]
            image_store.hold(number, image)
            image_store.keep(number, verdict)
    return image_store


def stored_images(folder):
    return {file.name: file.read_bytes() for file in folder.glob("images/*/*")}


def contents(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0], set(connection.iterdump())


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
def old(tmp_path):
    shutil.copytree(FORMAT_1 / "images", tmp_path / "images")
    return Path(shutil.copy(FORMAT_1 / "station.sqlite", tmp_path))


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened


def test_format_1_is_copied_and_then_migrated_to_what_a_new_station_has(old, tmp_path):
    before = contents(old)
    for folder in (tmp_path, tmp_path / "new"):
        with closing(Database(folder)) as database:
            assert database.warning is None
    version, statements = contents(old)
    assert contents(tmp_path / "station.format1.sqlite") == before
    assert version == 2 and statements > before[1]
    assert {text for text in statements if text.startswith("CREATE")} == {
        text for text in contents(tmp_path / "new/station.sqlite")[1] if text.startswith("CREATE")
    }


@pytest.mark.parametrize("failing", ["copy", "script"])
def test_a_migration_that_fails_changes_nothing(old, tmp_path, monkeypatch, failing):
    before = contents(old)
    if failing == "copy":
        (tmp_path / "station.format1.sqlite").mkdir()
    else:
        monkeypatch.setattr(schema, "MIGRATIONS", (schema.MIGRATIONS[0], "DROP TABLE labels; DROP TABLE nothing;"))
    with pytest.raises(FlawlineError, match=r"from format 1 to 2 .* unchanged"):
        Database(tmp_path)
    assert contents(old) == before and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_bytes(b""), "has been emptied"),
        (lambda path: path.write_bytes(b"S"), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[: 5 * PAGE]), "is damaged"),
        (lambda path: execute(path, "DROP TABLE labels"), "lacks by_label"),
        (lambda path: execute(path, "ALTER TABLE results DROP COLUMN record"), "lacks results.record"),
        (lambda path: execute(path, "PRAGMA user_version = 0"), "no station's records"),
    ],
)
def test_a_lost_database_is_refused_at_every_start_and_images_stay(old, tmp_path, harm, cause):
    harm(old)
    for _ in range(2):
        with pytest.raises(FlawlineError, match=rf"station\.sqlite: .*{cause}"):
            Database(tmp_path)
    assert stored_images(tmp_path) == stored_images(FORMAT_1)


def test_a_deleted_database_is_missed_also_where_no_image_was_kept(tmp_path):
    Database(tmp_path).close()
    (tmp_path / "station.sqlite").unlink()
    with pytest.raises(FlawlineError, match="is missing"):
        Database(tmp_path)


def test_any_one_page_of_zeros_is_noticed(tmp_path):
    with closing(Database(tmp_path)) as database:
        store(database, [b"a", b"b"], reason="long " * 2000)
    execute(database.path, f"VACUUM INTO '{tmp_path / 'whole'}'")
    whole = (tmp_path / "whole").read_bytes()
    for start in range(0, len(whole), PAGE):
        (folder := tmp_path / str(start)).mkdir()
        (folder / "station.sqlite").write_bytes(whole[:start] + bytes(PAGE) + whole[start + PAGE :])
        with pytest.raises(FlawlineError, match="is damaged"):
            Database(folder)


def test_an_older_copy_raises_an_alarm_and_gives_no_id_twice(old, tmp_path):
    (tmp_path / "images/1").mkdir()
    (tmp_path / "images/1/1004.bin").write_bytes(b"later")
    with closing(Database(tmp_path)) as database:
        assert "has lost results 4 to 1004" in store(database, [b"new"]).alarm
    assert stored_images(tmp_path) == stored_images(FORMAT_1) | {"1004.bin": b"later", "1005.bin": b"new"}
    with closing(Database(tmp_path)) as database:
        assert database.warning is None


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody delete an open database")
@pytest.mark.parametrize(
    "harm",
    [Path.unlink, lambda path: path.write_bytes(b""), lambda path: Path(shutil.copy(path, f"{path}2")).move(path)],
)
def test_nothing_counts_as_stored_once_the_open_database_is_taken_away(database, harm):
    harm(database.path)
    with pytest.raises(sqlite3.DatabaseError, match=r"station\.sqlite"):
        Records(database).add(not_inspected(""), **PROVENANCE)


def test_damage_that_a_query_meets_is_an_alarm(database):
    image_store = store(database, [b"a"])
    execute(database.path, "PRAGMA wal_checkpoint(TRUNCATE)")
    whole = database.path.read_bytes()
    database.path.write_bytes(whole[:PAGE].ljust(len(whole), b"\0"))
    with pytest.raises(sqlite3.DatabaseError):
        Records(database).page(1)
    assert "station.sqlite is damaged" in image_store.alarm


def test_an_image_never_takes_the_place_of_another_file(database, tmp_path):
    (tmp_path / "images/0").mkdir(parents=True)
    (tmp_path / "images/0/1.bin").write_bytes(b"earlier")
    assert store(database, [b"new"]).path(1).read_bytes() == b"new"
    assert stored_images(tmp_path) == {"1.bin": b"earlier", "1-2.bin": b"new"}


@pytest.fixture
def open_elsewhere(monkeypatch):
    """The names of files that fail as on Windows while a viewer has them open."""
    names = set()

    def refusing(call):
        def refuse(path, *args, **kwargs):
            if path.name in names:
                raise PermissionError(13, "The process cannot access the file", str(path))
            return call(path, *args, **kwargs)

        return refuse

    for method in ("unlink", "open"):
        monkeypatch.setattr(Path, method, refusing(getattr(Path, method)))
    return names


@pytest.mark.parametrize("limits", [{"verdict": "ok", "ok_images": 20}, {"verdict": "ng", "budget_bytes": 20}])
def test_an_image_that_is_open_elsewhere_stops_no_saving_and_goes_later(database, tmp_path, open_elsewhere, limits):
    open_elsewhere.add("1.bin")
    assert store(database, [b"x"] * 24, **limits).alarm is None
    assert {int(file.stem) for file in tmp_path.glob("images/*/*")} == {1, *range(5, 25)}
    open_elsewhere.clear()
    store(database, [b"x"], **limits)
    assert {int(file.stem) for file in tmp_path.glob("images/*/*")} == set(range(6, 26))


def test_many_images_that_cannot_be_deleted_are_an_alarm_and_hold_up_no_others(database, tmp_path, open_elsewhere):
    open_elsewhere.update(f"{number}.bin" for number in range(1, 13))
    assert "cannot be deleted" in store(database, [b"x"] * 13, budget_bytes=1).alarm
    open_elsewhere.remove("12.bin")
    store(database, [b"x"] * 2, budget_bytes=1)
    assert {int(file.stem) for file in tmp_path.glob("images/*/*")} == {*range(1, 12), 15}


def test_an_image_that_is_open_elsewhere_can_be_corrected(database, open_elsewhere):
    image_store = store(database, [b"x"])
    open_elsewhere.add("1.bin")
    image_store.correct(1, {"verdict": "ok"})
    assert Records(database).get(1)["correction"] == {"verdict": "ok"}


def test_a_folder_that_was_used_before_has_one_station_at_a_time(tmp_path):
    Database(tmp_path).close()
    with closing(Database(tmp_path)), pytest.raises(FlawlineError, match="Stop any other station"):
        Database(tmp_path)


def test_random_bytes_give_a_refusal_or_a_database_and_no_crash(tmp_path):
    random, whole = Random(0), (FORMAT_1 / "station.sqlite").read_bytes()
    for trial in range(100):
        start = random.randrange(random.choice([100, PAGE, len(whole) - 8]))
        (folder := tmp_path / str(trial)).mkdir()
        (folder / "station.sqlite").write_bytes(whole[:start] + random.randbytes(8) + whole[start + 8 :])
        try:
            with closing(Database(folder)) as database:
                assert len(database.rows("SELECT id FROM results")) == 3
        except FlawlineError as error:
            assert error.subject.endswith("station.sqlite")


def test_a_newer_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "station.sqlite")) as newer:
        newer.execute("PRAGMA user_version = 99")
    with pytest.raises(FlawlineError, match="schema 99"):
        Database(tmp_path)
