"""The settings of a detector and of its training."""

from typing import Literal

from flawline.core.settings import Settings


class Preset(Settings):
    """The defaults are the preset `fast`."""

    backbone: Literal["mobilenetv4_conv_small.e2400_r224_in1k", "vgg16.tv_in1k"] = (
        "mobilenetv4_conv_small.e2400_r224_in1k"
    )
    strides: tuple[Literal[4, 8, 16], ...] = (8, 16)
    """The backbone's levels to fuse, in rising order."""
    channels: int = 48
    scales: tuple[float, ...] | None = None
    """None follows the defects' sizes, as do the anchors."""
    anchor_ratios: tuple[float, ...] | None = None
    anchor_sizes: tuple[float, ...] | None = None
    foreground_iou: float = 0.55
    roi_side: int = 5
    hidden: int = 192
    batch: int = 16
    optimiser: Literal["adamw", "muon"] = "muon"
    rate: float = 2e-3
    weight_decay: float = 0.05


FAST = Preset()
