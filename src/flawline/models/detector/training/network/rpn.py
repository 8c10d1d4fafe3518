"""The region proposal network.

B crops, P places in the feature map, A anchors at each, G true boxes a crop (padded with class 0).
"""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms, sigmoid_focal_loss

from flawline.models.detector.training.network.box_coding import centres_and_sides, corners, decode, encode, overlaps

_BACKGROUND_IOU = 0.3
_BEST_ANCHORS = 3
DUPLICATE_IOU = 0.5


def anchor_sides(sizes: tuple[float, ...], ratios: tuple[float, ...]) -> Tensor:
    """Return (A, 2) widths and heights; a ratio is height over width."""
    return torch.tensor([[size / ratio**0.5, size * ratio**0.5] for size in sizes for ratio in ratios])


def drawn(among: Tensor, lots: Tensor, count: int | Tensor) -> Tensor:
    """Return up to `count` of each row's true places, those with the lowest lots, from 0 to 1."""
    return among & ((lots + ~among).argsort(1).argsort(1) < count)


class ProposalNetwork(nn.Module):
    sides: Tensor

    def __init__(self, channels: int, stride: int, sides: Tensor, foreground_iou: float, sampled: int | None) -> None:
        super().__init__()
        self.stride, self.foreground_iou, self.sampled = stride, foreground_iou, sampled
        self.register_buffer("sides", sides, persistent=False)
        self.hidden = nn.Conv2d(channels, channels, 1)
        self.objectness = nn.Conv2d(channels, len(sides), 1)
        self.offsets = nn.Conv2d(channels, 4 * len(sides), 1)
        for layer, bias in ((self.objectness, -4.5), (self.offsets, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]

    @override
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, P * A) logits and (B, P * A, 4) offsets."""
        hidden = self.hidden(features).relu()
        logits, offsets = (layer(hidden).permute(0, 2, 3, 1) for layer in (self.objectness, self.offsets))
        return logits.flatten(1).float(), offsets.reshape(features.shape[0], -1, 4).float()

    def anchors(self, indices: Tensor, columns: int) -> Tensor:
        """Return the anchors with the given flat indices, in a feature map `columns` wide."""
        places = indices // len(self.sides)
        centres = (torch.stack([places % columns, places // columns], -1).float() + 0.5) * self.stride
        return corners(centres, self.sides[indices % len(self.sides)])

    def propose(self, logits: Tensor, offsets: Tensor, indices: Tensor, columns: int) -> tuple[Tensor, Tensor]:
        """Return the distinct boxes among one image's anchors `indices`, and their objectness, best first."""
        boxes, scores = decode(offsets[indices], self.anchors(indices, columns)), logits[indices].sigmoid()
        kept = nms(boxes, scores, DUPLICATE_IOU)
        return boxes[kept], scores[kept]

    def loss(
        self, logits: Tensor, offsets: Tensor, columns: int, boxes: Tensor, classes: Tensor, random: torch.Generator
    ) -> Tensor:
        """`boxes` is (B, G, 4) and `classes` (B, G); a negative class marks a box to ignore."""
        anchors = self.anchors(torch.arange(logits.shape[1], device=logits.device), columns)
        with torch.no_grad():
            foreground, background, owner = self._assign(anchors, boxes, classes)
        count = foreground.sum().clamp(min=8)
        if self.sampled is None:
            counted = foreground | background
            objectness = sigmoid_focal_loss(logits[counted], foreground[counted].float(), 0.5, 2.0, "sum") * 4
        else:
            lots = torch.rand(logits.shape, generator=random, device=logits.device)
            counted = drawn(foreground, lots, self.sampled // 2)
            counted |= drawn(background & ~foreground, lots, self.sampled - counted.sum(1, keepdim=True))
            objectness = count * functional.binary_cross_entropy_with_logits(
                logits[counted], foreground[counted].float()
            )
        crop, anchor = foreground.nonzero().unbind(1)
        targets = encode(boxes[crop, owner[crop, anchor]], anchors[anchor])
        return (objectness + 0.25 * functional.smooth_l1_loss(offsets[crop, anchor], targets, reduction="sum")) / count

    def _assign(self, anchors: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return which anchors are foreground and which background, and the true box of each; all (B, P * A)."""
        crop, slot = classes.nonzero().unbind(1)
        real, wanted = boxes[crop, slot], (classes[crop, slot] > 0)[:, None]
        iou, inside = overlaps(anchors, real[:, None])
        # Every box gets its best anchors, however small it is. Anchors that contain it tie, and the nearest win.
        apart = torch.cdist(centres_and_sides(real)[0], centres_and_sides(anchors)[0])
        best = (iou - 0.02 * apart / self.stride).topk(_BEST_ANCHORS, 1).indices
        claim = (iou * (iou > self.foreground_iou)).scatter_add_(1, best, torch.ones_like(iou)) * wanted
        near = iou.maximum(inside * ~wanted * 0.5)
        shape = (*classes.shape, len(anchors))
        claims, nearness = (values.new_zeros(shape).index_put_((crop, slot), values) for values in (claim, near))
        strongest, owner = claims.max(1)
        return strongest > 0, nearness.amax(1) < _BACKGROUND_IOU, owner
