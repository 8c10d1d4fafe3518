import json
import shutil
import subprocess
import sys

import pytest

import flawline
from flawline.batch import workers
from flawline.batch.loop import inspect_images
from flawline.core.decide import not_inspected


def timeless(lines):
    return [line | {"ms": 0} for line in lines]


def test_a_crash_on_one_image_is_its_error_alone():
    class Moody:
        def inspect(self, image, *, reference=None):
            return not_inspected("calm") if image != "b" else 1 / 0

    results = list(inspect_images(Moody(), list("abc")))
    assert [(r.image, "ZeroDivisionError" in r.reasons[0]) for r in results] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]


def test_processes_give_what_threads_give(cli, detector_file, plate_file, plate_lot, ceramic, monkeypatch):
    calls = [
        ("inspect", plate_file, plate_lot, "--json"),
        ("inspect", detector_file, ceramic[1].parent, "--json", "--min-score", 0.7),
    ]
    threads = [timeless(cli(*words).lines) for words in calls]
    monkeypatch.setattr(workers, "WORTH_PROCESSES", 1)
    assert [timeless(cli(*words).lines) for words in calls] == threads


def test_an_interrupted_run_resumes_with_the_same_model_only(cli, plate_file, plate_lot, tmp_path):
    words = "inspect", plate_file, plate_lot, "--json", "--resume", (journal := tmp_path / "journal")
    first = cli(*words).lines
    journal.write_bytes(journal.read_bytes()[:-20])
    again = cli(*words)
    assert again.lines[0] == first[0] and timeless(again.lines) == timeless(first) and again.status == 2
    assert len(journal.read_text().splitlines()) == 3
    shutil.copy(plate_lot / "2.png", plate_lot / "1.png")
    assert cli(*words).lines[0]["verdict"] == "ng"
    assert "is not a journal of this model" in cli(*words, "--min-score", 0.9).err
    assert (
        cli(*words[:-1], plate_lot / "1.png").status == 2
        and flawline.load(plate_file).inspect(plate_lot / "1.png").size
    )


@pytest.fixture
def cluster(tmp_path, free_port):
    def start(*words):
        options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        return subprocess.Popen(
            [sys.executable, "-m", "dask", *words, *options], cwd=tmp_path, stderr=subprocess.DEVNULL
        )

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    processes = [start("scheduler", "--port", str(port))]
    processes += [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        from distributed import Client

        with Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(cli, cluster, plate_file, plate_lot, tmp_path):
    (recipe := tmp_path / "r.toml").write_text(f"models = ['{plate_file}']\n[[limit]]\nmax_area_px = 5")
    images = [*sorted(plate_lot.iterdir()), plate_lot / "gone.png"] * 30
    local = cli("inspect", recipe, *images, "--json").lines
    command = [sys.executable, "-m", "flawline", "inspect", recipe, *images, "--json", "--scheduler", cluster[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        lines = [run.stdout.readline() for _ in range(10)]
        cluster[1].kill()
        lines += run.stdout.readlines()
    assert timeless(map(json.loads, lines)) == timeless(local)
