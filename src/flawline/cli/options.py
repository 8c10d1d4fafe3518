"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", description="A .flaw file or a .toml recipe.")]
Data = Annotated[
    Path, Argument(metavar="DATA", description="A label file or a data set's folder, in any known format.")
]
Output = Annotated[Path, Option("--output", "-o", metavar="MODEL", description="The .flaw file to write.")]
Json = Annotated[bool, Option("--json", description="Print JSON.")]
Report = Annotated[Path | None, Option(metavar="DIR", description="Write a report that opens offline.")]
Reference = Annotated[
    Path | None, Option(metavar="DIR", description="Good twins under the images' names, or one golden image.")
]
MinScore = Annotated[float | None, Option(metavar="S", description="Replace the model's threshold, from 0 to 1.")]
MmPerPx = Annotated[float | None, Option(metavar="F", description="The scale, for sizes in millimetres.")]
Good = Annotated[list[Path] | None, Option(metavar="DIR", description="Add good images to the data; may be repeated.")]
Images = Annotated[Path | None, Option(metavar="DIR", description="Where the images lie, if apart from their labels.")]
UnlabelledAreGood = Annotated[
    bool, Option("--unlabelled-are-good", description="Take images with no label file as good.")
]
Weights = Annotated[
    str | None, Option(metavar="DIR", description="Where the backbones' ImageNet weights lie, or 'random'.")
]
MaxMs = Annotated[float | None, Option(metavar="N", description="The most milliseconds that an inspection may take.")]
