"""Small networks that tell good features from those of synthetic defects, as in SimpleNet (Liu et al., 2023).

F networks, each blind to one fold of the physical parts; N cells; D features; M defects with S cells each.
"""

import copy
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import Array
from flawline.nn.export import to_onnx

FOLDS = 3
_WIDTHS = 48, 24
_RATE, _WEIGHT_DECAY, _DROPOUT = 4e-3, 0.05, 0.15
_GOOD_CELLS = 256
"""A step takes this many good cells by lot, and as many of the hard ones."""
_DEFECTS = 72
"""A step takes this many defects, in equal shares of each kind."""
_HARD, _SEARCHED, _SEARCH_EVERY = 400, 20_000, 40
"""Hard negative mining: the worst cells of each kind, among how many, and after how many steps."""
_DEFECT_WEIGHT = 0.2
"""Of a good cell's. Some synthetic defects are too faint to be seen, and no good cell is bad."""


class Examples(NamedTuple):
    """What a discriminator learns from."""

    good: Array
    """(N, D)."""
    good_folds: Array
    bad: Array
    """(M, S, D)."""
    bad_folds: Array
    kinds: Array
    """(M,): which output is to find each defect."""
    margins: Array
    """(M,): the logit that each should reach."""
    is_small: Array
    """(M,): some of a small defect's cells hardly show it, so only its best half counts."""


class Graphs(NamedTuple):
    """Graphs from (N, D) `features` to (networks, N, kinds) logits."""

    all_folds: bytes
    blind_to: list[bytes]
    """For each fold, the one network that has not seen it."""


class Discriminator(nn.Module):
    """`FOLDS` perceptrons that run as one batch, on features of the given `centre` and `spread`."""

    centre: Tensor
    spread: Tensor

    def __init__(self, centre: Tensor, spread: Tensor, kinds: int) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("spread", spread)
        shapes = list(zip((len(centre), *_WIDTHS), (*_WIDTHS, kinds), strict=True))
        self.weights = nn.ParameterList(torch.randn(FOLDS, *shape) / (3 * shape[0]) ** 0.5 for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(FOLDS, 1, shape[1]) for shape in shapes)

    @override
    def forward(self, features: Tensor, kept: Tensor | None = None) -> Tensor:
        """Return (F, N, kinds) logits of (N, D) features, or of (F, N, D). Only the features `kept` count."""
        (first_weights, first_biases), *later = zip(self.weights, self.biases, strict=True)
        # The features' scaling is folded into the weights, which are far fewer.
        weights = first_weights / self.spread[:, None] * (1 if kept is None else kept)
        values = features @ weights + (first_biases - self.centre[None] @ weights)
        for weight, bias in later:
            values = values.relu() @ weight + bias
        return values

    def graph(self, networks: slice) -> bytes:
        """Return the graph of some of the networks."""
        some = copy.deepcopy(self)
        some.weights = nn.ParameterList(weight[networks] for weight in self.weights)
        some.biases = nn.ParameterList(bias[networks] for bias in self.biases)
        example = {"features": torch.zeros(2, len(self.centre))}
        return to_onnx(some, example, {"logits": {1: "cells"}}, {"features": {0: "cells"}})


def feature_units(good: Array) -> tuple[Array, Array]:
    """Return the centre and spread of (N, D) features. One that hardly varies is not blown up."""
    some = good[:: max(1, len(good) // _SEARCHED)].astype(np.float32)
    return some.mean(0), some.std(0) + np.float32(0.1 * some.std(0).mean() + 1e-6)


def train_discriminator(examples: Examples, outputs: int, steps: int) -> Graphs:
    """Return the graphs of a discriminator with this many `outputs`, after `steps` of training."""
    torch.manual_seed(0)
    good, good_folds, bad, bad_folds, kinds, margins, is_small = map(torch.from_numpy, examples)
    centre, spread = map(torch.from_numpy, feature_units(examples.good))
    network = Discriminator(centre, spread, outputs)
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    hard = good_pools = _pools(good_folds, good_folds >= 0)
    defect_pools = [_pools(bad_folds, kinds == kind) for kind in kinds.unique()]
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / steps))
        if step % _SEARCH_EVERY == 0:
            hard = _hard_negatives(network, good, good_pools, hard)
        cells = torch.cat([_drawn(hard, _GOOD_CELLS), _drawn(good_pools, _GOOD_CELLS)], 1)
        defects = torch.cat([_drawn(pools, _DEFECTS // len(defect_pools)) for pools in defect_pools], 1)
        kept = functional.dropout(torch.ones(FOLDS, len(centre), 1), _DROPOUT)
        on_good = network(good[cells].float(), kept)
        on_bad = network(bad[defects].flatten(1, 2).float(), kept).unflatten(1, (-1, bad.shape[1]))
        on_bad = on_bad.take_along_dim(kinds[defects][..., None, None], 3)[..., 0]
        half = bad.shape[1] // 2
        on_bad = torch.where(is_small[defects, None], on_bad.topk(half).values, on_bad[..., :half])
        misses = functional.softplus(margins[defects, None] - on_bad).mean()
        optimiser.zero_grad()
        (functional.softplus(on_good).mean() + _DEFECT_WEIGHT * misses).backward()
        optimiser.step()
    return Graphs(network.graph(slice(None)), [network.graph(slice(fold, fold + 1)) for fold in range(FOLDS)])


def _drawn(pools: list[Tensor], count: int) -> Tensor:
    return torch.stack([pool[torch.randint(len(pool), (count,))] for pool in pools])


def _pools(folds: Tensor, among: Tensor) -> list[Tensor]:
    """Return for each network the indices that it may learn from; all, if its fold has them all."""
    pools = [(among & (folds != fold)).nonzero()[:, 0] for fold in range(FOLDS)]
    return [pool if len(pool) else among.nonzero()[:, 0] for pool in pools]


@torch.no_grad()
def _hard_negatives(network: Discriminator, good: Tensor, pools: list[Tensor], hard: list[Tensor]) -> list[Tensor]:
    """Return for each network the good cells that it finds worst, of the `hard` ones so far and of new ones by lot."""
    outputs = network.biases[-1].shape[-1]
    tried = torch.cat([*(cells[: outputs * _HARD] for cells in hard), torch.randint(len(good), (_SEARCHED,))]).unique()
    allowed = torch.stack([torch.isin(tried, pool) for pool in pools])
    logits = network(good[tried].float()).masked_fill(~allowed[..., None], -torch.inf)
    return list(tried[logits.topk(min(_HARD, 1 + len(tried) // 8), 1).indices.flatten(1)])
