"""The base of all settings."""

from typing import Any, TypeAliasType, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from flawline.core.files import lower_keys


def _choices(annotation: object) -> list[str]:
    """Return the words that a field's `Literal`s allow."""
    if isinstance(annotation, TypeAliasType):
        return _choices(annotation.__value__)
    if isinstance(annotation, str):
        return [annotation]
    return [word for argument in get_args(annotation) for word in _choices(argument)]


class Settings(BaseModel):
    """A small frozen model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        """Keys, and words from a fixed list, may be typed in any letter case."""
        if not isinstance(given, dict):
            return given
        lowered = dict(lower_keys(given))
        for key, value in lowered.items():
            if isinstance(value, str) and key in cls.model_fields:
                choices = _choices(cls.model_fields[key].annotation)
                lowered[key] = next((word for word in choices if word.lower() == value.lower()), value)
        return lowered


def first_complaint(error: ValidationError) -> str:
    """Return the first thing wrong as 'key: what is wrong with it'."""
    first = min(error.errors(), key=lambda complaint: complaint["type"] != "extra_forbidden")
    place = " ".join(str(step + 1) if isinstance(step, int) else step for step in first["loc"])
    what = "this key is unknown" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
    return f"{place}: {what}".removeprefix(": ")
