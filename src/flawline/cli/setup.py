"""The commands that prepare a model for a plant's rules."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flawline.cli.terminal import say
from flawline.core.errors import FlawlineError


def calibrate(
    model: Annotated[Path, Argument(metavar="MODEL", description="The .flaw file to store the scale in.")],
    image: Annotated[
        Path, Argument(metavar="IMAGE", description="A checkerboard on the parts' plane, from the line's camera.")
    ],
    square_mm: Annotated[float | None, Option(metavar="F", description="The side of one square.")] = None,
    mm_per_px: Annotated[
        float | None, Option(metavar="F", description="A known scale, for images of IMAGE's size.")
    ] = None,
) -> None:
    """Store a scale in a model, so that sizes come in millimetres."""
    from flawline.imaging.decode import read_image
    from flawline.metrology import calibration
    from flawline.models.load import load_model

    loaded = load_model(model, threads=1)
    pixels = read_image(image)
    height, width = pixels.shape[:2]
    if square_mm is not None and mm_per_px is None:
        loaded.scale, error_px = calibration.calibrate(pixels, square_mm, image)
        say(f"The board's corners fit to {error_px:.2f} px.")
    elif mm_per_px is not None and square_mm is None:
        loaded.scale = calibration.Scale.uniform(mm_per_px, (width, height))
    else:
        raise FlawlineError("calibrate", "needs one of --square-mm and --mm-per-px", "See `flawline calibrate --help`")
    loaded.save(model)
    say(f"Stored {loaded.scale.mm_per_px:.5g} mm a pixel in {model}, for images of {width}x{height}.")


def recipe(
    models: Annotated[list[Path], Argument(metavar="MODEL...", description="One or more .flaw files.")],
    output: Annotated[Path, Option("--output", "-o", metavar="RECIPE", description="The .toml file to write.")],
) -> None:
    """Write a commented recipe to start from."""
    from flawline.core.files import write_file
    from flawline.models.load import load_model
    from flawline.recipes.starter import starter_recipe

    if output.exists() or output.suffix.lower() != ".toml":
        raise FlawlineError(output, "exists already, or does not end in .toml", "Name a new .toml file")
    write_file(output, starter_recipe({path: load_model(path, threads=1) for path in models}, output.parent))
    say(f"Saved {output}")
