"""Drawing the anchors and regions that enter a loss. B crops, N candidates and G true boxes a crop."""

import torch
from torch import Tensor

from flawline.models.detector.training.network.box_coding import decode

_JITTERED_COPIES = 3
_JITTER = 0.5
"""The standard deviation of a copy's encoded offsets: a tenth of the side in place, and a fifth in log size."""


def draw_by_lot(eligible: Tensor, lots: Tensor, count: int | Tensor) -> Tensor:
    """Return a (B, N) mask of up to `count` of each row's `eligible` places: those with the lowest `lots`, 0 to 1."""
    return eligible & ((lots + ~eligible).argsort(1).argsort(1) < count)


def sample_anchors(foreground: Tensor, background: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Return a (B, N) mask of `count` anchors a crop, up to half of them foreground, as Faster R-CNN draws them."""
    lots = torch.rand(foreground.shape, generator=random, device=foreground.device)
    positives = draw_by_lot(foreground, lots, count // 2)
    return positives | draw_by_lot(background & ~foreground, lots, count - positives.sum(1, keepdim=True))


def sample_proposals(distinct: Tensor, best: int, count: int, random: torch.Generator) -> Tensor:
    """Return a (B, N) mask of `count` of each crop's `best` `distinct` proposals, which are in falling order.

    Half are the very best, and the others are drawn by lot.
    """
    ranks = distinct.cumsum(1)
    priorities = torch.rand(distinct.shape, generator=random, device=distinct.device) + (ranks <= count // 2)
    return draw_by_lot(distinct & (ranks <= best), 1 - priorities / 2, count)


def jittered_truth(boxes: Tensor, classes: Tensor, random: torch.Generator) -> Tensor:
    """Return regions (crop, x0, y0, x1, y1) near those of the (B, G, 4) true boxes whose class is positive.

    They give the RoI head something to learn from before the proposals are good.
    """
    crops, slots = (classes > 0).nonzero().repeat(_JITTERED_COPIES, 1).unbind(1)
    copies = boxes[crops, slots]
    offsets = _JITTER * torch.randn(copies.shape, generator=random, device=copies.device)
    return torch.cat([crops[:, None], decode(offsets, copies)], 1)
