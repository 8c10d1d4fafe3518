"""The commands that make a model."""

from typing import Annotated

from typer import Option

from flawline.cli import options
from flawline.cli.terminal import STARTED, progress_shown, say


def train(
    data: options.Data,
    output: options.Output,
    minutes: Annotated[float, Option(help="The wall time of the whole command.")] = 10,
    good: options.Good = None,
    images: options.Images = None,
    unlabelled_are_good: options.UnlabelledAreGood = False,
    weights: options.Weights = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes the split, the start and the crops.")] = 0,
    steps: Annotated[int | None, Option(min=1, help="Train for this many steps, if the minutes allow.")] = None,
    report: options.Report = None,
) -> None:
    """Train a detector on labelled defects."""
    from flawline.core.files import check_writable
    from flawline.datasets.read import read_dataset
    from flawline.learning import train as training
    from flawline.modelfile.archive import check_replaceable

    training.require_train_extra()
    check_replaceable(output)
    if report:
        check_writable(report / "index.html")
    with progress_shown() as progress:
        dataset = read_dataset(data, good=good or (), images=images, unlabelled_are_good=unlabelled_are_good)
        model = training.train(
            dataset,
            minutes=minutes,
            weights=weights,
            seed=seed,
            steps=steps,
            report=report,
            progress=progress,
            started=STARTED,
        )
    model.save(output)
    say(f"Saved {output}")
