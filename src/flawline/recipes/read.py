"""Reading a recipe, and refusing one that does not mean what its writer thinks."""

import difflib
import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from pydantic import Field, ValidationError

from flawline.core.errors import FlawlineError
from flawline.core.files import parse_toml, read_settings_text
from flawline.core.limits import Limit
from flawline.core.rules import Rules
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
    """The keys of a recipe file, as docs/recipes.md describes them."""

    format: int = Field(FORMAT, ge=1)
    models: tuple[str, ...] = Field(min_length=1, max_length=8)
    min_score: float | None = Field(None, ge=0, le=1)
    parts: int | None = Field(None, ge=1)
    scale: Scale | None = None
    zone: tuple[Zone, ...] = Field((), max_length=200)
    limit: tuple[Limit, ...] = Field((), max_length=500)
    gauge: tuple[GaugeSettings, ...] = Field((), max_length=200)


def read_recipe(path: Path, load_model: Callable[[Path], Model], scale: Scale | None = None) -> Recipe:
    """Return the recipe in a TOML file, with its models opened by `load_model`.

    `scale` replaces the recipe's own, which replaces its models'. Raises FlawlineError if the file or a model cannot be
    read, or if a key, class, zone or unit does not fit the models.
    """
    text = read_settings_text(path)
    try:
        document = parse_toml(text, path)
        if isinstance(version := document.get("format"), int) and version > FORMAT:
            raise FlawlineError(
                path, f"has format {version}, newer than this release's format {FORMAT}", "Upgrade Flawline"
            )
        settings = RecipeSettings.model_validate(document)
        models = [load_model(path.parent / name.replace("\\", "/")) for name in settings.models]
        detectors_first = sorted(models, key=lambda model: not model.classes)
        recipe = _assembled(settings, detectors_first, scale)
    except ValidationError as error:
        raise FlawlineError(path, first_complaint(error), _HELP) from error
    except ValueError as error:
        raise FlawlineError(path, str(error), _HELP) from error
    recipe.identity = hashlib.sha256(text.encode()).hexdigest()[:16] + "".join(f"+{model.identity}" for model in models)
    return recipe


def _known_spelling(kind: str, name: str | None, names: Iterable[str]) -> str | None:
    """Return a name as it is spelt among the known ones, whatever its letter case."""
    names = list(names)
    if name is None or name in names:
        return name
    matches = [known for known in names if known.casefold() == name.strip().casefold()]
    if len(matches) != 1:
        guesses = difflib.get_close_matches(name, names, 1) or names or ["none"]
        raise ValueError(f"there is no {kind} {name!r} (there is: {', '.join(guesses)})")
    return matches[0]


def _assembled(settings: RecipeSettings, models: list[Model], scale: Scale | None) -> Recipe:
    """Return the recipe. This and its helpers raise ValueError for settings that do not fit the models."""
    scale = _chosen_scale(settings, models, scale)
    golden = _golden_model(settings, models)
    if settings.parts and not (golden or any(model.rules.min_parts for model in models)):
        raise ValueError("a number of parts needs a model that locates them")
    _check_millimetres(settings, scale)
    part_sources = [golden] if golden else models
    rules = Rules(
        min_score=models[0].rules.min_score if settings.min_score is None else settings.min_score,
        min_parts=settings.parts or max(model.rules.min_parts for model in models),
        max_parts=settings.parts or min(filter(None, (model.rules.max_parts for model in part_sources)), default=None),
        limits=_checked_limits(settings, models),
    )
    gauges = [Gauge(gauge, golden.picture(gauge.variant)) for gauge in settings.gauge] if golden else []
    return Recipe(models, rules, scale, settings.zone, gauges)


def _chosen_scale(settings: RecipeSettings, models: list[Model], given: Scale | None) -> Scale | None:
    if settings.scale and not settings.scale.image_size:
        raise ValueError("the scale needs image_size = [WIDTH, HEIGHT], the only size at which it holds")
    return given or settings.scale or next((model.scale for model in models if model.scale), None)


def _golden_model(settings: RecipeSettings, models: list[Model]) -> GoldenModel | None:
    """Return the one model whose parts the zones and gauges follow, if there is one."""
    golden_models = [model for model in models if isinstance(model, GoldenModel)]
    if len(golden_models) > 1:
        raise ValueError("only one model may be aligned or contour; teach the other into it with --add --variant")
    golden = golden_models[0] if golden_models else None
    if settings.gauge and golden is None:
        raise ValueError("gauges need a model taught with aligned or contour")
    variant_count = len(golden.variants) if golden else 1
    if any(entry.variant >= variant_count for entry in settings.zone + settings.gauge):
        raise ValueError("a zone or gauge is for a variant that the model does not have; the first is 0")
    return golden


def _check_millimetres(settings: RecipeSettings, scale: Scale | None) -> None:
    in_mm = [f"max_{name}" for limit in settings.limit for name in limit.sizes if "mm" in name]
    in_mm += ["a gauge" for gauge in settings.gauge if gauge.unit == "mm"]
    if in_mm and scale is None:
        raise ValueError(f"{in_mm[0]} is in millimetres, but there is no scale")


def _checked_limits(settings: RecipeSettings, models: list[Model]) -> tuple[Limit, ...]:
    """Return the limits, with their classes and zones spelt as the models and the zones spell them."""
    labels = dict.fromkeys(label for model in models for label in model.labels)
    zone_names = {zone.name for zone in settings.zone}
    limits = []
    for limit in settings.limit:
        label = _known_spelling("class", limit.label, labels)
        zone = _known_spelling("zone", limit.zone, zone_names)
        limits.append(limit.model_copy(update={"label": label, "zone": zone}))
    if any(not limit.tolerates and limit.min_score is None for limit in limits):
        raise ValueError("a limit sets nothing; to forbid a class, give it max_count = 0")
    return tuple(limits)
