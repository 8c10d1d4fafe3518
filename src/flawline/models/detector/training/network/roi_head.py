"""The RoI head: a class and a better box for each proposal (the micro-defects paper, section 2.2).

B crops, G true boxes a crop, R regions (crop, x0, y0, x1, y1), K classes.
"""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align, roi_pool

from flawline.models.detector.training.network.box_coding import encode, overlaps
from flawline.models.detector.training.network.rpn import BACKGROUND_IOU, INSIDE_IGNORED_WEIGHT
from flawline.models.detector.training.presets import Preset

DETAIL_STRIDE = 4
"""The backbone's level that the head pools besides the fused features."""
_FOREGROUND_IOU = 0.45
"""A region that overlaps a true box this much learns its class. One between this and background learns nothing."""
_PLAIN_BACKGROUND_IOU = 0.05
_PLAIN_DEFECT_IOU = 0.6
"""Only below the first or above the second is a wrong class a mistake worth showing again."""
_LABEL_SMOOTHING = 0.02
"""Keeps the scores from saturating, so that a threshold can still tell them apart."""
_CLASS_WEIGHT = 2
_BOX_WEIGHT = 0.5
"""The weights of the class and of the four offsets in the loss, for each region."""


class RoIHead(nn.Module):
    """Pools each region, from the fused features and a map of `detail_channels`, and names one of `classes`."""

    def __init__(self, preset: Preset, detail_channels: int, classes: int) -> None:
        super().__init__()
        self.preset = preset
        self.layers = nn.Sequential()
        pooled = preset.channels * preset.roi_side**2 + detail_channels * preset.detail_side**2
        for inputs in (pooled, preset.hidden):
            self.layers += nn.Sequential(
                nn.Linear(inputs, preset.hidden, bias=False), nn.BatchNorm1d(preset.hidden), nn.ReLU()
            )
        self.classes = nn.Linear(preset.hidden, classes + 1)
        self.offsets = nn.Linear(preset.hidden, 4)
        nn.init.normal_(self.offsets.weight, std=0.001)

    @override
    def forward(self, features: Tensor, detail: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return (R, 1 + K) logits, background first, and (R, 4) offsets."""
        preset = self.preset
        scale = 1 / preset.strides[0]
        if preset.pooling == "max":
            pooled = roi_pool(features.float(), regions, preset.roi_side, scale)
        else:
            pooled = roi_align(features.float(), regions, preset.roi_side, scale, sampling_ratio=1, aligned=True)
        pooled = pooled.flatten(1)
        if preset.detail_side:
            fine = roi_align(
                detail.float(), regions, preset.detail_side, 1 / DETAIL_STRIDE, sampling_ratio=1, aligned=True
            )
            pooled = torch.cat([pooled, fine.flatten(1)], 1)
        hidden = self.layers(pooled)
        return self.classes(hidden).float(), self.offsets(hidden).float()

    def loss(
        self, features: Tensor, detail: Tensor, regions: Tensor, boxes: Tensor, classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the regions of plain background or plain defects that were misnamed.

        `boxes` is (B, G, 4) and `classes` (B, G), where 0 is padding and a negative class marks a box to ignore.
        """
        crops = regions[:, 0].long()
        iou, inside = overlaps(regions[:, None, 1:], boxes[crops])
        best_iou, matches = (iou * (classes[crops] > 0)).max(1)
        foreground = best_iou >= _FOREGROUND_IOU
        background = iou.maximum(inside * (classes[crops] < 0) * INSIDE_IGNORED_WEIGHT).amax(1) < BACKGROUND_IOU
        used = foreground | background
        if used.sum() < 2:  # Too few for batch normalisation.
            return features.new_zeros(()), regions[:0]
        regions, crops, matches, foreground, best_iou = (
            column[used] for column in (regions, crops, matches, foreground, best_iou)
        )

        logits, offsets = self(features, detail, regions)
        labels = torch.where(foreground, classes[crops, matches], 0)
        class_loss = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=_LABEL_SMOOTHING)
        targets = encode(boxes[crops, matches][foreground], regions[foreground, 1:])
        box_loss = functional.smooth_l1_loss(offsets[foreground], targets, reduction="sum", beta=self.preset.beta)

        misnamed = logits.detach().softmax(1).gather(1, labels[:, None])[:, 0] < 0.5
        plain = (best_iou < _PLAIN_BACKGROUND_IOU) | (best_iou > _PLAIN_DEFECT_IOU)
        return (_CLASS_WEIGHT * class_loss + _BOX_WEIGHT * box_loss) / len(regions), regions[plain & misnamed]
