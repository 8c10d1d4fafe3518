"""A small network that turns the head's coarse map, and the pixels under it, into an outline."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from flawline.core.types import Array
from flawline.models.foundation import PATCH
from flawline.models.segmenter.outlines import outliner_inputs
from flawline.models.segmenter.training.views import View
from flawline.nn.export import to_onnx

_WIDTH = 12
_DILATIONS = 1, 2, 4, 1
_CROP_PATCHES = 4
_HALO, _BESIDE_SHARE = 3, 0.4
"""This share of the crops is moved by up to so many patches, onto edges that the head's map spills over."""
_BATCH = 12
_RATE = 1e-2
_BATCH_NORM_MOMENTUM = 0.05


def train_outliner(
    views: Sequence[View],
    maps: Sequence[Array],
    steps: int,
    deadline: float,
    seed: int,
    advance: Callable[[float], None],
) -> bytes:
    """Return the graph from `outliner_inputs` to each pixel's logit, after `steps` or at the `deadline`.

    Each view has outlines, and a map from a head that has not seen it, which errs as maps of new parts will.
    """
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    side = min(_CROP_PATCHES, *(length for logits in maps for length in logits.shape[:2]))
    planes = _crop(random, views[0], maps[0], side)[:-1]
    network = _network(len(planes))
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, fused=True)
    start, step, done = time.monotonic(), 0, 0.0
    while done < 1:
        drawn = random.integers(len(views), size=_BATCH)
        crops = torch.from_numpy(np.stack([_crop(random, views[index], maps[index], side) for index in drawn]))
        logits, truth = network(crops[:, :-1].contiguous(memory_format=torch.channels_last)), crops[:, -1:]
        scores = logits.sigmoid()
        # Dice's loss makes a small defect count as much as a large one.
        dice = (2 * (scores * truth).sum((1, 2, 3)) + 1) / ((scores + truth).sum((1, 2, 3)) + 1)
        optimiser.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - done))
        optimiser.zero_grad()
        (functional.binary_cross_entropy_with_logits(logits, truth) - dice.mean()).backward()
        optimiser.step()
        step += 1
        done = max(step / steps, (time.monotonic() - start) / max(deadline - start, 1e-3))
        advance(min(done, 1))
    axes = {2: "height", 3: "width"}
    return to_onnx(network, {"planes": torch.from_numpy(planes[None])}, {"logits": axes}, {"planes": axes})


def _network(planes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for dilation in _DILATIONS:
        convolution = nn.Conv2d(
            _WIDTH if layers else planes, _WIDTH, 3, padding=dilation, dilation=dilation, bias=False
        )
        layers += [convolution, nn.BatchNorm2d(_WIDTH, momentum=_BATCH_NORM_MOMENTUM), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(_WIDTH, 1, 1))


def _crop(random: np.random.Generator, view: View, logits: Array, side: int) -> Array:
    """Return the inputs of `side` by `side` patches at one of the view's defects, with the truth as the last plane."""
    outline = view.outlines[int(random.integers(len(view.outlines)))]
    beside = random.integers(-_HALO, _HALO + 1, size=2) * (random.random() < _BESIDE_SHARE)
    corner = random.choice(np.argwhere(outline.patches)) + beside - random.integers(side, size=2)
    y, x = corner.clip(0, np.subtract(logits.shape[:2], side))
    inputs = outliner_inputs(view.resized, view.frame.exposure, logits, (x, y, x + side, y + side))
    truth = view.pixels[y * PATCH : (y + side) * PATCH, x * PATCH : (x + side) * PATCH]
    crop = np.rot90(np.concatenate([inputs, truth[None]]), random.integers(4), (1, 2))
    return np.ascontiguousarray(crop[:, :, :: random.choice([-1, 1])])
