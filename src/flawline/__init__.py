"""Open surface-defect inspection for production lines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flawline.core.defects import Defects
    from flawline.core.errors import FlawlineError
    from flawline.core.inspection import Inspection, Part, Pose
    from flawline.models.detector.training.train import train
    from flawline.models.teach import teach
    from flawline.recipes.load import load

# Each name is imported on first use, so that `flawline --help` does not wait for NumPy.
_HOMES = {
    "Defects": "core.defects",
    "FlawlineError": "core.errors",
    "Inspection": "core.inspection",
    "Part": "core.inspection",
    "Pose": "core.inspection",
    "load": "recipes.load",
    "teach": "models.teach",
    "train": "models.detector.training.train",
}
__all__ = ["Defects", "FlawlineError", "Inspection", "Part", "Pose", "load", "teach", "train"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flawline' has no attribute {name!r}")
    return getattr(import_module(f"flawline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
