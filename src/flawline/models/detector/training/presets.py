"""The settings of a detector and of its training."""

from typing import Literal

from flawline.core.errors import FlawlineError
from flawline.core.settings import Settings
from flawline.nn.weights import MOBILENET, VGG16


class Preset(Settings):
    """The defaults are the preset `fast`. None leaves a setting to the data."""

    backbone: str = MOBILENET
    strides: tuple[Literal[4, 8, 16], ...] = (8, 16)
    """The backbone's levels to fuse, in rising order."""
    channels: int = 64
    scales: tuple[float, ...] | None = None
    crop: int | None = None
    anchor_ratios: tuple[float, ...] | None = None
    anchor_sizes: tuple[float, ...] | None = None
    foreground_iou: float = 0.55
    sampled_anchors: int | None = None
    """Anchors a crop that enter the loss, half of them foreground; None weighs all of them by the focal loss."""
    proposals: int = 10
    """Proposals a crop that are kept after suppression in training."""
    regions: int = 6
    """How many of those the head learns from."""
    pooling: Literal["align", "max"] = "align"
    roi_side: int = 5
    detail_side: int = 5
    """The head also pools the backbone's stride 4 on a grid of this side, or 0: a gap of 2 px may decide a class."""
    hidden: int = 192
    beta: float = 0.5
    """Where the head's smooth-L1 loss turns from square to linear."""
    batch: int | None = None
    """By default as many crops as make some 400,000 pixels."""
    optimiser: Literal["muon", "sgd"] = "muon"
    rate: float = 5e-3
    backbone_rate: float = 0.2
    """The share of the rate for a pretrained backbone, which at the full rate forgets what few defects cannot teach."""
    weight_decay: float = 0.05
    steps: int | None = None
    threshold: float | None = None


FAST = Preset()
PAPER = Preset(
    backbone=VGG16,
    channels=512,
    scales=(1.0,),
    crop=480,
    anchor_sizes=(64, 128, 256),
    foreground_iou=0.7,
    sampled_anchors=256,
    proposals=2000,
    regions=128,
    pooling="max",
    roi_side=7,
    detail_side=0,
    hidden=4096,
    beta=1.0,
    batch=1,
    optimiser="sgd",
    rate=1e-3,
    backbone_rate=1.0,
    weight_decay=5e-4,
    steps=40_000,
    threshold=0.5,
)


def preset_named(name: str) -> Preset:
    if name not in ("fast", "paper"):
        raise FlawlineError(name, "is not a preset", "Choose fast or paper")
    return FAST if name == "fast" else PAPER
