"""Opening a model of any kind, or a recipe."""

import hashlib
from functools import partial
from importlib import import_module
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike
from flawline.imaging.inspector import Judge, Model
from flawline.imaging.scale import Scale
from flawline.modelfile.archive import read_model_file, refusing_damage

# Each kind is imported only when it is needed: the first verdict does not wait for the others' libraries.
_KINDS = {"detector": "Detector", "golden": "GoldenModel", "appearance": "AppearanceModel"}


def load(
    path: PathLike, *, min_score: float | None = None, mm_per_px: float | None = None, threads: int | None = None
) -> Judge:
    """Open a .flaw file or a .toml recipe.

    `min_score` replaces its thresholds and `mm_per_px` its scale; `threads` limits each network's threads.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise FlawlineError(f"min_score {min_score}", "is not between 0 and 1", "Give a score such as 0.5")
    scale = None if mm_per_px is None else Scale.uniform(mm_per_px)
    judge: Judge
    if Path(path).suffix.lower() == ".toml":
        from flawline.recipes.read import read_recipe

        judge = read_recipe(Path(path), partial(load_model, threads=threads), scale)
    else:
        judge = load_model(path, threads)
        judge.scale = scale or judge.scale
    if min_score is not None:
        judge.rules = judge.rules.with_min_score(min_score)
    return judge


def load_model(path: PathLike, threads: int | None = None) -> Model:
    file = read_model_file(path)
    if file.kind not in _KINDS:
        raise FlawlineError(path, f"holds a model of the unknown kind {file.kind!r}", "Upgrade Flawline")
    kind: type[Model] = getattr(import_module(f"flawline.{file.kind}.model"), _KINDS[file.kind])
    with refusing_damage(path), open(path, "rb") as content:
        model = kind.from_file(file, threads)
        model.identity = hashlib.file_digest(content, "sha256").hexdigest()[:16]
    return model
