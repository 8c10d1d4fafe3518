"""Where a backbone's starting weights come from."""

import os

from flawline.core.types import PathLike

MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"
EFFICIENTNET = "efficientnet_b0.ra_in1k"
VGG16 = "vgg16.tv_in1k"
RANDOM = "random"


def backbone_weights(backbone: str, weights: PathLike | None) -> PathLike | None:
    """Return the user's file or the one in their folder, None for random weights, or else download them, once."""
    from flawline.nn.backbone import fetch_weights

    if weights and os.path.isdir(weights):
        return os.path.join(weights, f"{backbone}.safetensors")
    return None if weights == RANDOM else weights or fetch_weights(backbone)
