"""The `demo` command."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flawline.cli import options
from flawline.cli.inspect import print_evaluation
from flawline.cli.serve import Port
from flawline.cli.terminal import Log, progress_shown, say
from flawline.core.errors import FlawlineError
from flawline.core.extras import require_extra

if TYPE_CHECKING:
    from flawline.core.progress import Progress

_MARK = ".flawline-demo"
"""Marks a folder as a demo's. In its subfolders it holds the fingerprint of what the demo left there."""
_TRAINING_IMAGES = 160
_TEST_IMAGES = 40
"""How many images of ceramic are rendered to train on, and to test on."""


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]", description="A new folder, or an earlier demo's.")] = Path(
        "flawline-demo"
    ),
    minutes: Annotated[float, Option(description="How long to train.")] = 2.5,
    weights: options.Weights = None,
    serve: Annotated[
        bool, Option("--serve", description="Run a station on a simulated conveyor instead of training.")
    ] = False,
    port: Port = None,
) -> None:
    """Render sample parts, learn from them, inspect others, and write reports."""
    from flawline.core.files import write_file

    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise FlawlineError(folder, "holds other files", "Name a new folder for the demo")
    write_file(folder / _MARK, "A demo replaces its folders here, unless something in them was changed or added.\n")
    with progress_shown() as progress:
        with _renewed(folder / "brackets") as brackets:
            _teach_brackets(brackets, progress)
        if not serve:
            return _train_on_ceramic(folder / "ceramic", minutes, weights, progress)
    require_extra("station", "--serve")
    from flawline.server import app
    from flawline.station.cameras.conveyor import Conveyor
    from flawline.station.config import read_settings

    app.serve(
        brackets / "model.flaw",
        read_settings(None, port=port, data_dir=str(folder / "station")),
        Log(),
        Conveyor,
    )


def _fingerprint(folder: Path) -> bytes:
    """Return a hash of the names and contents of a folder's files."""
    digest = hashlib.sha256()
    for file in sorted(path for path in folder.rglob("*") if path.is_file() and path != folder / _MARK):
        digest.update(bytes(file.relative_to(folder)) + file.read_bytes())
    return digest.hexdigest().encode()


@contextmanager
def _renewed(wanted: Path) -> Iterator[Path]:
    """Yield an empty folder to fill: `wanted`, or a numbered namesake if the user has put or changed anything there."""
    from flawline.core.files import numbered, write_file

    def as_demo_left_it(folder: Path) -> bool:
        return (folder / _MARK).is_file() and (folder / _MARK).read_bytes() == _fingerprint(folder)

    folder = next(path for path in numbered(wanted) if not path.exists() or as_demo_left_it(path))
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
    finally:
        write_file(folder / _MARK, _fingerprint(folder))


def _teach_brackets(folder: Path, progress: Progress) -> None:
    from flawline.models.teach import teach
    from flawline.samples.sets import write_bracket_set

    say("Rendering brushed metal brackets, and teaching from ten good ones. The first run also compiles some loops.")
    write_bracket_set(folder)
    teach(folder / "teach", progress=progress).save(folder / "model.flaw")
    _show(folder, "Rendered brackets", progress)


def _train_on_ceramic(wanted: Path, minutes: float, weights: str | None, progress: Progress) -> None:
    from flawline.models.detector.training.presets import FAST
    from flawline.models.train import train
    from flawline.nn.weights import RANDOM, backbone_weights
    from flawline.samples.sets import write_ceramic_set

    try:
        require_extra("train", "The demo's second half")
    except FlawlineError as error:
        return say(str(error))
    say(f"Rendering glossy ceramic with six classes of defect, and training on it for {minutes:g} minutes.")
    try:
        start_weights = weights or backbone_weights(FAST.backbone, None)
    except FlawlineError:
        say("The backbone's weights cannot be downloaded, so training starts from random weights and is less accurate.")
        start_weights = RANDOM
    with _renewed(wanted) as folder:
        write_ceramic_set(folder / "test", _TEST_IMAGES, seed=2)
        labels = write_ceramic_set(folder / "train", _TRAINING_IMAGES, seed=1)
        train(labels, minutes=minutes, preset="fast", weights=start_weights, progress=progress).save(
            folder / "model.flaw"
        )
        _show(folder, "Rendered ceramic", progress)


def _show(folder: Path, title: str, progress: Progress) -> None:
    """Run the saved model on the parts that it has not seen."""
    from flawline.batch.loop import inspect_images
    from flawline.datasets.read import read_dataset
    from flawline.evaluation.metrics import measure
    from flawline.recipes.load import load
    from flawline.reports.lot import reporting

    samples = read_dataset(folder / "test").samples
    results = inspect_images(
        load(folder / "model.flaw", threads=1), [sample.image for sample in samples], None, progress
    )
    figures = measure(samples, list(reporting(results, folder / "report", title)))
    print(f"\n{title}, on parts that the model has not seen:")
    print_evaluation(figures)
    print(f"Report: {folder / 'report' / 'index.html'}\n", flush=True)
