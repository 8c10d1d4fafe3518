"""The base of all settings."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """A small frozen model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def first_complaint(error: ValidationError) -> str:
    """Return the first thing wrong as 'key: what is wrong with it'."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
