"""The commands that make a model."""

import os
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flawline.cli import options
from flawline.cli.terminal import progress_shown, say
from flawline.core.progress import SILENT

MaxMs = Annotated[float | None, Option(metavar="N", description="The most milliseconds that an inspection may take.")]
Rate = Annotated[float | None, Option(metavar="RATE", description="Set the threshold for this rate, such as 0.02.")]


def train(
    data: options.Data,
    output: options.Output,
    minutes: Annotated[float | None, Option(description="The whole command's wall time; by default up to 10.")] = None,
    preset: Annotated[
        str, Option(metavar="fast|paper", description="The small network, or the published one.")
    ] = "fast",
    reference: options.Reference = None,
    good: options.Good = None,
    images: options.Images = None,
    unlabelled_are_good: options.UnlabelledAreGood = False,
    max_escapes: Rate = None,
    max_false_rejects: Rate = None,
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", description="Start from an earlier model.")
    ] = None,
    resume: Annotated[bool, Option("--resume", description="Go on from an interrupted training's checkpoint.")] = False,
    weights: options.Weights = None,
    seed: Annotated[int, Option(ge=0, le=2**32 - 1, description="Fixes the split, the start and the crops.")] = 0,
    steps: Annotated[int | None, Option(ge=1, description="Train for this many steps, if the minutes allow.")] = None,
    report: options.Report = None,
) -> None:
    """Train a detector on labelled defects."""
    started = time.monotonic()
    from flawline.core.report_files import check_report_folder
    from flawline.datasets.read import read_dataset
    from flawline.modelfile.archive import check_replaceable
    from flawline.models.detector.training import train as training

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


def teach(
    good: Annotated[list[str], Argument(metavar="GOOD...", description="Images of good parts: files or folders.")],
    output: options.Output,
    roi: Annotated[
        str | None,
        Option(
            metavar="X,Y,W,H",
            description="What to inspect in the first image; or circle:X,Y,R, ring:X,Y,R1,R2 or polygon:X,Y,...",
        ),
    ] = None,
    mask: Annotated[
        Path | None, Option(metavar="IMAGE", description="The same as a picture, white on the part.")
    ] = None,
    locate: Annotated[
        str | None, Option(metavar="X,Y,W,H", description="What to find the part by, in any form of --roi.")
    ] = None,
    method: Annotated[str, Option(metavar="auto|aligned|contour|appearance", description="How to compare.")] = "auto",
    bad: Annotated[
        list[Path] | None, Option(metavar="DIR", description="Known bad parts, which must be rejected.")
    ] = None,
    weights: options.Weights = None,
    add: Annotated[bool, Option("--add", description="Take the images into the existing MODEL.")] = False,
    variant: Annotated[bool, Option("--variant", description="With --add: they show another accepted face.")] = False,
    tolerance: Annotated[
        float | None, Option(metavar="PX", description="How far an edge may lie from its place.")
    ] = None,
    sensitivity: Annotated[float | None, Option(metavar="F", description="2 rejects marks half as strong.")] = None,
    min_size: Annotated[float | None, Option(metavar="PX", description="Shorter marks are no defects.")] = None,
    parts: Annotated[int | None, Option(metavar="N", description="Reject an image with fewer parts.")] = None,
    allow_strays: Annotated[
        bool, Option("--allow-strays", description="Let unknown objects lie beside the parts.")
    ] = False,
    max_angle: Annotated[
        float | None, Option(metavar="DEGREES", description="Reject a part that is turned further, either way.")
    ] = None,
    max_scale: Annotated[
        float | None, Option(metavar="SHARE", description="How much nearer or farther a part may be, such as 0.05.")
    ] = None,
    max_ms: MaxMs = None,
    report: options.Report = None,
) -> None:
    """Learn a part from good images alone, and test the model on planted defects."""
    from flawline.modelfile.archive import check_replaceable
    from flawline.models import teach as teaching

    check_replaceable(output)
    with progress_shown() as progress:
        model = teaching.teach(
            good,
            method=method,
            roi=roi,
            locate=locate,
            mask=mask,
            bad=bad or (),
            weights=weights,
            add_to=output if add else None,
            variant=variant,
            tolerance=tolerance,
            sensitivity=sensitivity,
            min_size=min_size,
            parts=parts,
            allow_strays=allow_strays,
            max_angle=max_angle,
            max_scale=max_scale,
            max_ms=max_ms,
            report=report,
            progress=progress,
        )
    model.save(output)
    say(f"Saved {output}")
