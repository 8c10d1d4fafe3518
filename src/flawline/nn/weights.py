"""Where a backbone's starting weights come from."""

import os

from flawline.core.types import PathLike

MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
VGG16 = "vgg16.tv_in1k"
RANDOM = "random"
"""Given in place of a file or folder, this starts a backbone from random weights."""


def backbone_weights(backbone: str, weights: PathLike | None) -> PathLike | None:
    """Return the file of a backbone's starting weights, or None for random ones.

    `weights` is a file, a folder that holds BACKBONE.safetensors, `RANDOM`, or None to download them once.
    Raises FlawlineError if the download fails.
    """
    from flawline.nn.backbone import fetch_weights

    if weights and os.path.isdir(weights):
        return os.path.join(weights, f"{backbone}.safetensors")
    if weights == RANDOM:
        return None
    return weights or fetch_weights(backbone)
