"""Every feature through Python, the command line and HTTP, on small and large rendered inputs.

A feature's first case is its usual one. `cost` is a case's time in Python over the usual case's, for each pixel, part,
defect or file, whichever it has the most times as many of. The command line's time includes its start-up.
Peers are timed by detector_speed.py, golden.py and appearance.py; give their options here to run those too.
"""

import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from common import arguments, flawline_command, station
from timing_inputs import LARGE, SMALL, USUAL, cloth, flanges, glaze, labelled, saved, tinted

import flawline
from flawline.batch.loop import inspect_images
from flawline.datasets.checks import checked
from flawline.datasets.export import as_sample, export
from flawline.datasets.read import read_dataset
from flawline.evaluation.metrics import measure
from flawline.imaging.decode import read_image
from flawline.metrology.sizes import measured
from flawline.reports.lot import reporting

STEPS = 40
_numbers = count()


class Case(NamedTuple):
    name: str
    times: float
    """How many times the usual case's work it holds."""
    python: Any
    """Returns the job to time."""
    words: tuple = ()
    request: tuple = ()
    """A model, a path, and the files to post."""


def fresh():
    return WORK / str(next(_numbers))


def area(size):
    return size[0] * size[1] / (USUAL[0] * USUAL[1])


def on_image(model, method, file):
    return partial(getattr(flawline.load(model), method), read_image(file))


def just(job, *values, **options):
    return partial(job, *values, **options)


def teaching(files, model, **options):
    flawline.teach(files, **options).save(model)


def training(labels, model, steps):
    flawline.train(labels, steps=steps, minutes=60).save(model)


def checking(labels):
    checked(read_dataset(labels))


def batch(model, labels, job):
    samples = read_dataset(labels).samples
    results = inspect_images(flawline.load(model, threads=1), [sample.image for sample in samples])
    with tempfile.TemporaryDirectory() as folder:
        if job == "evaluate":
            measure(samples, list(results))
        elif job == "export":
            export(filter(None, map(as_sample, results)), "coco", folder)
        else:
            sum(1 for _ in (reporting(results, Path(folder), "") if job == "report" else results))


def inspecting(name, times, model, image, method="inspect"):
    (file,) = saved(fresh(), [image])
    own = (("inspect", model, file), (model, "/api/inspect", [("image", file)])) if method == "inspect" else ()
    return Case(name, times, partial(on_image, model, method, file), *own)


def taught(name, times, method, images, files=None):
    """Return a case of teaching, and the model that it leaves."""
    files, model = saved(fresh(), images, files), WORK / f"{method} {name}.flaw"
    request = (
        (model, "/api/teach", [("images", file) for file in files]) if method != "contour" and len(files) <= 100 else ()
    )
    words = "teach", files[0].parent, "-o", model, "--method", method
    return Case(name, times, partial(just, teaching, files, model, method=method), words, request), model


def rigid(method):
    lots = {
        "10 of 640x480": (1, [flanges(seed, side=400) for seed in range(10)]),
        "10 of 200x200": (area(SMALL), [flanges(seed, SMALL) for seed in range(10)]),
        "10 in colour": (1, [tinted(flanges(seed, side=400)) for seed in range(10)]),
        "2 of 24 MP": (0.2 * area(LARGE), [flanges(seed, LARGE, side=3600) for seed in range(2)]),
    }
    cases, (usual, small, colour, large) = zip(
        *(taught(name, *own[:1], method, own[1]) for name, own in lots.items()), strict=True
    )
    yield f"teach {method}", cases
    for job in ("inspect", "locate")[: 1 + (method == "aligned")]:
        case = partial(inspecting, method=job)
        yield (
            f"{job} {method}",
            [
                case("640x480", 1, usual, flanges(20, side=400)),
                case("200x200", area(SMALL), small, flanges(20, SMALL)),
                case("colour", 1, colour, tinted(flanges(20, side=400))),
                case("24 MP, all part", area(LARGE), large, flanges(20, LARGE, side=3600)),
                case("24 MP, small part", area(LARGE), small, flanges(20, LARGE)),
                case("100 parts", 100, usual, flanges(20, (4800, 4800), 100, 400)),
                case("1,000 defects", 1000, usual, flanges(20, (4800, 4800), 100, 400, 1000)),
            ],
        )


def appearance():
    lots = {
        "10 of 640x480": (1, [cloth(seed) for seed in range(10)]),
        "10 of 200x200": (area(SMALL), [cloth(seed, SMALL) for seed in range(10)]),
        "10 in colour": (1, [tinted(cloth(seed)) for seed in range(10)]),
        "100 of 640x480": (10, [cloth(seed) for seed in range(100)]),
        "3 of 24 MP": (0.3 * area(LARGE), [cloth(seed, LARGE) for seed in range(3)]),
    }
    cases, (usual, small, colour, _, large) = zip(
        *(taught(name, own[0], "appearance", own[1]) for name, own in lots.items()), strict=True
    )
    yield "teach appearance", cases
    yield (
        "inspect appearance",
        [
            inspecting("640x480", 1, usual, cloth(200)),
            inspecting("200x200", area(SMALL), small, cloth(200, SMALL)),
            inspecting("colour", 1, colour, tinted(cloth(200))),
            inspecting("24 MP", area(LARGE), large, cloth(200, LARGE)),
            inspecting("1,000 defects", 1000, large, cloth(200, LARGE, 1000)),
        ],
    )


def detector():
    def case(name, times, pairs, files=None, steps=STEPS):
        labels, model = labelled(fresh(), pairs, files), WORK / f"detector {name}.flaw"
        words = ("train", labels, "-o", model, "--steps", steps, "--minutes", 60) * (steps == STEPS)
        return Case(name, times, partial(just, training, labels, model, steps), words), model

    some = [glaze(seed) for seed in range(40)]
    cases, models = zip(
        case("40 images", 1, some),
        case("colour", 1, [(tinted(image), own) for image, own in some]),
        case("1,000 images", 25, some, 1000),
        case("4 of 24 MP", area(LARGE) / 10, [glaze(seed, LARGE, 100) for seed in range(4)]),
        case("5 times the steps", 5, some, steps=5 * STEPS),
        strict=True,
    )
    yield f"train, {STEPS} steps", cases
    yield (
        "inspect detector",
        [
            inspecting("640x480", 1, models[-1], glaze(50)[0]),
            inspecting("200x200", area(SMALL), models[-1], glaze(50, SMALL)[0]),
            inspecting("colour", 1, models[-1], tinted(glaze(50)[0])),
            inspecting("24 MP", area(LARGE), models[-1], glaze(50, LARGE, 0)[0]),
            inspecting("1,000 defects", 250, models[-1], glaze(50, LARGE, 1000)[0]),
        ],
    )


def measuring():
    whole = flawline.Defects([(100, 100, 3900, 3900)], ["stain"])
    yield (
        "measure",
        [
            Case("10 defects", 1, partial(just, measured, *glaze(1, defects=10))),
            Case("1,000 defects", 100, partial(just, measured, *glaze(1, LARGE, 1000))),
            Case(
                "one of 14 MP",
                whole.boxes[0, 2] ** 2 / (10 * 40**2),
                partial(just, measured, flanges(1, (4000, 4000), side=3800), whole),
            ),
        ],
    )


def files():
    none, mark = flawline.Defects(), flawline.Defects([(80, 80, 120, 120)], ["mark"])
    pairs = [
        (flanges(seed, side=400, specks=int(seed % 10 == 0)), mark if seed % 10 == 0 else none) for seed in range(100)
    ]
    flawline.teach([image for image, _ in pairs[1:10]]).save(model := WORK / "files.flaw")
    lots = {
        f"{number:,} files": (number / 1000, labelled(fresh(), pairs[:number], number)) for number in (1000, 10, 10_000)
    }
    large = {"10 of 24 MP": (area(LARGE) / 100, labelled(fresh(), [(flanges(1, LARGE, side=400, specks=1), mark)], 10))}
    yield (
        "check",
        [
            Case(name, own[0], partial(just, checking, own[1]), ("check", own[1]))
            for name, own in (lots | large).items()
        ],
    )
    for job, words in {
        "batch": lambda labels: ("inspect", model, labels.parent),
        "evaluate": lambda labels: ("evaluate", model, labels),
        "report": lambda labels: ("inspect", model, labels.parent, "--report", fresh()),
        "export": lambda labels: ("inspect", model, labels.parent, "--export", "coco", fresh()),
    }.items():
        yield (
            job,
            [
                Case(name, own[0], partial(just, batch, model, own[1], job), words(own[1]))
                for name, own in (lots | large).items()
            ],
        )


def start_up():
    yield "start-up", [Case("--help", 1, None, ("--help",))]


def peak_mb(process="self"):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def least_seconds(job, enough=0.7):
    """Return the least time of as many runs as fit; a first run loads libraries, so a quick job runs at least twice."""
    times = []
    while sum(times) < enough or (len(times) < 2 and times[0] < 2.5):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
        enough = 0 if len(times) >= 12 else enough
    return min(times)


def in_python(make):
    return least_seconds(make()), peak_mb()


def over_http(model, path, files):
    uploads = [(field, (file.name, file.read_bytes())) for field, file in files]
    with tempfile.TemporaryDirectory() as folder, station(model, Path(folder), "upload_mb = 400") as (client, process):
        job = lambda: client.post(path, files=uploads, data={"name": "timed"}, timeout=600).raise_for_status()  # noqa: E731
        return least_seconds(job, 0.5), peak_mb(process.pid)


def show(feature, cases, interfaces):
    print(f"\n{feature:22}{'Python':>20}{'cost':>7}{'command line':>20}{'HTTP':>20}")
    usual = None
    for case in cases:
        python = line = http = None
        if case.python:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                python = pool.submit(in_python, case.python).result()
            usual = usual or python[0]
        if case.words and "cli" in interfaces:
            line = flawline_command(*case.words)[1:]
        if case.request and "http" in interfaces:
            http = over_http(*case.request)
        cells = [f"{1000 * own[0]:.1f} ms {own[1]:5.0f} MB" if own else "" for own in (python, line, http)]
        cost = f"{python[0] / usual / case.times:.2f}" if python else ""
        print(f"  {case.name:20}{cells[0]:>20}{cost:>7}{cells[1]:>20}{cells[2]:>20}", flush=True)


if __name__ == "__main__":
    groups = {"start-up": start_up, "aligned": partial(rigid, "aligned"), "contour": partial(rigid, "contour")}
    groups |= {own.__name__: own for own in (appearance, detector, measuring, files)}
    parser = arguments(__doc__, data=False)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    parser.add_argument("--also", nargs="*", choices=("cli", "http"), default=("cli", "http"), help="beside Python")
    parser.add_argument("--peers", nargs=3, metavar=("DATA", "DEEPPCB_MODEL", "PYTHON"))
    options = parser.parse_args()
    for group in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            WORK = Path(scratch)
            for feature in groups[group]():
                show(*feature, options.also)
    if options.peers:
        data, model, python = options.peers
        for script, *words in (
            ("detector_speed.py", model, "--peer", python),
            ("appearance.py", "--only", "toys", "--peer", python),
            ("golden.py",),
        ):
            subprocess.run([sys.executable, Path(__file__).with_name(script), data, *words], check=True)
