"""What each released format stored must open whole in this release. fixtures/make.py makes a new format's folder."""

import json
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

import flawline
from flawline.modelfile.archive import FORMAT
from flawline.station.config import StationSettings
from flawline.station.line import Line, Submission
from flawline.station.trial import try_draft

FOLDERS = [Path(__file__).parent / f"fixtures/format{number}" for number in range(1, FORMAT + 1)]
FILES = [
    pytest.param(folder, file, id=f"{folder.name}/{file}")
    for folder in FOLDERS
    for file in json.loads((folder / "expected.json").read_text())["results"]
]


@pytest.fixture
def stored(original, tmp_path):
    folder = shutil.copytree(original, tmp_path / "moved")
    return folder, json.loads((folder / "expected.json").read_text())


def column(result, table, name):
    return [row[name] for row in result.get(table, [])]


@pytest.mark.parametrize(("original", "file"), FILES)
def test_a_stored_model_or_recipe_gives_the_results_that_it_gave(stored, file):
    folder, expected = stored
    for name, then in expected["results"][file].items():
        now = flawline.load(folder / file).inspect(folder / name).to_dict()
        assert (now["verdict"], now["score"]) == (then["verdict"], pytest.approx(then["score"], abs=0.02))
        for key in ("defects", "tolerated"):
            assert column(now, key, "label") == column(then, key, "label")
            assert column(now, key, "box") == [pytest.approx(box, abs=2) for box in column(then, key, "box")]
        assert column(now, "gauges", "name") == column(then, "gauges", "name")
        assert column(now, "gauges", "value") == pytest.approx(column(then, "gauges", "value"), abs=0.01)
        assert column(now, "parts", "verdict") == column(then, "parts", "verdict")


@pytest.mark.parametrize(("original", "file"), [case for case in FILES if case.id.endswith(".flaw")])
def test_a_stored_model_is_saved_in_todays_format_with_all_that_it_held(stored, file):
    folder, expected = stored
    flawline.load(folder / file).save(folder / "again.flaw")
    with zipfile.ZipFile(folder / "again.flaw") as archive:
        assert json.loads(archive.read("manifest.json"))["format"] == FORMAT
    for name in expected["results"][file]:
        before, after = (flawline.load(folder / model).inspect(folder / name) for model in (file, "again.flaw"))
        assert after.to_dict() | {"ms": 0} == before.to_dict() | {"ms": 0}


@pytest.mark.parametrize("original", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_station_keeps_its_records_images_and_changed_recipe_in_another_place(stored):
    folder, expected = stored
    with closing(Line(folder / "golden.flaw", StationSettings(data_dir=str(folder)))) as line:
        assert line.records.page(10) == expected["records"]
        assert line.library.changes()[1:] == expected["changes"]
        assert line.images.read(2).shape == (240, 320)
        answer = line.submit(Submission((folder / "bracket-bad.png").read_bytes(), "upload")).result()
        assert (answer["id"], answer["verdict"], len(answer["tolerated"])) == (4, "ok", 1)
        assert try_draft(line, line.library.edited(line.recipe, {"limit": []})).would_fail == [4, 3]
