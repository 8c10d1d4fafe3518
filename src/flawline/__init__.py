"""Open surface-defect inspection for production lines.

`teach` makes a model from good parts, `train` makes one from labelled defects, and `load` opens a saved model or a
recipe. Each model's `inspect` returns an `Inspection`. A user's mistake raises `FlawlineError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flawline.core.defects import Defect, Defects
    from flawline.core.errors import FlawlineError
    from flawline.core.inspection import Inspection, Part, Pose
    from flawline.models.teach import teach
    from flawline.models.train import train
    from flawline.recipes.load import load

# Each name is imported on first use, so that `flawline --help` does not wait for NumPy.
_MODULES = {
    "Defect": "core.defects",
    "Defects": "core.defects",
    "FlawlineError": "core.errors",
    "Inspection": "core.inspection",
    "Part": "core.inspection",
    "Pose": "core.inspection",
    "load": "recipes.load",
    "teach": "models.teach",
    "train": "models.train",
}
__all__ = ["Defect", "Defects", "FlawlineError", "Inspection", "Part", "Pose", "load", "teach", "train"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'flawline' has no attribute {name!r}")
    return getattr(import_module(f"flawline.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
