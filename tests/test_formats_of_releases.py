"""What each released format stored must open whole in this release. fixtures/make.py makes a new format's folder."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import flawline
from flawline.modelfile.archive import FORMAT
from flawline.station.config import StationSettings
from flawline.station.line import Line, Part


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / f"fixtures/format{request.param}", tmp_path / "moved")
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("file", ["golden.flaw", "recipe.toml", "appearance.flaw", "detector.flaw"])
def test_a_stored_model_or_recipe_gives_the_results_that_it_gave(stored, file):
    folder, expected = stored
    for name, then in expected["results"][file].items():
        now = flawline.load(folder / file).inspect(folder / name).to_dict()
        assert (now["verdict"], now["score"]) == (then["verdict"], pytest.approx(then["score"], abs=0.02))
        for key in ("defects", "tolerated"):
            assert [own["label"] for own in now.get(key, [])] == [own["label"] for own in then.get(key, [])]
            assert np.allclose(*([own["box"] for own in result.get(key, [])] for result in (now, then)), atol=2)
        assert np.allclose(*([own["value"] for own in result.get("gauges", [])] for result in (now, then)), atol=0.01)


def test_a_stored_station_keeps_its_records_images_and_changed_recipe_in_another_place(stored):
    folder, expected = stored
    with closing(Line(folder / "golden.flaw", StationSettings(data_dir=str(folder)))) as line:
        assert line.records.page(10) == expected["records"]
        assert line.library.changes()[1:] == expected["changes"]
        assert line.images.read(2).shape == (240, 320)
        answer = line.submit(Part((folder / "bracket-bad.png").read_bytes(), "upload")).result()
        assert (answer["id"], answer["verdict"], len(answer["tolerated"])) == (4, "ok", 1)
        assert line.records.trial(1, line.library.before(line.recipe).judge.rules)["would_fail"] == [4, 3]
