"""Optimisers for a short training."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, override

import torch
from torch import Tensor, nn

from flawline.models.detector.training.network.faster_rcnn import FasterRCNN
from flawline.models.detector.training.presets import Preset


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return (N, rows, columns) matrices with all singular values near 1, by five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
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
            steps = orthogonalise(gradients.lerp(momentum.lerp_(gradients, 0.1), 0.9))
            size = group["lr"] * 0.2 * max(steps.shape[1:]) ** 0.5
            for weight, step in zip(weights, steps, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step.reshape(weight.shape), alpha=size)


def make_optimisers(network: FasterRCNN, preset: Preset, shares: int) -> list[torch.optim.Optimizer]:
    """Return optimisers that can step side by side. Muon takes the matrices that feed a normalisation.

    Each of their groups holds its `full_rate`.
    """
    gentle = {id(weight) for weight in network.backbone.parameters()}

    def groups(weights: Iterable[Tensor], kind: Callable[[Tensor], object]) -> list[dict[str, Any]]:
        alike = defaultdict(list)
        for weight in weights:
            rate = preset.rate * (preset.backbone_rate if id(weight) in gentle else 1)
            alike[rate, preset.weight_decay * (weight.ndim > 1), kind(weight)].append(weight)
        return [{"params": own, "full_rate": rate, "weight_decay": decay} for (rate, decay, _), own in alike.items()]

    if preset.optimiser == "sgd":
        return [torch.optim.SGD(groups(network.parameters(), type), momentum=0.9)]
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is None]
    dense = [layer.weight for layer in layers if min(layer.weight.shape[:2]) >= 32]
    rest = [weight for weight in network.parameters() if not any(weight is other for other in dense)]
    muons = [Muon(groups(dense[share::shares], Tensor.size)) for share in range(shares)]
    return [*muons, torch.optim.AdamW(groups(rest, type), betas=(0.9, 0.99), fused=True)]
