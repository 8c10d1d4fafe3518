"""The RoI head: a class and a better box for each proposal. R regions, K classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from flawline.learning.networks.coding import encode, overlaps

_FOREGROUND_IOU = 0.45
_BACKGROUND_IOU = 0.3


class RoIHead(nn.Module):
    def __init__(self, channels: int, stride: int, side: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.stride, self.side = stride, side
        self.layers = nn.Sequential(
            nn.Linear(channels * side**2, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.classes = nn.Linear(hidden, classes + 1)
        self.offsets = nn.Linear(hidden, 4)
        nn.init.normal_(self.offsets.weight, std=0.001)

    def forward(self, features: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return (R, 1 + K) logits, background first, and (R, 4) offsets; a region is a crop's index and a box."""
        pooled = roi_align(features.float(), regions, self.side, 1 / self.stride, sampling_ratio=1, aligned=True)
        hidden = self.layers(pooled.flatten(1))
        return self.classes(hidden).float(), self.offsets(hidden).float()

    def loss(self, features: Tensor, regions: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the background regions that were taken for defects."""
        crop, proposed = regions[:, 0].long(), regions[:, 1:]
        iou, inside = overlaps(proposed[:, None], boxes[crop])
        best, owner = (iou * (classes[crop] > 0)).max(1)
        foreground = best >= _FOREGROUND_IOU
        background = iou.maximum(inside * (classes[crop] < 0) * 0.5).amax(1) < _BACKGROUND_IOU
        used = foreground | background
        regions, crop, owner, foreground = regions[used], crop[used], owner[used], foreground[used]
        logits, offsets = self(features, regions)
        naming = functional.cross_entropy(
            logits, classes[crop, owner] * foreground, reduction="sum", label_smoothing=0.02
        )
        targets = encode(boxes[crop, owner][foreground], regions[foreground, 1:])
        placing = functional.smooth_l1_loss(offsets[foreground], targets, reduction="sum", beta=0.5)
        with torch.no_grad():
            mistakes = regions[(best[used] < 0.05) & (logits.softmax(1)[:, 0] < 0.5)]
        return (2 * naming + 0.5 * placing) / max(len(regions), 1), mistakes
