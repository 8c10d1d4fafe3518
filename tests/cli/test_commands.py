import os
import subprocess
import sys

import pytest

from flawline.datasets.read import read_dataset


def test_every_image_gets_a_line_in_order_and_a_bad_file_stops_nothing(cli, plate_file, plate_lot):
    outcome = cli("inspect", plate_file, plate_lot / "gone.png", plate_lot, "--json")
    assert [line["verdict"] for line in outcome.lines] == ["error", "ok", "ng", "error"] and outcome.status == 2
    assert list(outcome.lines[2]) == ["image", "verdict", "score", "reasons", "ms", "defects", "parts"]
    assert outcome.lines[2]["parts"][0]["angle"] == pytest.approx(40, abs=0.1)
    assert "3.png: is cut off" in outcome.lines[3]["reasons"][0]


def test_exit_status(cli, plate_file, plate_lot, tmp_path):
    (tmp_path / "empty").mkdir()
    calls = {
        0: [(plate_lot / "1.png",), (plate_lot / "2.png", "--min-score", 1)],
        1: [(plate_lot / "[12].png",), (plate_lot / "1.png", "--min-score", 0)],
        2: [(), (tmp_path / "empty",), (plate_lot / "1.png", "--nonsense"), (plate_lot / "1.png", "--min-score", 7)],
    }
    for status, arguments in calls.items():
        assert [cli("inspect", plate_file, *words).status for words in arguments] == [status] * len(arguments)
    assert cli("inspect", tmp_path / "none.flaw", plate_lot).status == 2


def test_a_closed_pipe_is_not_taken_for_a_verdict(plate_file, plate_lot):
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(
        [sys.executable, "-m", "flawline", "inspect", plate_file, plate_lot / "1.png"],
        stdout=write,
        stderr=subprocess.PIPE,
    )
    os.close(write)
    assert done.returncode == 2 and b"Traceback" not in done.stderr


def test_help_loads_nothing_heavy():
    script = "import sys, flawline.cli as c; c.run(['--help']); print({'numpy', 'cv2', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("set()\n")


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_results_export_as_labels_and_never_replace_any(cli, plate_file, plate_lot, tmp_path, format):
    assert (
        "1 images are not exported" in cli("inspect", plate_file, plate_lot, "--export", format, tmp_path / "out").err
    )
    assert [s.defects.labels.tolist() for s in read_dataset(tmp_path / "out").samples] == [[], ["extra material"]]
    assert "is not empty" in cli("inspect", plate_file, plate_lot, "--export", format, tmp_path / "out").err


def test_the_demo_runs_offline_and_says_so(tmp_path):
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "hub"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
    }
    command = [sys.executable, "-m", "flawline", "demo", tmp_path / "demo", "--minutes", "0.5"]
    done = subprocess.run(command, capture_output=True, text=True, env=offline)
    assert done.returncode == 0 and "random weights" in done.stderr, done.stderr
    assert done.stdout.index("escapes: 0 of 12") < done.stdout.index("Rendered ceramic")
    assert len(list(tmp_path.glob("demo/*/report/overlays/??????.jpg"))) == 64


def test_the_demo_leaves_a_folder_of_other_files_alone(cli, plate_lot):
    assert cli("demo", plate_lot).status == 2 and len(list(plate_lot.iterdir())) == 3
