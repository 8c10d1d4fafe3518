"""Reading a recipe, and refusing one that does not mean what its writer thinks."""

import difflib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import Field, ValidationError

from flawline.core.errors import FlawlineError
from flawline.core.files import parse_toml, read_settings_text
from flawline.core.rules import Limit, Rules
from flawline.core.settings import Settings, first_complaint
from flawline.metrology.calibration import Scale
from flawline.metrology.gauges import Gauge, GaugeSettings
from flawline.models.base import Model
from flawline.models.golden.model import GoldenModel
from flawline.recipes.recipe import Recipe
from flawline.recipes.zones import Zone

FORMAT = 1
_HELP = "See docs/recipes.md, or write a starter with `flawline recipe`"


class RecipeSettings(Settings):
    format: int = Field(FORMAT, ge=1)
    models: tuple[str, ...] = Field(min_length=1, max_length=8)
    min_score: float | None = Field(None, ge=0, le=1)
    parts: int | None = Field(None, ge=1)
    scale: Scale | None = None
    zone: tuple[Zone, ...] = Field((), max_length=200)
    limit: tuple[Limit, ...] = Field((), max_length=500)
    gauge: tuple[GaugeSettings, ...] = Field((), max_length=200)


def read_recipe(path: Path, load_model: Callable[[Path], Model], scale: Scale | None = None) -> Recipe:
    """`scale` replaces the recipe's own, which replaces its models'."""
    text = read_settings_text(path)
    try:
        document = parse_toml(text, path)
        if isinstance(version := document.get("format"), int) and version > FORMAT:
            raise FlawlineError(
                path, f"has format {version}, newer than this release's format {FORMAT}", "Upgrade Flawline"
            )
        settings = RecipeSettings.model_validate(document)
        models = [load_model(path.parent / name.replace("\\", "/")) for name in settings.models]
        recipe = _assembled(settings, sorted(models, key=lambda model: not model.classes), scale)
    except ValidationError as error:
        raise FlawlineError(path, first_complaint(error), _HELP) from error
    except ValueError as error:
        raise FlawlineError(path, str(error), _HELP) from error
    recipe.identity = hashlib.sha256(text.encode()).hexdigest()[:16] + "".join(f"+{model.identity}" for model in models)
    return recipe


def _known(kind: str, name: str | None, names: Iterable[str]) -> str | None:
    """Return a name as it is spelt among the known ones, whatever its letter case."""
    names = list(names)
    alike = (
        [name] if name is None or name in names else [own for own in names if own.casefold() == name.strip().casefold()]
    )
    if len(alike) != 1:
        guesses = difflib.get_close_matches(str(name), names, 1) or names or ["none"]
        raise ValueError(f"there is no {kind} {name!r} (there is: {', '.join(guesses)})")
    return alike[0]


def _assembled(settings: RecipeSettings, models: list[Model], scale: Scale | None) -> Recipe:
    if settings.scale and not settings.scale.image_size:
        raise ValueError("the scale needs image_size = [WIDTH, HEIGHT], the only size at which it holds")
    scale = scale or settings.scale or next((model.scale for model in models if model.scale), None)
    locators = [model for model in models if isinstance(model, GoldenModel)]
    if len(locators) > 1:
        raise ValueError("only one model may locate parts; teach the other into it with --add --variant")
    if not locators and (settings.gauge or settings.parts):
        raise ValueError("gauges and a number of parts need a model taught with aligned or contour")
    if any(own.variant >= (len(locators[0].variants) if locators else 1) for own in settings.zone + settings.gauge):
        raise ValueError("a zone or gauge is for a variant that the model does not have; the first is 0")
    in_mm = [name for limit in settings.limit for name in limit.sizes if "mm" in name]
    if scale is None and (in_mm or any(gauge.unit == "mm" for gauge in settings.gauge)):
        raise ValueError(f"{f'max_{in_mm[0]}' if in_mm else 'a gauge'} is in millimetres, but there is no scale")
    labels, zones = {label: None for model in models for label in model.labels}, {zone.name for zone in settings.zone}
    limits = tuple(
        limit.model_copy(
            update={"label": _known("class", limit.label, labels), "zone": _known("zone", limit.zone, zones)}
        )
        for limit in settings.limit
    )
    if any(not limit.tolerates and limit.min_score is None for limit in limits):
        raise ValueError("a limit sets nothing; to forbid a class, give it max_count = 0")
    rules = Rules(
        min_score=models[0].rules.min_score if settings.min_score is None else settings.min_score,
        min_parts=settings.parts or max(model.rules.min_parts for model in models),
        max_parts=settings.parts,
        limits=limits,
    )
    gauges = [Gauge(gauge, locators[0].variants[gauge.variant].picture()) for gauge in settings.gauge]
    return Recipe(models, rules, scale, settings.zone, gauges)
