"""The base of all settings."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """A small frozen model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def first_complaint(error: ValidationError) -> str:
    """Return the first thing wrong as 'key: what is wrong with it'."""
    first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    place = " ".join(str(step + 1) if isinstance(step, int) else step for step in first["loc"])
    what = "this key is unknown" if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
    return f"{place}: {what}".removeprefix(": ")
