"""Long defects as chains of short boxes (the micro-defects paper, section 2.3). B crops, C chained classes.

The links are square and lie on a grid, so they need neither anchors nor offsets: only a score each.
"""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.models.detector.candidates import LINK
from flawline.models.detector.training.network.rpn import PRIOR_LOGIT

_HIDDEN_CHANNELS = 32
_HARD_NEGATIVES = 20
"""The strongest links of a clean crop that are penalised apart: as many as make a short chain."""
_CROSS_ENTROPY_WEIGHT = 2
_HARD_NEGATIVE_WEIGHT = 0.5
"""The weights of these two terms in the loss, beside 1 for the Dice term."""
_DICE_SMOOTHING = 1e-3
"""Links. Keeps a crop that neither has nor shows any from dividing by zero."""
_FALSE_CHAIN_LOSS = 0.5
"""A clean crop whose hard negatives cost more than this, a score of about 0.4, is worth showing again."""


class LinkHead(nn.Module):
    """Scores each link for each of `classes`, from features of `channels` at `stride`."""

    def __init__(self, channels: int, stride: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, _HIDDEN_CHANNELS, 3, padding=2, dilation=2, bias=False),
            nn.BatchNorm2d(_HIDDEN_CHANNELS),
            nn.ReLU(inplace=True),
            scoring := nn.Conv2d(_HIDDEN_CHANNELS, classes * (stride // LINK) ** 2, 1),
            nn.PixelShuffle(stride // LINK),
        )
        nn.init.constant_(scoring.bias, PRIOR_LOGIT)  # type: ignore[arg-type]

    @override
    def forward(self, features: Tensor) -> Tensor:
        """Return (B, C, h, w) logits."""
        return self.layers(features).float()


def link_loss(logits: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss, and the worst link (crop, x0, y0, x1, y1) of each clean crop that shows a chain.

    Both are (B, C, h, w). `links` is 1 on a defect, 0 off it, and negative where that is not known.
    """
    known = links >= 0
    targets = links.clamp(min=0)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, targets, known.float()) * links.shape[1]

    # The Dice term keeps a hairline, with its few links, from counting for less than a stain.
    scores = logits.sigmoid() * known
    true_links = targets.sum((2, 3))
    dice = 1 - 2 * (scores * targets).sum((2, 3)) / (scores.sum((2, 3)) + true_links + _DICE_SMOOTHING)

    # A part is rejected for its worst place, which the mean over a clean crop hardly feels.
    clean = (true_links == 0) & known.flatten(2).all(2)
    hard_negatives = functional.softplus(logits.flatten(2).topk(_HARD_NEGATIVES).values).mean(2) * clean

    crops = (hard_negatives.amax(1) > _FALSE_CHAIN_LOSS).nonzero()[:, 0]
    rows, columns = torch.unravel_index(logits.amax(1).flatten(1).argmax(1)[crops], logits.shape[2:])
    mistakes = torch.stack([crops, *(LINK * edge for edge in (columns, rows, columns + 1, rows + 1))], 1)
    by_crop = (dice * (true_links > 0)).sum() + _HARD_NEGATIVE_WEIGHT * hard_negatives.sum()
    return _CROSS_ENTROPY_WEIGHT * cross_entropy + by_crop / len(links), mistakes
