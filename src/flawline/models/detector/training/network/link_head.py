"""Long defects as chains of short boxes (the micro-defects paper, section 2.3). B crops, C chained classes.

The links are square and lie on a grid, so they need neither anchors nor offsets: only a score each.
"""

from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.models.detector.candidates import LINK

_WORST_LINKS = 20


class LinkHead(nn.Module):
    def __init__(self, channels: int, stride: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 32, 3, padding=2, dilation=2, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(inplace=True),
            last := nn.Conv2d(32, classes * (stride // LINK) ** 2, 1),
            nn.PixelShuffle(stride // LINK),
        )
        nn.init.constant_(last.bias, -4.5)  # type: ignore[arg-type]

    @override
    def forward(self, features: Tensor) -> Tensor:
        """Return (B, C, h, w) logits."""
        return self.layers(features).float()

    def loss(self, features: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the worst link (crop, x0, y0, x1, y1) of each clean crop that shows a chain.

        `links` is (B, C, h, w): 1 on a defect, 0 off it, and negative where that is not known.

        The Dice term keeps a hairline, with its few links, from counting for less than a stain.
        """
        logits, known, wanted = self(features), links >= 0, links.clamp(min=0)
        plain = functional.binary_cross_entropy_with_logits(logits, wanted, known.float()) * links.shape[1]
        found, present = logits.sigmoid() * known, wanted.sum((2, 3))
        dice = 1 - 2 * (found * wanted).sum((2, 3)) / (found.sum((2, 3)) + present + 1e-3)
        # A part is rejected for its worst place, which the mean over a clean crop hardly feels.
        clean = (present == 0) & known.flatten(2).all(2)
        worst = functional.softplus(logits.flatten(2).topk(_WORST_LINKS).values).mean(2) * clean
        crops = (worst.amax(1) > 0.5).nonzero()[:, 0]
        rows, columns = torch.unravel_index(logits.amax(1).flatten(1).argmax(1)[crops], logits.shape[2:])
        mistakes = torch.stack([crops, *(LINK * own for own in (columns, rows, columns + 1, rows + 1))], 1)
        return 2 * plain + ((dice * (present > 0)).sum() + 0.5 * worst.sum()) / len(links), mistakes
