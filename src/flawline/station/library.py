"""The recipes that a station can run, each under a number, and the record of every change."""

import logging
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
from pydantic import ValidationError

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.files import parse_toml, read_settings_text, write_file
from flawline.metrology.sizes import measured
from flawline.models.base import BaseInspector, Model
from flawline.models.golden.model import GoldenModel
from flawline.recipes.load import load
from flawline.recipes.read import RecipeSettings
from flawline.recipes.recipe import Recipe
from flawline.station.storage.database import Database
from flawline.station.storage.records import now

_log = logging.getLogger(__name__)


class LoadedRecipe(NamedTuple):
    """A recipe or a lone model, ready to inspect, with its number in the station's library."""

    number: int
    name: str
    path: Path
    inspector: BaseInspector

    @property
    def models(self) -> Sequence[Model]:
        """Its models, the leading one first."""
        return self.inspector.models if isinstance(self.inspector, Recipe) else [self.inspector]  # type: ignore[list-item]

    @property
    def provenance(self) -> dict[str, Any]:
        """The number and hashes that are stored with each of its results."""
        hashes = "+".join(model.identity for model in self.models)
        return {"recipe": self.number, "recipe_hash": self.inspector.identity.partition("+")[0], "model_hash": hashes}

    @property
    def revision(self) -> str:
        """Differs between any two recipes, and between any two edits of one."""
        return f"{self.number}:{self.inspector.identity}"

    @property
    def document(self) -> dict[str, Any]:
        """The recipe's TOML, with its models' full paths."""
        if not isinstance(self.inspector, Recipe):
            return {"models": [str(self.path)]}
        settings = RecipeSettings.model_validate(parse_toml(read_settings_text(self.path), self.path))
        document = settings.model_dump(mode="json", by_alias=True, exclude_unset=True)
        return document | {"models": [str(self.path.parent / name.replace("\\", "/")) for name in document["models"]]}


def _load_and_warm_up(path: Path) -> BaseInspector:
    """Load a model, and its compiled loops with it, so that the first part is as quick as the rest."""
    inspector = load(path)
    for model in inspector.models if isinstance(inspector, Recipe) else [inspector]:
        if isinstance(model, GoldenModel):
            model.inspect(np.clip(model.variants[0].template.mean, 0, 255).astype(np.uint8))
    measured(np.eye(40, dtype=np.uint8), Defects([(4, 4, 36, 36)], ["warm-up"]))
    return inspector


class RecipeLibrary:
    """The station's recipes by number, and the history of which was in force.

    The page's edits go to new files in the station's own folder: a user's recipe is never written to.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._folder = database.folder / "recipes"

    def _portable_path(self, path: Path) -> str:
        """A file in the station's own folder is named from there, so that the folder can move to another machine."""
        home = self._database.folder.resolve()
        path = path.resolve()
        return path.relative_to(home).as_posix() if path.is_relative_to(home) else str(path)

    def _new_file(self, suffix: str) -> Path:
        return self._folder / f"{secrets.token_hex(6)}{suffix}"

    def register(self, path: Path, name: str | None = None) -> int:
        """Return a file's number, which is new if the file is. Raises `FlawlineError` if it cannot be loaded.

        Edits of it stay in force until the file itself changes.
        """
        origin = self._portable_path(path)
        identity = load(path, threads=1).identity
        with self._database.writing() as writer:
            writer.execute(
                "INSERT INTO recipes (name, origin, origin_hash, path) VALUES (:name, :path, :hash, :path) "
                "ON CONFLICT (origin) "
                "DO UPDATE SET origin_hash = :hash, path = :path WHERE origin_hash != :hash",
                {"name": name or path.stem, "path": origin, "hash": identity},
            )
        return int(self._database.rows("SELECT number FROM recipes WHERE origin = ?", origin)[0][0])

    def add(self, model: Model, name: str) -> int:
        """Save a model in the station's folder, and return its new number."""
        path = self._new_file(".flaw")
        model.save(path)
        return self.register(path, name)

    def listed(self) -> list[dict[str, Any]]:
        """Return each recipe's `number` and `name`, in order."""
        return [dict(row) for row in self._database.rows("SELECT number, name FROM recipes ORDER BY number")]

    def open(self, number: int, path: Path | None = None) -> LoadedRecipe:
        """Load a recipe as last edited, or its revision at `path`. Raises `FlawlineError` if there is none."""
        if not (rows := self._database.rows("SELECT name, path FROM recipes WHERE number = ?", number)):
            raise FlawlineError(f"recipe {number}", "does not exist", "Choose one from /api/recipe")
        path = path or self._database.folder / rows[0]["path"]
        return LoadedRecipe(number, rows[0]["name"], path, _load_and_warm_up(path))

    def edited(self, recipe: LoadedRecipe, changes: Mapping[str, Any]) -> LoadedRecipe:
        """Return a recipe with some keys replaced, in a new file, but not yet in force.

        A key whose value is None is removed. Raises `FlawlineError` if the result is no valid recipe.
        """
        document = {key: value for key, value in {**recipe.document, **changes}.items() if value is not None}
        models = [self._portable_path(Path(name)) for name in document["models"]]
        document["models"] = [name if Path(name).is_absolute() else f"../{name}" for name in models]
        path = self._new_file(".toml")
        write_file(path, tomli_w.dumps(document))
        try:
            return self.open(recipe.number, path)
        except FlawlineError as error:
            path.unlink()
            raise FlawlineError("the change", error.cause, "Correct it") from error

    def record(self, recipe: LoadedRecipe, what: str) -> None:
        """Enter in the history that `recipe` comes into force; `what` says why, such as "start" or "chosen"."""
        text = read_settings_text(recipe.path) if isinstance(recipe.inspector, Recipe) else None
        with self._database.writing() as writer:
            writer.execute(
                "UPDATE recipes SET path = ? WHERE number = ?", (self._portable_path(recipe.path), recipe.number)
            )
            values = now(), what, recipe.number, self._portable_path(recipe.path), recipe.inspector.identity, text
            writer.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
        _log.info("Recipe %d, %r, is in force (%s): %s", recipe.number, recipe.name, what, recipe.path)

    def changes(self, count: int = 100) -> list[dict[str, Any]]:
        """Return the latest `count` entries of the history, latest first."""
        return [dict(row) for row in self._database.rows("SELECT * FROM changes ORDER BY id DESC LIMIT ?", count)]

    def settings_of(self, recipe_hash: str, model_hash: str) -> RecipeSettings | None:
        """Return the settings under which a result with these hashes was made, or None if they cannot be had."""
        if recipe_hash == model_hash:  # A model ran alone.
            return RecipeSettings(models=(model_hash,))
        for row in self._database.rows("SELECT text FROM changes WHERE hash = ?", f"{recipe_hash}+{model_hash}"):
            with suppress(FlawlineError, ValidationError):
                return RecipeSettings.model_validate(parse_toml(row["text"], Path(recipe_hash)))
        return None

    def previous(self, recipe: LoadedRecipe) -> LoadedRecipe:
        """Return the recipe that was in force before this one. Raises `FlawlineError` if there was none."""
        for change in self.changes():
            if change["path"] != self._portable_path(recipe.path):
                return self.open(change["recipe"], self._database.folder / change["path"])
        raise FlawlineError("the recipe", "has none before it", "Choose one from the list")

    def at_start(self, model: Path, others: Sequence[str]) -> LoadedRecipe:
        """Return the recipe that was last in force, unless the station is started with another model than then."""
        number = self.register(model)
        for other in others:
            self.register(Path(other))
        last = self.changes(1) if self._database.recall("started with") == number else []
        self._database.remember("started with", number)
        recipe = self.open(last[0]["recipe"] if last else number)
        self.record(recipe, "start")
        return recipe
