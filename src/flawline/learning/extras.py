"""What learning with a network needs beyond the plain installation."""

import os
from importlib.util import find_spec

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike

RANDOM = "random"


def require_train_extra(job: str = "train") -> None:
    if missing := [name for name in ("torch", "torchvision", "timm", "onnx") if find_spec(name) is None]:
        remedy = 'Install the `train` extra: run pip install ".[train]" in the Flawline folder'
        raise FlawlineError(job, f"needs {', '.join(missing)}", remedy)


def backbone_weights(backbone: str, weights: PathLike | None) -> PathLike | None:
    """Return the user's file or the one in their folder, None for random weights, or else download them, once."""
    from flawline.learning.networks.backbone import fetch_weights

    if weights and os.path.isdir(weights):
        return os.path.join(weights, f"{backbone}.safetensors")
    return None if weights == RANDOM else weights or fetch_weights(backbone)
