"""The names under which a model file keeps its learned weights, for training on from them."""

import re
from collections.abc import Mapping

from flawline.core.types import Array
from flawline.models.detector.model import Detector

_FORMAT_1_MOBILENET = {
    r"stages\.0\.0\.": "conv_stem.",
    r"stages\.0\.1\.": "bn1.",
    r"stages\.0\.2\.": "blocks.0.",
    r"stages\.([12])\.": r"blocks.\1.",
}
_FORMAT_1_VGG = {r"stages\.\d\.": "features."}
"""Format 1 numbered a backbone's layers within three stages. These patterns lead to timm's names for them."""


def learned_weights(arrays: Mapping[str, Array], backbone: str) -> dict[str, Array]:
    """Return the weights among the `arrays` of a detector with that `backbone`, by their names in `FasterRCNN`."""
    renamings = _FORMAT_1_VGG if backbone.startswith("vgg") else _FORMAT_1_MOBILENET

    def current_name(name: str) -> str:
        for stage, layers in renamings.items():
            name = re.sub(rf"^backbone\.{stage}", f"backbone.features.model.{layers}", name)
        return name

    return {
        current_name(name.removeprefix(Detector.LEARNED)): array
        for name, array in arrays.items()
        if name.startswith(Detector.LEARNED)
    }
