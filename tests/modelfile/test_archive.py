import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import flawline
from flawline import FlawlineError
from flawline.modelfile import archive


@pytest.fixture(scope="module", params=["detector_file", "plate_file", "appearance"])
def file(request):
    stored = Path(__file__).parents[1] / "fixtures/format1/appearance.flaw"
    return stored if request.param == "appearance" else request.getfixturevalue(request.param)


def rewritten(file, target, **changes):
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(target, "w") as new:
        for name in {*old.namelist(), *changes}:
            new.writestr(name, changes[name] if name in changes else old.read(name))
    return target


def manifest_of(file):
    with zipfile.ZipFile(file) as zipped:
        return json.loads(zipped.read("manifest.json"))


def test_a_model_saved_again_and_used_from_many_threads_gives_the_same_results(file, plates, tmp_path):
    images = [plates((300, 240, 30 * n), scale=1 + n / 100) for n in range(8)]
    flawline.load(file).save(tmp_path / "again.flaw")

    def results(model, mapper):
        return [result.to_dict() | {"ms": 0} for result in mapper(model.inspect, images)]

    with ThreadPoolExecutor(8) as pool:
        assert results(flawline.load(tmp_path / "again.flaw"), pool.map) == results(flawline.load(file), map)


def test_a_newer_or_damaged_model_is_refused_by_name(file, tmp_path):
    newer = rewritten(
        file, tmp_path / "newer.flaw", **{"manifest.json": json.dumps(manifest_of(file) | {"format": 99})}
    )
    with pytest.raises(FlawlineError, match=r"newer\.flaw: has format 99.*Upgrade"):
        flawline.load(newer)
    content = file.read_bytes()
    middle = len(content) // 2
    for damaged in (b"", content[:middle], content[:middle] + b"xyz" + content[middle + 3 :]):
        (tmp_path / "bad.flaw").write_bytes(damaged)
        with pytest.raises(FlawlineError, match=r"bad\.flaw: is damaged"):
            flawline.load(tmp_path / "bad.flaw")


def test_members_are_never_unpacked_to_disk_or_without_bound(plate_file, tmp_path, monkeypatch):
    path = rewritten(plate_file, tmp_path / "m.flaw", **{"../escaped.txt": b"x"})
    monkeypatch.chdir(tmp_path)
    flawline.load(path)
    assert not (tmp_path.parent / "escaped.txt").exists()
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(FlawlineError, match="unpacks to over"):
        flawline.load(path)


@pytest.mark.parametrize("name", ["0.zone", "0.body"])
@pytest.mark.parametrize("factor", [0, np.nan])
def test_a_model_that_would_look_at_nothing_is_refused(plate_file, tmp_path, name, factor):
    contents = archive.read_model_file(plate_file)
    arrays = {**contents.arrays, name: contents.arrays[name] * factor}
    archive.write_model_file(
        tmp_path / "m.flaw", archive.ModelFile(contents.kind, contents.settings, contents.provenance, {}, arrays)
    )
    with pytest.raises(FlawlineError, match="damaged"):
        flawline.load(tmp_path / "m.flaw")


@given(data=st.data())
def test_a_model_with_a_mangled_member_is_refused_or_gives_a_verdict(file, plates, tmp_path_factory, data):
    contents = archive.read_model_file(file)
    settings, arrays = dict(contents.settings), dict(contents.arrays)
    if data.draw(st.booleans()):
        settings[data.draw(st.sampled_from(sorted(settings)))] = data.draw(
            st.sampled_from([None, -1, 1e30, "x", [], ["a"], [1e9], {}])
        )
    else:
        name = data.draw(st.sampled_from([name for name in sorted(arrays) if not name.startswith("learned")]))
        arrays[name] = data.draw(st.sampled_from([np.zeros(0), np.ones((3, 5)), np.array("x"), arrays[name] * np.nan]))
    path = tmp_path_factory.mktemp("mangled") / "m.flaw"
    archive.write_model_file(
        path, archive.ModelFile(contents.kind, settings, contents.provenance, contents.graphs, arrays)
    )
    try:
        model = flawline.load(path)
    except FlawlineError as error:
        assert error.subject == str(path)
    else:
        assert model.inspect(plates((300, 240, 9), scale=1.02)).verdict != "ok"
