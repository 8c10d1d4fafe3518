"""Optimisers for a short training."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, override

import torch
from torch import Tensor, nn

from flawline.models.detector.training.network.faster_rcnn import FasterRCNN
from flawline.models.detector.training.presets import Preset

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
"""Muon's coefficients of x, x^3 and x^5 (Jordan et al., 2024)."""
_MOMENTUM = 0.9
"""The share of the last step's direction that the next keeps, in all three optimisers."""
_ADAMW_SQUARES_DECAY = 0.99
"""Below PyTorch's default, whose memory would outlast a short training."""
_ADAMW_STEP_RMS = 0.2
"""The usual root mean square of an AdamW step at a rate of 1. Muon's steps are scaled to it."""
_MIN_MUON_CHANNELS = 32
"""Narrower layers, such as the stem and depthwise convolutions, are left to AdamW."""


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return (N, rows, columns) matrices with all singular values near 1, by five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """Momentum whose steps are orthogonalised (Jordan et al., 2024), scaled to share AdamW's rate.

    PyTorch's own takes no convolutions, and works in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        """Each group's weights have one shape."""
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    @override
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad.flatten(1) for weight in weights])
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            steps = orthogonalise(gradients.lerp(momentum, _MOMENTUM))
            size = group["lr"] * _ADAMW_STEP_RMS * max(steps.shape[1:]) ** 0.5
            for weight, step in zip(weights, steps, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.reshape(weight.shape), alpha=size)


def make_optimisers(network: FasterRCNN, preset: Preset, shares: int) -> list[torch.optim.Optimizer]:
    """Return optimisers that can step side by side. Muon takes the matrices that feed a normalisation.

    Those are split among `shares` Muons, one for each thread. Each of the optimisers' groups holds its `full_rate`.
    """
    in_backbone = {id(weight) for weight in network.backbone.parameters()}

    def groups(weights: Iterable[Tensor], kind: Callable[[Tensor], object]) -> list[dict[str, Any]]:
        alike = defaultdict(list)
        for weight in weights:
            rate = preset.rate * (preset.backbone_rate if id(weight) in in_backbone else 1)
            decay = preset.weight_decay if weight.ndim > 1 else 0.0
            alike[rate, decay, kind(weight)].append(weight)
        return [
            {"params": members, "full_rate": rate, "weight_decay": decay} for (rate, decay, _), members in alike.items()
        ]

    if preset.optimiser == "sgd":
        return [torch.optim.SGD(groups(network.parameters(), type), momentum=_MOMENTUM)]
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is None]
    dense = [layer.weight for layer in layers if min(layer.weight.shape[:2]) >= _MIN_MUON_CHANNELS]
    rest = [weight for weight in network.parameters() if not any(weight is other for other in dense)]
    muons = [Muon(groups(dense[share::shares], Tensor.size)) for share in range(shares)]
    return [*muons, torch.optim.AdamW(groups(rest, type), betas=(_MOMENTUM, _ADAMW_SQUARES_DECAY), fused=True)]
