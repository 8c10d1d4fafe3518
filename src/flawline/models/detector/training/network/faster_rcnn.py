"""The improved Faster R-CNN (the micro-defects paper): backbone, fusion, proposals and head.

B crops, C channels, G true boxes a crop (padded with class 0), R regions, K classes.
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms

from flawline.datasets.layout import Layout
from flawline.models.detector.training.network.box_coding import decode
from flawline.models.detector.training.network.fusion import Fusion
from flawline.models.detector.training.network.link_head import LinkHead
from flawline.models.detector.training.network.roi_head import RoIHead
from flawline.models.detector.training.network.rpn import DUPLICATE_IOU, ProposalNetwork, anchor_sides, drawn
from flawline.models.detector.training.presets import Preset
from flawline.nn.backbone import Backbone

_LEAST_OBJECTNESS = 0.12
_ANCHORS_A_PROPOSAL = 6


class Batch(NamedTuple):
    images: Tensor
    levels: Tensor
    boxes: Tensor
    classes: Tensor
    links: Tensor


class FasterRCNN(nn.Module):
    def __init__(self, backbone: Backbone, preset: Preset, layout: Layout, classes: int) -> None:
        super().__init__()
        self.backbone, self.preset = backbone, preset
        widths, stride = dict(zip((4, 8, 16), backbone.widths, strict=True)), preset.strides[0]
        self.fusion = Fusion([widths[stride] for stride in preset.strides], preset.channels)
        # One network serves every scale. This tells it which it is looking at: a stain shrunk is no pinhole.
        self.level_bias = nn.Parameter(torch.zeros(len(layout.scales), preset.channels, 1, 1))
        sides = anchor_sides(layout.sizes, layout.ratios)
        self.proposals = ProposalNetwork(preset.channels, stride, sides, preset.foreground_iou, preset.sampled_anchors)
        self.head = RoIHead(preset, widths[4], classes)
        self.links = LinkHead(preset.channels, stride, len(layout.chained)) if layout.chained else None

    def features(self, images: Tensor, levels: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """Return the fused features of (B, C, H, W) images, and the backbone's own by stride."""
        maps = self.backbone(images)
        fused = self.fusion([maps[stride] for stride in self.preset.strides])
        return (fused + self.level_bias[levels]).relu(), maps

    @override
    def forward(self, image: Tensor, level: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return one image's (R, 4) boxes, their (R, K) scores, its links' scores and its signature.

        Proposals are chosen by objectness and never by rank, so no number of specks can crowd out a crack.
        """
        features, maps = self.features(image, level)
        (logits,), (offsets,) = (output[:1].unbind() for output in self.proposals(features))
        # Anchors sampled half and half, as in the paper, give every place a far higher objectness.
        wanted = _LEAST_OBJECTNESS if self.preset.sampled_anchors is None else 0.5
        least = logits.max().clamp(max=torch.logit(torch.tensor(wanted)).item())
        indices = (logits >= least).nonzero()[:, 0]
        boxes, objectness = self.proposals.propose(logits, offsets, indices, features.shape[3])
        classes, corrections = self.head(features, maps[4], torch.cat([torch.zeros_like(boxes[:, :1]), boxes], 1))
        scores = classes.softmax(1)[:, 1:] * objectness[:, None].sqrt()
        links = self.links(features)[0].sigmoid() if self.links else torch.zeros(0, 0, 0)
        return decode(corrections, boxes), scores, links, maps[8].mean((2, 3))[0]

    def loss(self, batch: Batch, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return a batch's loss, and the regions (crop, x0, y0, x1, y1) that it got wrong."""
        features, maps = self.features(batch.images, batch.levels)
        logits, offsets = self.proposals(features)
        columns = features.shape[3]
        regions = self._regions(logits.detach(), offsets.detach(), columns, batch, random)
        loss, mistakes = self.head.loss(features, maps[4], regions, batch.boxes, batch.classes)
        loss = loss + self.proposals.loss(logits, offsets, columns, batch.boxes, batch.classes, random)
        if self.links is None:
            return loss, mistakes
        chain_loss, false_chains = self.links.loss(features, batch.links)
        return loss + chain_loss, torch.cat([false_chains[:1], mistakes])

    def _regions(self, logits: Tensor, offsets: Tensor, columns: int, batch: Batch, random: torch.Generator) -> Tensor:
        preset = self.preset
        indices = logits.topk(min(_ANCHORS_A_PROPOSAL * preset.proposals, logits.shape[1])).indices
        crops = torch.arange(len(logits), device=logits.device)[:, None].expand_as(indices)
        boxes = decode(offsets[crops, indices], self.proposals.anchors(indices, columns))
        kept = torch.zeros_like(indices, dtype=torch.bool)
        kept.view(-1)[
            batched_nms(boxes.flatten(0, 1), logits[crops, indices].flatten(), crops.flatten(), DUPLICATE_IOU)
        ] = True
        # Of the best that are distinct: the better half, and the rest by lot.
        ranks = kept.cumsum(1)
        lots = torch.rand(kept.shape, generator=random, device=kept.device) + (ranks <= preset.regions // 2)
        chosen = drawn(kept & (ranks <= preset.proposals), 1 - lots / 2, preset.regions)
        proposed = torch.cat([crops[..., None], boxes], 2)[chosen]
        # Shaken copies of the true boxes give the head something to learn from before the proposals are good.
        crops, slots = (batch.classes > 0).nonzero().repeat(3, 1).unbind(1)
        true = batch.boxes[crops, slots]
        shaken = decode(0.5 * torch.randn(true.shape, generator=random, device=true.device), true)
        return torch.cat([proposed, torch.cat([crops[:, None], shaken], 1)])
