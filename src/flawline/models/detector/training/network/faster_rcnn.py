"""The improved Faster R-CNN (the micro-defects paper): backbone, fusion, proposals and head.

B crops, C channels, G true boxes a crop (padded with class 0), R regions, K classes.
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn

from flawline.datasets.layout import Layout
from flawline.models.detector.training.network.box_coding import decode
from flawline.models.detector.training.network.fusion import Fusion
from flawline.models.detector.training.network.link_head import LinkHead, link_loss
from flawline.models.detector.training.network.roi_head import DETAIL_STRIDE, RoIHead
from flawline.models.detector.training.network.rpn import ProposalNetwork, anchor_sides
from flawline.models.detector.training.network.sampling import jittered_truth, sample_proposals
from flawline.models.detector.training.presets import Preset
from flawline.nn.backbone import Backbone

_MIN_FOCAL_OBJECTNESS = 0.12
_MIN_SAMPLED_OBJECTNESS = 0.5
"""From here an anchor is proposed at inspection. Sampling half and half gives every place a far higher objectness."""
_ANCHORS_PER_PROPOSAL = 6
"""How many of the best anchors training decodes for each proposal that it wants, since most are suppressed."""
_SIGNATURE_STRIDE = 8
"""The backbone's level whose mean describes a frame."""


class Batch(NamedTuple):
    """Training crops and their truth."""

    images: Tensor
    """(B, C, H, W), normalised."""
    levels: Tensor
    """(B,): the index of each crop's scale."""
    boxes: Tensor
    """(B, G, 4)."""
    classes: Tensor
    """(B, G): from 1 for a target, 0 for padding, and negative for a box to ignore."""
    links: Tensor
    """As `link_loss` takes them."""


class FasterRCNN(nn.Module):
    """The network of a `preset`, with the `layout`'s scales, anchors and chains, for a number of defect `classes`."""

    def __init__(self, backbone: Backbone, preset: Preset, layout: Layout, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.preset = preset
        self.fusion = Fusion([backbone.widths[stride] for stride in preset.strides], preset.channels)
        # One network serves every scale. This tells it which it is looking at: a stain shrunk is no pinhole.
        self.level_bias = nn.Parameter(torch.zeros(len(layout.scales), preset.channels, 1, 1))
        stride = preset.strides[0]
        sides = anchor_sides(layout.sizes, layout.ratios)
        self.proposals = ProposalNetwork(preset.channels, stride, sides, preset.foreground_iou, preset.sampled_anchors)
        self.head = RoIHead(preset, backbone.widths[DETAIL_STRIDE], classes)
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
        The best anchor is always proposed, so that every image has a score.
        """
        features, maps = self.features(image, level)
        logits, offsets = self.proposals(features)
        min_objectness = _MIN_FOCAL_OBJECTNESS if self.preset.sampled_anchors is None else _MIN_SAMPLED_OBJECTNESS
        min_logit = logits.max().clamp(max=torch.logit(torch.tensor(min_objectness)).item())
        indices = (logits[0] >= min_logit).nonzero()[:, 0]
        proposals = self.proposals.propose(logits, offsets, torch.zeros_like(indices), indices, features.shape[3])
        regions = proposals.regions[proposals.distinct]

        class_logits, corrections = self.head(features, maps[DETAIL_STRIDE], regions)
        scores = class_logits.softmax(1)[:, 1:] * proposals.objectness[proposals.distinct][:, None].sqrt()
        links = self.links(features)[0].sigmoid() if self.links else torch.zeros(0, 0, 0)
        signature = maps[_SIGNATURE_STRIDE].mean((2, 3))[0]
        return decode(corrections, regions[:, 1:]), scores, links, signature

    def loss(self, batch: Batch, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return a batch's loss, and the regions (crop, x0, y0, x1, y1) that it got wrong."""
        features, maps = self.features(batch.images, batch.levels)
        logits, offsets = self.proposals(features)
        columns = features.shape[3]

        best = logits.detach().topk(min(_ANCHORS_PER_PROPOSAL * self.preset.proposals, logits.shape[1])).indices
        crops = torch.arange(len(best), device=best.device).repeat_interleave(best.shape[1])
        proposals = self.proposals.propose(logits.detach(), offsets.detach(), crops, best.flatten(), columns)
        distinct = torch.zeros_like(crops, dtype=torch.bool).index_fill_(0, proposals.distinct, True)
        sampled = sample_proposals(distinct.view_as(best), self.preset.proposals, self.preset.regions, random)
        regions = torch.cat([proposals.regions[sampled.flatten()], jittered_truth(batch.boxes, batch.classes, random)])

        head_loss, mistakes = self.head.loss(features, maps[DETAIL_STRIDE], regions, batch.boxes, batch.classes)
        loss = head_loss + self.proposals.loss(logits, offsets, columns, batch.boxes, batch.classes, random)
        if self.links is None:
            return loss, mistakes
        chain_loss, false_chains = link_loss(self.links(features), batch.links)
        return loss + chain_loss, torch.cat([false_chains[:1], mistakes])
