"""The `train` command."""

import os
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from flawline.cli import options
from flawline.cli.terminal import progress_shown, say
from flawline.core.progress import SILENT

Rate = Annotated[float | None, Option(metavar="RATE", description="Set the threshold for this rate, such as 0.02.")]


def train(
    data: options.Data,
    output: options.Output,
    minutes: Annotated[float | None, Option(description="The whole command's wall time; by default up to 10.")] = None,
    preset: Annotated[
        str, Option(metavar="auto|segmenter|fast|paper", description="The kind of model; the last two are detectors.")
    ] = "auto",
    max_ms: options.MaxMs = None,
    reference: options.Reference = None,
    good: options.Good = None,
    images: options.Images = None,
    unlabelled_are_good: options.UnlabelledAreGood = False,
    max_escapes: Rate = None,
    max_false_rejects: Rate = None,
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", description="Start from an earlier detector.")
    ] = None,
    resume: Annotated[bool, Option("--resume", description="Go on from an interrupted training's checkpoint.")] = False,
    weights: options.Weights = None,
    seed: Annotated[int, Option(ge=0, le=2**32 - 1, description="Fixes the split, the start and the crops.")] = 0,
    steps: Annotated[int | None, Option(ge=1, description="Train for this many steps, if the minutes allow.")] = None,
    report: options.Report = None,
) -> None:
    """Learn from good and bad images: sorted folders, boxes or masks."""
    started = time.monotonic()
    from flawline.core.report_files import check_report_folder
    from flawline.datasets.read import read_dataset
    from flawline.modelfile.archive import check_replaceable
    from flawline.models import train as training

    check_replaceable(output)
    if report:
        check_report_folder(report)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    leading = os.environ.get("RANK", "0") == "0"  # Under torchrun, the first process speaks and saves.
    with progress_shown() as progress:
        model = training.train(
            read_dataset(data, good=good or (), images=images, unlabelled_are_good=unlabelled_are_good),
            minutes=minutes,
            preset=preset,
            max_ms=max_ms,
            reference=reference,
            max_escapes=max_escapes,
            max_false_rejects=max_false_rejects,
            start_from=start_from,
            weights=weights,
            seed=seed,
            steps=steps,
            checkpoint=checkpoint,
            resume=resume,
            report=report if leading else None,
            progress=progress if leading else SILENT,
            started=started,
        )
    if leading:
        model.save(output)
        checkpoint.unlink(missing_ok=True)
        say(f"Saved {output}")
