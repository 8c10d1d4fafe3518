"""The region proposal network (the micro-defects paper, section 2.2.3).

B crops, P places in the feature map, A anchors at each, G true boxes a crop (padded with class 0).
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms, sigmoid_focal_loss

from flawline.models.detector.training.network.box_coding import centres_and_sides, corners, decode, encode, overlaps
from flawline.models.detector.training.network.sampling import sample_anchors

BACKGROUND_IOU = 0.3
"""A box that overlaps every true one by less is background, as in Faster R-CNN."""
INSIDE_IGNORED_WEIGHT = 0.5
"""The IoU that lying wholly inside an ignored box counts as, so that a piece of a defect is not background."""
PRIOR_LOGIT = -4.5
"""An untrained score is about 1%, as in RetinaNet, so that the background does not swamp the first steps."""
_NMS_IOU = 0.5
"""Of two proposals that overlap by more, only the stronger stays."""
_BEST_ANCHORS = 3
"""The anchors that each true box gets however little they overlap it, so that no small defect goes unlearned."""
_DISTANCE_PENALTY = 0.02
"""IoU a cell of distance. Anchors that contain a small box tie, and this lets the nearest win."""
_FOCAL_ALPHA = 0.5
_FOCAL_GAMMA = 2.0
"""The focal loss weighs both sides alike, with RetinaNet's exponent."""
_FOCAL_WEIGHT = 4
_BOX_WEIGHT = 0.25
"""The weights of the objectness and of the four offsets in the loss, for each foreground anchor."""
_MIN_NORMALISER = 8
"""The loss is divided by at least this many anchors, so that a batch with hardly a defect takes no huge step."""


class Proposals(NamedTuple):
    """The boxes that N anchors propose."""

    regions: Tensor
    """(N, 5): the crop's index, x0, y0, x1, y1."""
    objectness: Tensor
    distinct: Tensor
    """The indices of those that non-maximum suppression keeps, best first."""


class Assignment(NamedTuple):
    """What each of (B, P * A) anchors is to learn. One that is neither foreground nor background learns nothing."""

    foreground: Tensor
    background: Tensor
    """Foreground takes precedence: a small box's best anchors are both."""
    matches: Tensor
    """Which of its crop's true boxes a foreground anchor answers for."""


def anchor_sides(sizes: tuple[float, ...], ratios: tuple[float, ...]) -> Tensor:
    """Return (A, 2) widths and heights; a size is the root of an area, and a ratio is height over width."""
    return torch.tensor([[size / ratio**0.5, size * ratio**0.5] for size in sizes for ratio in ratios])


class ProposalNetwork(nn.Module):
    """Scores and corrects anchors with (A, 2) `sides` at each place of a feature map of `channels` at `stride`.

    `sampled` anchors a crop enter the loss; None weighs all of them by the focal loss.
    """

    sides: Tensor

    def __init__(self, channels: int, stride: int, sides: Tensor, foreground_iou: float, sampled: int | None) -> None:
        super().__init__()
        self.stride = stride
        self.foreground_iou = foreground_iou
        self.sampled = sampled
        self.register_buffer("sides", sides, persistent=False)
        self.hidden = nn.Conv2d(channels, channels, 1)
        self.objectness = nn.Conv2d(channels, len(sides), 1)
        self.offsets = nn.Conv2d(channels, 4 * len(sides), 1)
        for layer, bias in ((self.objectness, PRIOR_LOGIT), (self.offsets, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]

    @override
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, P * A) logits and (B, P * A, 4) offsets."""
        hidden = self.hidden(features).relu()
        logits = self.objectness(hidden).permute(0, 2, 3, 1)
        offsets = self.offsets(hidden).permute(0, 2, 3, 1)
        return logits.flatten(1).float(), offsets.reshape(features.shape[0], -1, 4).float()

    def anchors(self, indices: Tensor, columns: int) -> Tensor:
        """Return the anchors with the given flat indices, in a feature map `columns` wide."""
        places = indices // len(self.sides)
        centres = (torch.stack([places % columns, places // columns], -1).float() + 0.5) * self.stride
        return corners(centres, self.sides[indices % len(self.sides)])

    def propose(self, logits: Tensor, offsets: Tensor, crops: Tensor, indices: Tensor, columns: int) -> Proposals:
        """Return the proposals of N anchors, given by their `crops` and flat `indices`, from `forward`'s outputs."""
        boxes = decode(offsets[crops, indices], self.anchors(indices, columns))
        objectness = logits[crops, indices].sigmoid()
        regions = torch.cat([crops[:, None].float(), boxes], 1)
        return Proposals(regions, objectness, batched_nms(boxes, objectness, crops, _NMS_IOU))

    def loss(
        self, logits: Tensor, offsets: Tensor, columns: int, boxes: Tensor, classes: Tensor, random: torch.Generator
    ) -> Tensor:
        """Return the loss of `forward`'s outputs, for true boxes as `assign` takes them."""
        anchors = self.anchors(torch.arange(logits.shape[1], device=logits.device), columns)
        foreground, background, matches = self.assign(anchors, boxes, classes)
        normaliser = foreground.sum().clamp(min=_MIN_NORMALISER)
        if self.sampled is None:
            counted = foreground | background
            objectness_loss = _FOCAL_WEIGHT * sigmoid_focal_loss(
                logits[counted], foreground[counted].float(), _FOCAL_ALPHA, _FOCAL_GAMMA, "sum"
            )
        else:
            counted = sample_anchors(foreground, background, self.sampled, random)
            objectness_loss = normaliser * functional.binary_cross_entropy_with_logits(
                logits[counted], foreground[counted].float()
            )
        crops, indices = foreground.nonzero().unbind(1)
        targets = encode(boxes[crops, matches[crops, indices]], anchors[indices])
        box_loss = functional.smooth_l1_loss(offsets[crops, indices], targets, reduction="sum")
        return (objectness_loss + _BOX_WEIGHT * box_loss) / normaliser

    @torch.no_grad()
    def assign(self, anchors: Tensor, boxes: Tensor, classes: Tensor) -> Assignment:
        """Match anchors with (B, G, 4) true boxes of (B, G) classes, where a negative class marks a box to ignore."""
        crops, slots = classes.nonzero().unbind(1)
        true_boxes = boxes[crops, slots]
        is_target = (classes[crops, slots] > 0)[:, None]
        iou, inside = overlaps(anchors, true_boxes[:, None])
        distances = torch.cdist(centres_and_sides(true_boxes)[0], centres_and_sides(anchors)[0])
        best_anchors = (iou - _DISTANCE_PENALTY * distances / self.stride).topk(_BEST_ANCHORS, 1).indices
        # A box claims an anchor by their IoU, and its best anchors ahead of any box that only overlaps them.
        claims = (iou * (iou > self.foreground_iou)).scatter_add_(1, best_anchors, torch.ones_like(iou)) * is_target
        nearness = iou.maximum(inside * ~is_target * INSIDE_IGNORED_WEIGHT)

        def by_crop(values: Tensor) -> Tensor:
            return values.new_zeros((*classes.shape, len(anchors))).index_put_((crops, slots), values)

        strongest, matches = by_crop(claims).max(1)
        return Assignment(strongest > 0, by_crop(nearness).amax(1) < BACKGROUND_IOU, matches)
