"""The appearance method's critic: small networks that tell good cells from made-up defects.

F networks, each blind to one fold of the physical parts; N cells; D features; M defects with S cells each.
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import Array
from flawline.models.appearance.features import BROAD, KINDS
from flawline.nn.export import to_onnx

FOLDS = 3
_WIDTHS = 48, 24
_RATE, _DROPOUT = 4e-3, 0.15
_GOOD, _EACH_KIND = 256, 24
_HARD, _SEARCHED, _SEARCH_EVERY = 400, 20_000, 40
_MARGIN = 2.0
"""A mark of twice the contrast should score this much higher, so that scores rank what a person would."""


class Examples(NamedTuple):
    good: Array
    """(N, D)."""
    good_folds: Array
    bad: Array
    """(M, S, D)."""
    bad_folds: Array
    kinds: Array
    contrasts: Array


class Critic(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, centre: Tensor, spread: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("spread", spread)
        shapes = list(zip((len(centre), *_WIDTHS), (*_WIDTHS, KINDS), strict=True))
        self.weights = nn.ParameterList(torch.randn(FOLDS, *shape) / (3 * shape[0]) ** 0.5 for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(FOLDS, 1, shape[1]) for shape in shapes)

    @override
    def forward(self, features: Tensor, kept: Tensor | None = None) -> Tensor:
        """Return (F, N, kinds) logits of (N, D) features, or of (F, N, D). Only the features `kept` count."""
        first, *later = zip(self.weights, self.biases, strict=True)
        # The features' scaling is folded into the weights, which are far fewer.
        weights = first[0] / self.spread[:, None] * (1 if kept is None else kept)
        values = features @ weights + (first[1] - self.centre[None] @ weights)
        for weight, bias in later:
            values = values.relu() @ weight + bias
        return values


def _drawn(pools: list[Tensor], count: int) -> Tensor:
    return torch.stack([pool[torch.randint(len(pool), (count,))] for pool in pools])


def _others(folds: Tensor, among: Tensor) -> list[Tensor]:
    """Return for each network the indices that it may learn from; all, if its fold has them all."""
    pools = [(among & (folds != fold)).nonzero()[:, 0] for fold in range(FOLDS)]
    return [pool if len(pool) else among.nonzero()[:, 0] for pool in pools]


def learn_critic(examples: Examples, centre: Array, spread: Array, steps: int) -> bytes:
    """Return the trained critic's graph. Half of the good cells in each step are those that it finds worst."""
    torch.manual_seed(0)
    good, good_folds, bad, bad_folds, kinds, contrasts = map(torch.from_numpy, examples)
    critic = Critic(torch.from_numpy(centre), torch.from_numpy(spread))
    optimiser = torch.optim.AdamW(critic.parameters(), _RATE, weight_decay=0.05, fused=True)
    hard = pools = _others(good_folds, good_folds >= 0)
    by_kind = [_others(bad_folds, kinds == kind) for kind in kinds.unique()]
    margins = _MARGIN * (contrasts / contrasts[kinds != BROAD].median()).log2().nan_to_num() * (kinds != BROAD)
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / steps))
        if step % _SEARCH_EVERY == 0:
            with torch.no_grad():
                tried = torch.cat([*(own[: KINDS * _HARD] for own in hard), torch.randint(len(good), (_SEARCHED,))])
                tried = tried.unique()
                seen = torch.stack([torch.isin(tried, pool) for pool in pools])
                logits = critic(good[tried].float()).masked_fill(~seen[..., None], -torch.inf)
                hard = list(tried[logits.topk(min(_HARD, 1 + len(tried) // 8), 1).indices.flatten(1)])
        cells = torch.cat([_drawn(hard, _GOOD), _drawn(pools, _GOOD)], 1)
        defects = torch.cat([_drawn(own, _EACH_KIND) for own in by_kind], 1)
        kept = functional.dropout(torch.ones(FOLDS, len(centre), 1), _DROPOUT)
        on_good, on_bad = (critic(own.float(), kept) for own in (good[cells], bad[defects].flatten(1, 2)))
        on_bad = on_bad.unflatten(1, (-1, bad.shape[1])).take_along_dim(kinds[defects][..., None, None], 3)[..., 0]
        # Some of a small mark's cells hardly show it, so its best half counts.
        half = bad.shape[1] // 2
        on_bad = torch.where(kinds[defects, None] == BROAD, on_bad[..., :half], on_bad.topk(half).values)
        loss = functional.softplus(on_good).mean() + 0.2 * functional.softplus(margins[defects, None] - on_bad).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    axes = {"features": {0: "cells"}}
    return to_onnx(critic, {"features": torch.zeros(2, len(centre))}, {"logits": {1: "cells"}}, axes)
