"""The improved Faster R-CNN (Xu et al.): backbone, fusion, proposals and head.

B crops, C channels, G true boxes a crop (padded with class 0), R regions, K classes.
"""

import torch
from torch import Tensor, nn

from flawline.datasets.layout import Layout
from flawline.learning.networks.backbone import Backbone
from flawline.learning.networks.coding import decode
from flawline.learning.networks.fusion import Fusion
from flawline.learning.networks.head import RoIHead
from flawline.learning.networks.proposals import ProposalNetwork, anchor_sides
from flawline.learning.presets import Preset

_LEAST_OBJECTNESS = 0.12
_TRAINING_ANCHORS = 64
_TRAINING_PROPOSALS = 10


class FasterRCNN(nn.Module):
    def __init__(self, backbone: Backbone, preset: Preset, layout: Layout, classes: int) -> None:
        super().__init__()
        self.backbone, self.strides = backbone, preset.strides
        widths = dict(zip((4, 8, 16), backbone.widths, strict=True))
        self.fusion = Fusion([widths[stride] for stride in self.strides], preset.channels)
        # One network serves every scale. This tells it which it is looking at: a stain shrunk is no pinhole.
        self.level_bias = nn.Parameter(torch.zeros(len(layout.scales), preset.channels, 1, 1))
        sides = anchor_sides(layout.sizes, layout.ratios)
        self.proposals = ProposalNetwork(preset.channels, self.strides[0], sides, preset.foreground_iou)
        self.head = RoIHead(preset.channels, self.strides[0], preset.roi_side, preset.hidden, classes)

    def features(self, images: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fused features of (B, C, H, W) images, and the backbone's own at stride 8."""
        maps = self.backbone(images)
        fused = self.fusion([maps[stride] for stride in self.strides])
        return (fused + self.level_bias[levels]).relu(), maps[8]

    def forward(self, image: Tensor, level: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return one image's (R, 4) boxes, their (R, K) scores, and its signature.

        Proposals are chosen by objectness and never by rank, so no number of specks can crowd out a crack.
        """
        features, early = self.features(image, level)
        (logits,), (offsets,) = (output[:1].unbind() for output in self.proposals(features))
        least = logits.max().clamp(max=torch.logit(torch.tensor(_LEAST_OBJECTNESS)).item())
        indices = (logits >= least).nonzero()[:, 0]
        boxes, objectness = self.proposals.propose(logits, offsets, indices, features.shape[3])
        classes, corrections = self.head(features, torch.cat([torch.zeros_like(boxes[:, :1]), boxes], 1))
        scores = classes.softmax(1)[:, 1:] * objectness[:, None].sqrt()
        return decode(corrections, boxes), scores, early.mean((2, 3))[0]

    def loss(self, images: Tensor, levels: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Return a batch's loss, and the regions (crop, x0, y0, x1, y1) wrongly taken for defects."""
        features = self.features(images, levels)[0]
        logits, offsets = self.proposals(features)
        columns = features.shape[3]
        with torch.no_grad():
            regions = []
            for crop, indices in enumerate(logits.topk(min(_TRAINING_ANCHORS, logits.shape[1])).indices):
                proposed = self.proposals.propose(logits[crop], offsets[crop], indices, columns)[0][
                    :_TRAINING_PROPOSALS
                ]
                regions.append(nn.functional.pad(proposed, (1, 0), value=crop))
            # Shaken copies of the true boxes give the head something to learn from before the proposals are good.
            crops, slots = (classes > 0).nonzero().repeat(3, 1).unbind(1)
            true = boxes[crops, slots]
            regions.append(torch.cat([crops[:, None], decode(0.5 * torch.randn_like(true), true)], 1))
        head_loss, mistakes = self.head.loss(features, torch.cat(regions), boxes, classes)
        return self.proposals.loss(logits, offsets, columns, boxes, classes) + head_loss, mistakes
