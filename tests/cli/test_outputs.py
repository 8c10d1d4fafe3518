"""No output replaces a file of the user's or hides a part, and a table that is held open costs no results."""

import os
import shutil
from pathlib import Path

import pytest

from flawline.cli.demo import _renewed
from flawline.core.files import write_file
from flawline.datasets.read import read_dataset
from flawline.imaging.decode import list_images


@pytest.fixture
def home(plate_file, plate_lot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(plate_file, "m.flaw")
    for name, image in {
        "sorted/good/1.png": "1.png",
        "sorted/bad/2.png": "2.png",
        "mine/overlays/000001.jpg": "2.png",
    }.items():
        write_file(name, (plate_lot / image).read_bytes())
    for name in ("page/index.html", "table/results.csv"):
        write_file(name, "my own")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "inspect m.flaw --csv lot/1.png lot/2.png",
        "inspect m.flaw lot --csv m.flaw",
        "inspect m.flaw lot --csv table/results.csv",
        "inspect m.flaw lot --resume table/results.csv",
        "inspect m.flaw lot --resume run --csv run",
        "inspect m.flaw lot --resume out/index.html --report out",
        "inspect m.flaw lot --report page",
        "inspect m.flaw lot --report table",
        "inspect m.flaw lot --report mine",
        "inspect m.flaw sorted --export coco sorted/bad",
        "inspect m.flaw lot --export coco out --report out",
        "evaluate m.flaw sorted --report page",
        "check sorted --report page",
        "train sorted -o new.flaw --report page",
    ],
)
def test_an_output_that_would_replace_another_file_is_refused(cli, home, command):
    before = contents(home)
    outcome = cli(*command.split())
    assert (outcome.status, contents(home)) == (2, before) and "Error: " in outcome.err


@pytest.mark.parametrize(
    "output",
    ["--csv out/lot.csv", "--csv out/tables/lot.csv", "--report out", "--report out/report", "--resume out/run"],
)
def test_an_output_inside_the_export_is_refused_before_any_folder_is_made(cli, home, output):
    outcome = cli("inspect", "m.flaw", "lot", "--export", "coco", "out", *output.split())
    assert (outcome.status, outcome.out) == (2, "") and f"outside it for {output.split()[0]}" in outcome.err
    assert not Path("out").exists()


def test_a_report_among_the_parts_hides_none_and_is_never_taken_for_parts(cli, home):
    parts = list_images(["sorted"])
    for _ in range(2):
        outcome = cli("inspect", "m.flaw", "sorted", "--report", "sorted/bad", "--csv", "lot.csv")
        assert outcome.status == 1 and "1 ok, 1 ng, 0 error" in outcome.err
    assert len(read_dataset("sorted").samples) == 2
    assert cli("inspect", "m.flaw", "sorted/bad/overlays/000001.jpg", "--report", "sorted/bad").status == 2
    Path("sorted/bad/overlays/.flawline-report").unlink()  # As copying by hand may, and as release 1 wrote them.
    assert list_images(["sorted"]) == parts
    shutil.copy("lot/2.png", "sorted/bad/overlays/part.png")
    assert len(list_images(["sorted"])) == 3 and len(list_images(["mine"])) == 1


def test_tables_that_are_open_in_excel_are_saved_beside(cli, home, monkeypatch):
    outputs = "--csv", "lot.csv", "--report", "report"
    assert cli("inspect", "m.flaw", "lot/2.png", *outputs).status == 1
    replace = os.replace

    def as_on_windows(source, target):
        if Path(target).name in ("lot.csv", "results.csv"):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    outcome = cli("inspect", "m.flaw", "lot/1.png", *outputs)
    assert outcome.status == 2 and "This run's table is lot-2.csv" in outcome.err
    tables = [Path(name).read_text("utf-8") for name in ("lot.csv", "lot-2.csv", "report/results-2.csv")]
    assert [table.splitlines()[1].split(",")[1] for table in tables] == ["ng", "ok", "ok"]
    assert 'href="results-2.csv"' in Path("report/index.html").read_text("utf-8")


def test_a_demo_replaces_its_folder_only_if_the_user_left_it_alone(tmp_path):
    def run():
        with _renewed(tmp_path / "brackets") as folder:
            write_file(folder / "model.flaw", "rendered")
        return folder.name

    assert [run(), run()] == ["brackets"] * 2
    write_file(tmp_path / "brackets/part.toml", "my own")
    assert [run(), run()] == ["brackets-2"] * 2 and (tmp_path / "brackets/part.toml").read_text() == "my own"
