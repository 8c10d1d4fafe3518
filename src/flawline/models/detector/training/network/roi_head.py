"""The RoI head: a class and a better box for each proposal. R regions, K classes."""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align, roi_pool

from flawline.models.detector.training.network.box_coding import encode, overlaps
from flawline.models.detector.training.presets import Preset

_FOREGROUND_IOU = 0.45
_BACKGROUND_IOU = 0.3
_WELL_PLACED = 0.6


class RoIHead(nn.Module):
    def __init__(self, preset: Preset, detail: int, classes: int) -> None:
        super().__init__()
        self.preset = preset
        self.layers = nn.Sequential()
        for inputs in (preset.channels * preset.roi_side**2 + detail * preset.detail_side**2, preset.hidden):
            self.layers += nn.Sequential(
                nn.Linear(inputs, preset.hidden, bias=False), nn.BatchNorm1d(preset.hidden), nn.ReLU()
            )
        self.classes = nn.Linear(preset.hidden, classes + 1)
        self.offsets = nn.Linear(preset.hidden, 4)
        nn.init.normal_(self.offsets.weight, std=0.001)

    @override
    def forward(self, features: Tensor, detail: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Return (R, 1 + K) logits, background first, and (R, 4) offsets; a region is a crop's index and a box."""
        where = features.float(), regions, self.preset.roi_side, 1 / self.preset.strides[0]
        pooled = roi_pool(*where) if self.preset.pooling == "max" else roi_align(*where, sampling_ratio=1, aligned=True)
        pooled = pooled.flatten(1)
        if side := self.preset.detail_side:
            pooled = torch.cat([pooled, roi_align(detail.float(), regions, side, 1 / 4, 1, aligned=True).flatten(1)], 1)
        hidden = self.layers(pooled)
        return self.classes(hidden).float(), self.offsets(hidden).float()

    def loss(
        self, features: Tensor, detail: Tensor, regions: Tensor, boxes: Tensor, classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the regions of plain background or plain defects that were misnamed."""
        crop, proposed = regions[:, 0].long(), regions[:, 1:]
        iou, inside = overlaps(proposed[:, None], boxes[crop])
        best, owner = (iou * (classes[crop] > 0)).max(1)
        foreground = best >= _FOREGROUND_IOU
        background = iou.maximum(inside * (classes[crop] < 0) * 0.5).amax(1) < _BACKGROUND_IOU
        used = foreground | background
        if used.sum() < 2:  # Too few to normalise.
            return features.new_zeros(()), regions[:0]
        regions, crop, owner, foreground = regions[used], crop[used], owner[used], foreground[used]
        logits, offsets = self(features, detail, regions)
        naming = functional.cross_entropy(
            logits, classes[crop, owner] * foreground, reduction="sum", label_smoothing=0.02
        )
        targets = encode(boxes[crop, owner][foreground], regions[foreground, 1:])
        placing = functional.smooth_l1_loss(offsets[foreground], targets, reduction="sum", beta=self.preset.beta)
        with torch.no_grad():
            right = logits.softmax(1).gather(1, (classes[crop, owner] * foreground)[:, None])[:, 0]
            mistakes = regions[((best[used] < 0.05) | (best[used] > _WELL_PLACED)) & (right < 0.5)]
        return (2 * naming + 0.5 * placing) / max(len(regions), 1), mistakes
