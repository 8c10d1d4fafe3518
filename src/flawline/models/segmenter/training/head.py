"""The head that tells defective patches from good ones, under mixed supervision (Bozic et al., 2021).

Every view teaches through its strongest patches, as in multiple-instance learning. One with outlines also teaches
patch by patch. The features are frozen, so the networks of all folds of a cross-validation train as one batch.

F networks, each blind to one fold; N patches; D features; B views in a batch; K classes.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import Array
from flawline.nn.export import to_onnx

UNNAMED = -1
"""The class of a defect that nobody has named."""
_TOP_PATCHES = 3
"""A bag is judged by the mean of this many."""
_HIDDEN = 32
_RATE, _WEIGHT_DECAY, _DROPOUT = 2e-3, 1.0, 0.5
INPUT_STEP = 1 / 24
"""Standard deviations for each step of the 8-bit features."""
_VIEWS = 16
"""A step takes this many bags of good patches, and as many of defective ones."""
_HARD, _BY_LOT = 12, 12
"""A bag holds this many of the patches that scored highest when last seen, and this many others."""
_RESCANS = (0.15, 0.5)
"""The shares of the training after which every patch is scored again, to find the hard ones."""
_DENSE_WEIGHT, _CLASS_WEIGHT = 0.7, 1.0
"""Of the losses patch by patch and on the class, beside 1 for that on the view's strongest patches."""
_LABEL_SMOOTHING = 0.02
"""Keeps the logits from growing without end on the few defects, and a wrong label from deciding much."""


@dataclass(frozen=True)
class Bag:
    """Some patches of one view: all good, or of which at least one is defective."""

    view: int
    patches: Array
    """Their indices in the view."""
    fold: int
    weight: float
    """How often it is drawn, beside the other good or defective bags."""
    is_defective: bool = False
    is_outlined: bool = False
    """Whether all of the patches are defective."""
    label: int = UNNAMED


class Head(nn.Module):
    """F perceptrons from (N, D) 8-bit features to (F, N, 1 + K) logits: of a defect, and then of each class."""

    def __init__(self, features: int, classes: int, folds: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(features, folds * _HIDDEN) / (3 * features) ** 0.5)
        self.first_bias = nn.Parameter(torch.zeros(folds * _HIDDEN))
        self.last = nn.Parameter(torch.randn(folds, _HIDDEN, 1 + classes) / (3 * _HIDDEN) ** 0.5)
        self.last_bias = nn.Parameter(torch.zeros(folds, 1, 1 + classes))

    @override
    def forward(self, features: Tensor) -> Tensor:
        hidden = torch.addmm(self.first_bias, features.float(), self.first, alpha=INPUT_STEP).relu()
        return hidden.reshape(-1, len(self.last), _HIDDEN).transpose(0, 1) @ self.last + self.last_bias

    @torch.no_grad()
    def blind_logits(self, features: Array, fold: int) -> Array:
        """Return the (N, 1 + K) logits of the one network that has not seen this fold."""
        units = slice(fold * _HIDDEN, (fold + 1) * _HIDDEN)
        hidden = torch.from_numpy(features).float() @ self.first[:, units] * INPUT_STEP + self.first_bias[units]
        return (hidden.relu() @ self.last[fold] + self.last_bias[fold]).numpy()

    def graph(self) -> bytes:
        """Return the ONNX graph from `features` to `logits`."""
        example = {"features": torch.zeros(2, len(self.first), dtype=torch.int8)}
        return to_onnx(self, example, {"logits": {1: "patches"}}, {"features": {0: "patches"}})


def train_head(
    features: Sequence[Array],
    hints: Sequence[Array],
    bags: Sequence[Bag],
    classes: int,
    folds: int,
    steps: int,
    deadline: float,
    seed: int,
    advance: Callable[[float], None],
) -> Head:
    """Return the head after `steps`, or fewer if the `time.monotonic()` of `deadline` comes first.

    Each view has its (N, D) int8 `features`, and (N,) `hints` that are highest where a defect is likeliest.
    `advance` hears the share that is done.
    """
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    head = Head(features[0].shape[1], classes, folds)
    optimiser = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    latest = [np.array(hint, np.float32) for hint in hints]
    sides = [[bag for bag in bags if bag.is_defective == side] for side in (False, True)]
    chances = [np.array([bag.weight for bag in side]) / sum(bag.weight for bag in side) for side in sides]
    rescans, start, step, done = list(_RESCANS), time.monotonic(), 0, 0.0
    while done < 1:
        if rescans and done >= rescans[0]:
            del rescans[0]
            with torch.no_grad():
                latest = [head(torch.from_numpy(view))[..., 0].mean(0).numpy() for view in features]
        drawn = zip(sides, chances, strict=True)
        batch = [side[index] for side, chance in drawn for index in random.choice(len(side), _VIEWS, p=chance)]
        patches = [_drawn_patches(random, bag, latest[bag.view]) for bag in batch]
        inputs = np.stack([features[bag.view][chosen] for bag, chosen in zip(batch, patches, strict=True)])
        kept = functional.dropout(torch.ones(len(batch), 1, inputs.shape[2]), _DROPOUT)
        logits = head((torch.from_numpy(inputs) * kept).flatten(0, 1)).unflatten(1, (len(batch), -1))
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 0.05 + 20 * done, 2 * (1 - done))
        optimiser.zero_grad()
        _loss(logits, batch).backward()
        optimiser.step()
        if len(rescans) < len(_RESCANS):
            for bag, chosen, scores in zip(batch, patches, logits[..., 0].detach().mean(0).numpy(), strict=True):
                latest[bag.view][chosen] = scores
        step += 1
        done = max(step / steps, (time.monotonic() - start) / max(deadline - start, 1e-3))
        advance(min(done, 1))
    return head


def _drawn_patches(random: np.random.Generator, bag: Bag, latest: Array) -> Array:
    hardest = bag.patches[np.argsort(-latest[bag.patches])[:_HARD]]
    return np.concatenate([np.resize(hardest, _HARD), random.choice(bag.patches, _BY_LOT)])


def _loss(logits: Tensor, batch: Sequence[Bag]) -> Tensor:
    """Return the loss of (F, B, N, 1 + K) logits, to which no network's own fold adds anything."""
    defective = torch.tensor([bag.is_defective for bag in batch])
    outlined = torch.tensor([bag.is_outlined for bag in batch])
    labels = torch.tensor([bag.label for bag in batch])
    seen = torch.tensor([bag.fold for bag in batch]) != torch.arange(len(logits))[:, None]
    hard, by_lot = logits.split([_HARD, _BY_LOT], 2)

    strongest = hard[..., 0].topk(_TOP_PATCHES)
    targets = torch.where(defective, 1 - _LABEL_SMOOTHING, _LABEL_SMOOTHING).expand(len(logits), -1)
    by_view = functional.binary_cross_entropy_with_logits(strongest.values.mean(2), targets, reduction="none")

    signs = torch.where(outlined, -1, 1)[:, None]
    by_patch = (outlined | ~defective) * functional.softplus(signs * by_lot[..., 0]).mean(2)

    telling = hard.take_along_dim(strongest.indices[..., None], 2)
    class_logits = torch.where(outlined[:, None, None], by_lot[:, :, :_TOP_PATCHES], telling)[..., 1:].movedim(3, 1)
    wanted = labels[:, None].expand(telling.shape[:3])
    by_class = functional.cross_entropy(class_logits, wanted, ignore_index=UNNAMED, reduction="none").mean(2)
    return ((by_view + _DENSE_WEIGHT * by_patch + _CLASS_WEIGHT * by_class) * seen).mean()
