"""Opening a model or a recipe."""

from functools import partial
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike
from flawline.metrology.calibration import Scale
from flawline.models.base import BaseInspector
from flawline.models.load import load_model


def load(
    path: PathLike, *, min_score: float | None = None, mm_per_px: float | None = None, threads: int | None = None
) -> BaseInspector:
    """Open a .flaw file or a .toml recipe, and return it ready to `inspect` images.

    `min_score`, from 0 to 1, replaces its thresholds, and `mm_per_px` its scale. `threads` limits each network's
    threads. Raises FlawlineError if the file is missing, damaged or from a newer release, or a number is out of range.

    >>> import tempfile, numpy as np, flawline
    >>> part = np.full((120, 160), 220, np.uint8)
    >>> part[30:90, 40:70] = part[65:90, 40:125] = 50
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     flawline.teach([part]).save(f"{folder}/part.flaw")
    ...     model = flawline.load(f"{folder}/part.flaw")
    >>> model.inspect(part).verdict
    'ok'
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise FlawlineError(f"min_score {min_score}", "is not between 0 and 1", "Give a score such as 0.5")
    scale = None if mm_per_px is None else Scale.uniform(mm_per_px)
    inspector: BaseInspector
    if Path(path).suffix.lower() == ".toml":
        from flawline.recipes.read import read_recipe

        inspector = read_recipe(Path(path), partial(load_model, threads=threads), scale)
    else:
        inspector = load_model(path, threads)
        inspector.scale = scale or inspector.scale
    if min_score is not None:
        inspector.rules = inspector.rules.with_min_score(min_score)
    return inspector
