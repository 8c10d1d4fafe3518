"""The settings of a detector and of its training."""

from typing import Literal

from flawline.core.settings import Settings
from flawline.nn.weights import MOBILENET, VGG16


class Preset(Settings):
    """The defaults are the preset `fast`. None leaves a setting to the data."""

    backbone: str = MOBILENET
    """The name of a timm model with feature maps at strides 4, 8 and 16."""
    strides: tuple[Literal[4, 8, 16], ...] = (8, 16)
    """The backbone's levels to fuse, in rising order."""
    channels: int = 64
    """The width of the fused features."""
    scales: tuple[float, ...] | None = None
    """The factors by which the image is resized for each look at it, finest first."""
    crop: int | None = None
    """The side of a training crop, in pixels."""
    anchor_ratios: tuple[float, ...] | None = None
    """Heights over widths."""
    anchor_sizes: tuple[float, ...] | None = None
    """Roots of areas, in pixels."""
    foreground_iou: float = 0.55
    """An anchor that overlaps a true box by more is foreground."""
    sampled_anchors: int | None = None
    """Anchors a crop that enter the loss, half of them foreground; None weighs all of them by the focal loss."""
    proposals: int = 10
    """Proposals a crop that are kept after suppression in training."""
    regions: int = 6
    """How many of those the head learns from."""
    pooling: Literal["align", "max"] = "align"
    roi_side: int = 5
    """The side of the grid on which the head pools a region."""
    detail_side: int = 5
    """The head also pools the backbone's stride 4 on a grid of this side, or 0: a gap of 2 px may decide a class."""
    hidden: int = 192
    """The width of the head's two layers."""
    beta: float = 0.5
    """Where the head's smooth-L1 loss turns from square to linear."""
    batch: int | None = None
    """By default as many crops as make some 400,000 pixels."""
    optimiser: Literal["muon", "sgd"] = "muon"
    rate: float = 5e-3
    """The learning rate at its height."""
    backbone_rate: float = 0.2
    """The share of the rate for a pretrained backbone, which at the full rate forgets what few defects cannot teach."""
    weight_decay: float = 0.05
    steps: int | None = None
    """The most batches to learn from; None trains for as long as the minutes allow."""
    threshold: float | None = None
    """A fixed least score, in place of one chosen on held-out parts."""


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
