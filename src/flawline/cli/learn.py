"""The `teach` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flawline.cli import options
from flawline.cli.terminal import progress_shown, say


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
    max_ms: options.MaxMs = None,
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
