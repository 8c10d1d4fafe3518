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
from timing_inputs import LARGE, MAX_DEFECTS_A_TILE, SMALL, USUAL, cloth, flanges, glaze, labelled, saved, tinted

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
"""A timed training takes this many steps."""
INSPECTING_STEPS = 5 * STEPS
"""A detector whose inspection is timed is trained for this long, so that it finds defects and not only noise."""
MAX_UPLOADS = 100
"""The station takes no more images for one teaching."""
MAX_RUNS = 12
SLOW_SECONDS = 2.5
"""A job that takes this long runs only once."""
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


def new_folder():
    return WORK / str(next(_numbers))


def relative_area(size):
    return size[0] * size[1] / (USUAL[0] * USUAL[1])


def on_image(model, method, file):
    """Load a model and an image, and return the job of inspecting or locating."""
    inspector, image = flawline.load(model), read_image(file)
    return partial(inspect_fully, inspector, image) if method == "inspect" else partial(inspector.locate, image)


def inspect_fully(inspector, image):
    """A frame that a model refuses takes hardly any time, which must not pass for its speed."""
    result = inspector.inspect(image)
    if result.faults:
        raise RuntimeError(f"the timed image was not inspected: {result.faults[0]}")


def prepared(job, *values, **options):
    """Return a job that needs nothing loaded first, as `Case.python` does."""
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
    (file,) = saved(new_folder(), [image])
    case = Case(name, times, partial(on_image, model, method, file))
    if method != "inspect":
        return case
    return case._replace(words=("inspect", model, file), request=(model, "/api/inspect", [("image", file)]))


def taught(name, times, method, images):
    """Return a case of teaching, and the model that it leaves."""
    files = saved(new_folder(), images)
    model = WORK / f"{method} {name}.flaw"
    request = ()
    if method != "contour" and len(files) <= MAX_UPLOADS:
        request = model, "/api/teach", [("images", file) for file in files]
    words = "teach", files[0].parent, "-o", model, "--method", method
    return Case(name, times, partial(prepared, teaching, files, model, method=method), words, request), model


def rigid(method):
    lots = {
        "10 of 640x480": (1, [flanges(seed, side=400) for seed in range(10)]),
        "10 of 200x200": (relative_area(SMALL), [flanges(seed, SMALL) for seed in range(10)]),
        "10 in colour": (1, [tinted(flanges(seed, side=400)) for seed in range(10)]),
        "2 of 24 MP": (0.2 * relative_area(LARGE), [flanges(seed, LARGE, side=3600) for seed in range(2)]),
    }
    cases, (usual, small, colour, large) = zip(
        *(taught(name, times, method, images) for name, (times, images) in lots.items()), strict=True
    )
    yield f"teach {method}", cases
    for job in ("inspect", "locate") if method == "aligned" else ("inspect",):
        case = partial(inspecting, method=job)
        yield (
            f"{job} {method}",
            [
                case("640x480", 1, usual, flanges(20, side=400)),
                case("200x200", relative_area(SMALL), small, flanges(20, SMALL)),
                case("colour", 1, colour, tinted(flanges(20, side=400))),
                case("24 MP, all part", relative_area(LARGE), large, flanges(20, LARGE, side=3600)),
                case("24 MP, small part", relative_area(LARGE), small, flanges(20, LARGE)),
                case("100 parts", 100, usual, flanges(20, (4800, 4800), 100, 400)),
                case("1,000 defects", 1000, usual, flanges(20, (4800, 4800), 100, 400, 1000)),
            ],
        )


def appearance():
    lots = {
        "10 of 640x480": (1, [cloth(seed) for seed in range(10)]),
        "10 of 200x200": (relative_area(SMALL), [cloth(seed, SMALL) for seed in range(10)]),
        "10 in colour": (1, [tinted(cloth(seed)) for seed in range(10)]),
        "100 of 640x480": (10, [cloth(seed) for seed in range(100)]),
        "3 of 24 MP": (0.3 * relative_area(LARGE), [cloth(seed, LARGE) for seed in range(3)]),
    }
    cases, (usual, small, colour, _, large) = zip(
        *(taught(name, times, "appearance", images) for name, (times, images) in lots.items()), strict=True
    )
    yield "teach appearance", cases
    yield (
        "inspect appearance",
        [
            inspecting("640x480", 1, usual, cloth(200)),
            inspecting("200x200", relative_area(SMALL), small, cloth(200, SMALL)),
            inspecting("colour", 1, colour, tinted(cloth(200))),
            inspecting("24 MP", relative_area(LARGE), large, cloth(200, LARGE)),
            inspecting("1,000 defects", 1000, large, cloth(200, LARGE, 1000)),
        ],
    )


def trained(name, times, pairs, file_count=None, steps=STEPS):
    """Return a case of training, and the model that it leaves."""
    labels = labelled(new_folder(), pairs, file_count)
    model = WORK / f"detector {name}.flaw"
    words = ("train", labels, "-o", model, "--steps", steps, "--minutes", 60) if steps == STEPS else ()
    return Case(name, times, partial(prepared, training, labels, model, steps), words), model


def detector_for(pairs):
    """Train a detector, untimed. It inspects only frames of the size and colour that it learned from."""
    model = new_folder().with_suffix(".flaw")
    in_new_process(training, labelled(new_folder(), pairs), model, INSPECTING_STEPS)
    return model


def detector():
    usual_pairs = [glaze(seed) for seed in range(40)]
    colour_pairs = [(tinted(image), truth) for image, truth in usual_pairs]
    large_pairs = [glaze(seed, LARGE, 100) for seed in range(4)]
    cases, (*_, usual) = zip(
        trained("40 images", 1, usual_pairs),
        trained("colour", 1, colour_pairs),
        trained("1,000 images", 25, usual_pairs, 1000),
        trained("4 of 24 MP", relative_area(LARGE) / 10, large_pairs),
        trained("5 times the steps", INSPECTING_STEPS / STEPS, usual_pairs, steps=INSPECTING_STEPS),
        strict=True,
    )
    yield f"train, {STEPS} steps", cases
    small = detector_for([glaze(seed, SMALL, MAX_DEFECTS_A_TILE) for seed in range(40)])
    colour = detector_for(colour_pairs)
    large = detector_for(large_pairs)
    yield (
        "inspect detector",
        [
            inspecting("640x480", 1, usual, glaze(50)[0]),
            inspecting("200x200", relative_area(SMALL), small, glaze(50, SMALL)[0]),
            inspecting("colour", 1, colour, tinted(glaze(50)[0])),
            inspecting("24 MP", relative_area(LARGE), large, glaze(50, LARGE, 0)[0]),
            inspecting("1,000 defects", 250, large, glaze(50, LARGE, 1000)[0]),
        ],
    )


def measuring():
    whole = flawline.Defects([(100, 100, 3900, 3900)], ["stain"])
    yield (
        "measure",
        [
            Case("10 defects", 1, partial(prepared, measured, *glaze(1, defects=10))),
            Case("1,000 defects", 100, partial(prepared, measured, *glaze(1, LARGE, 1000))),
            Case(
                "one of 14 MP",
                whole.boxes[0, 2] ** 2 / (10 * 40**2),
                partial(prepared, measured, flanges(1, (4000, 4000), side=3800), whole),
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
        f"{number:,} files": (number / 1000, labelled(new_folder(), pairs[:number], number))
        for number in (1000, 10, 10_000)
    }
    large = {
        "10 of 24 MP": (
            relative_area(LARGE) / 100,
            labelled(new_folder(), [(flanges(1, LARGE, side=400, specks=1), mark)], 10),
        )
    }
    yield (
        "check",
        [
            Case(name, times, partial(prepared, checking, labels), ("check", labels))
            for name, (times, labels) in (lots | large).items()
        ],
    )
    for job, words in {
        "batch": lambda labels: ("inspect", model, labels.parent),
        "evaluate": lambda labels: ("evaluate", model, labels),
        "report": lambda labels: ("inspect", model, labels.parent, "--report", new_folder()),
        "export": lambda labels: ("inspect", model, labels.parent, "--export", "coco", new_folder()),
    }.items():
        yield (
            job,
            [
                Case(name, times, partial(prepared, batch, model, labels, job), words(labels))
                for name, (times, labels) in (lots | large).items()
            ],
        )


def start_up():
    yield "start-up", [Case("--help", 1, None, ("--help",))]


def peak_mb(process="self"):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def least_seconds(job, budget_seconds=0.7):
    """Return the least time of as many runs as fit; a first run loads libraries, so a quick job runs at least twice."""
    times = []
    while len(times) < MAX_RUNS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
        if sum(times) >= budget_seconds and (len(times) > 1 or times[0] >= SLOW_SECONDS):
            break
    return min(times)


def in_new_process(function, *values):
    """Run a function where its memory and its libraries' threads disturb nothing else."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *values).result()


def in_python(make):
    return least_seconds(make()), peak_mb()


def over_http(model, path, files):
    uploads = [(field, (file.name, file.read_bytes())) for field, file in files]
    with tempfile.TemporaryDirectory() as folder, station(model, Path(folder), "upload_mb = 400") as (client, process):

        def post():
            client.post(path, files=uploads, data={"name": "timed"}, timeout=600).raise_for_status()

        return least_seconds(post, 0.5), peak_mb(process.pid)


def cell(seconds, megabytes):
    return f"{1000 * seconds:.1f} ms {megabytes:5.0f} MB"


def show(feature, cases, interfaces):
    print(f"\n{feature:22}{'Python':>20}{'cost':>7}{'command line':>20}{'HTTP':>20}")
    usual = None
    for case in cases:
        python = line = http = None
        if case.python:
            python = in_new_process(in_python, case.python)
            usual = usual or python[0]
        if case.words and "cli" in interfaces:
            line = flawline_command(*case.words)[1:]
        if case.request and "http" in interfaces:
            http = over_http(*case.request)
        cells = [cell(*measurement) if measurement else "" for measurement in (python, line, http)]
        cost = f"{python[0] / usual / case.times:.2f}" if python else ""
        print(f"  {case.name:20}{cells[0]:>20}{cost:>7}{cells[1]:>20}{cells[2]:>20}", flush=True)


if __name__ == "__main__":
    groups = {"start-up": start_up, "aligned": partial(rigid, "aligned"), "contour": partial(rigid, "contour")}
    groups |= {group.__name__: group for group in (appearance, detector, measuring, files)}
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
