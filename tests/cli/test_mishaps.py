"""Ctrl-C, a full disk and a read-only installation, each met by a real process."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import flawline
from flawline.reports.table import csv_header

resource = pytest.importorskip("resource")
COMMAND = [sys.executable, "-m", "flawline"]
# A shell starts background jobs, and so perhaps these tests, with Ctrl-C ignored.
INTERRUPTIBLE = {
    "stderr": subprocess.PIPE,
    "text": True,
    "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_ctrl_c_in_a_batch_leaves_the_earlier_table_and_no_draft(plate_file, plate_lot, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "lot.csv").write_bytes(earlier := f"{csv_header()}earlier".encode())
    words = ["inspect", plate_file, *[plate_lot / "1.png"] * 3000, "--csv", out / "lot.csv"]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, **INTERRUPTIBLE) as process:
        assert process.stdout.readline().startswith("ok")
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, contents(out)) == (2, {Path("lot.csv"): earlier}) and "Traceback" not in errors


def test_ctrl_c_in_training_leaves_the_earlier_model(ceramic, plate_file, tmp_path):
    shutil.copy(plate_file, model := tmp_path / "m.flaw")
    words = ["train", ceramic[1], "-o", model, "--weights", "random"]
    with subprocess.Popen([*COMMAND, *words], **INTERRUPTIBLE) as process:
        assert any(line.startswith("Training on") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 2 and "Traceback" not in errors
    assert contents(tmp_path) == {Path("m.flaw"): plate_file.read_bytes()}


@pytest.mark.parametrize("job", ["teach", "report", "export"])
def test_a_disk_that_takes_no_more_is_named_and_nothing_is_half_written(plate_file, plate_lot, tmp_path, job):
    (out := tmp_path / "out").mkdir()
    shutil.copy(plate_file, out / "m.flaw")
    before, image = contents(out), plate_lot / "2.png"
    words = {
        "teach": ["teach", image, "-o", out / "m.flaw"],
        "report": ["inspect", plate_file, image, "--report", out / "report"],
        "export": ["inspect", plate_file, image, "--export", "coco", out / "labels"],
    }[job]
    flawline.load(plate_file).inspect(image)  # Numba writes its cache now, and not under the limit.
    full = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))  # noqa: E731
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, preexec_fn=full)
    assert done.returncode == 2 and "cannot be written" in done.stderr and "Traceback" not in done.stderr
    assert contents(out) == before


def test_an_installation_with_nowhere_to_cache_still_compiles_its_loops(tmp_path):
    package = shutil.copytree(
        Path(flawline.__file__).parent, tmp_path / "flawline", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "metrology/__pycache__").touch()  # Unlike missing rights, a file in the way stops root too.
    nowhere = {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": "", "PYTHONPATH": str(tmp_path)}
    program = (
        "from flawline.metrology.segmentation import _linked_to, np; "
        "print(_linked_to(np.eye(2) > 0, np.eye(2) > -1).sum())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | nowhere)
    assert done.stdout == "4\n", done.stderr
