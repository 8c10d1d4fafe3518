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
    """Open a .flaw file or a .toml recipe.

    `min_score` replaces its thresholds and `mm_per_px` its scale; `threads` limits each network's threads.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise FlawlineError(f"min_score {min_score}", "is not between 0 and 1", "Give a score such as 0.5")
    scale = None if mm_per_px is None else Scale.uniform(mm_per_px)
    judge: BaseInspector
    if Path(path).suffix.lower() == ".toml":
        from flawline.recipes.read import read_recipe

        judge = read_recipe(Path(path), partial(load_model, threads=threads), scale)
    else:
        judge = load_model(path, threads)
        judge.scale = scale or judge.scale
    if min_score is not None:
        judge.rules = judge.rules.with_min_score(min_score)
    return judge
