"""A network in training: NumPy crops in, an ONNX graph out."""

import copy
import io
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flawline.core.types import Array, PathLike
from flawline.datasets.layout import Layout
from flawline.models.detector.training.crops import Crop, Place, place_in
from flawline.models.detector.training.network.faster_rcnn import Batch, FasterRCNN
from flawline.models.detector.training.optimisers import make_optimisers
from flawline.models.detector.training.presets import Preset
from flawline.nn.backbone import Backbone
from flawline.nn.distributed import Ranks
from flawline.nn.export import to_onnx

type Draw = Callable[[np.random.Generator, int], Sequence[Crop]]
"""Returns that many crops."""
_BATCH_PIXELS = 16 * 160**2
"""The pixels of a default batch, so that a step takes about as long at any size of crop."""
_MIN_SHARE = 6
"""The fewest crops for one thread, since batch normalisation needs several."""
_MISTAKES_PER_SHARE = 2
"""The most regions that a thread hands back in a step, so that one batch cannot fill the memory of mistakes."""
_MAX_GRADIENT_NORM = 5.0
"""Longer gradients are clipped, so that one odd batch cannot undo the training."""


class Trainer:
    """Splits each batch into shares that threads work through side by side.

    PyTorch's own threads gain little on layers this small: two shares on two cores take about a third less time.
    `classes` and `colours` are counts, and `twin` and `weights` are as `Backbone` takes them. Call `close` at the end.
    """

    def __init__(
        self,
        preset: Preset,
        layout: Layout,
        classes: int,
        colours: int,
        twin: bool,
        weights: PathLike | None,
        seed: int,
    ) -> None:
        torch.manual_seed(seed)
        self.ranks = Ranks()
        self._seed = seed
        self._device = self.ranks.device
        self._batch = preset.batch or 2 * max(1, _BATCH_PIXELS // (2 * layout.crop**2))
        self._shape = (1, colours + twin, layout.crop, layout.crop)
        self.network = FasterRCNN(Backbone(preset.backbone, colours, twin, weights), preset, layout, classes)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._weights = list(self.network.parameters())
        self._cores = torch.get_num_threads()
        shares = 1 if self._device.type == "cuda" else max(1, min(self._cores, self._batch // _MIN_SHARE))
        # Each thread's network has the same weights, but batch statistics of its own.
        common: dict[int, Any] = {id(weight): weight for weight in self.network.parameters()}
        self._networks = [self.network, *(copy.deepcopy(self.network, dict(common)) for _ in range(shares - 1))]
        self._optimisers = make_optimisers(self.network, preset, shares)
        self._pool = ThreadPoolExecutor(shares, initializer=torch.set_num_threads, initargs=(self._cores // shares,))
        # This thread's helpers would spin on the cores that the shares need.
        torch.set_num_threads(self._cores // shares)

    def close(self) -> None:
        """End the threads, and give PyTorch its own back."""
        self._pool.shutdown()
        torch.set_num_threads(self._cores)

    def step(self, draw: Draw, number: int, rate: float) -> tuple[float, list[Place]]:
        """Learn from batch `number` at a share of the full rate. Return its loss, and where it was wrong."""

        def work(share: int) -> tuple[float, list[Place], Sequence[Tensor]]:
            random = np.random.default_rng([self._seed, number, self.ranks.rank, share])
            crops = draw(random, self._batch // len(self._networks))
            loss, mistakes = self._loss(self._networks[share], crops, int(random.integers(2**31)))
            regions = mistakes[:_MISTAKES_PER_SHARE].tolist()
            places = [place_in(crops[int(crop)], np.array(box)) for crop, *box in regions]
            return loss.item(), places, torch.autograd.grad(loss, self._weights, materialize_grads=True)

        losses, mistakes, gradients = zip(*self._pool.map(work, range(len(self._networks))), strict=True)
        mean_gradients = [sum(parts[1:], parts[0]) / len(parts) for parts in zip(*gradients, strict=True)]
        self._update(self.ranks.mean(mean_gradients), rate)
        return float(np.mean(losses)), [place for places in mistakes for place in places]

    def _update(self, gradients: Sequence[Tensor], rate: float) -> None:
        for weight, gradient in zip(self._weights, gradients, strict=True):
            # The fused optimiser walks both in the order of memory.
            weight.grad = gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
        if not torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM, foreach=True).isfinite():
            return
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["full_rate"] * rate
        list(self._pool.map(lambda optimiser: optimiser.step(), self._optimisers))

    def _collate(self, crops: Sequence[Crop]) -> Batch:
        slots = max(1, *(len(crop.boxes) for crop in crops))
        boxes = np.zeros((len(crops), slots, 4), np.float32)
        classes = np.zeros((len(crops), slots), np.int64)
        for index, crop in enumerate(crops):
            boxes[index, : len(crop.boxes)] = crop.boxes
            classes[index, : len(crop.boxes)] = crop.classes
        images = np.stack([crop.planes for crop in crops]).transpose(0, 3, 1, 2)
        levels = np.array([crop.view.level for crop in crops])
        links = np.stack([crop.links for crop in crops])
        return Batch(*(torch.from_numpy(array).to(self._device) for array in (images, levels, boxes, classes, links)))

    def _loss(self, network: FasterRCNN, crops: Sequence[Crop], seed: int) -> tuple[Tensor, Tensor]:
        mixed = self._device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=mixed):
            return network.loss(self._collate(crops), torch.Generator(self._device).manual_seed(seed))

    @torch.no_grad()
    def held_out_loss(self, crops: Sequence[Crop]) -> float:
        """Return the mean loss on crops, without learning from them."""
        self.network.eval()
        size = self._batch
        losses = [self._loss(self.network, crops[at : at + size], 0)[0].item() for at in range(0, len(crops), size)]
        self.network.train()
        return float(np.mean(losses))

    def learned(self) -> dict[str, Array]:
        """Return a copy of the weights, by name."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.network.state_dict().items()}

    def take_over(self, learned: Mapping[str, Array], same_classes: bool) -> None:
        """Start from another training's weights, wherever they fit. The anchors stay this data's own."""
        fitting = {
            name: torch.from_numpy(learned[name])
            for name, current in self.network.state_dict().items()
            if name in learned and learned[name].shape == current.shape and (same_classes or ".classes." not in name)
        }
        for network in self._networks:
            network.load_state_dict(fitting, strict=False)

    def checkpoint(self) -> bytes:
        """Return the state of the network and its optimisers."""
        states = [self.network.state_dict(), *(optimiser.state_dict() for optimiser in self._optimisers)]
        torch.save(states, saved := io.BytesIO())
        return saved.getvalue()

    def resume(self, checkpoint: bytes) -> None:
        """Take up the state that `checkpoint` returned."""
        network, *optimisers = torch.load(io.BytesIO(checkpoint), self._device, weights_only=True)
        self.network.load_state_dict(network)
        for optimiser, state in zip(self._optimisers, optimisers, strict=True):
            optimiser.load_state_dict(state)

    def export(self) -> bytes:
        """Return the network as an ONNX graph for images of any size."""
        inputs = {"image": torch.zeros(self._shape), "level": torch.zeros(1, dtype=torch.int64)}
        regions = {0: "regions"}
        return to_onnx(
            self.network,
            inputs,
            {"boxes": regions, "scores": regions, "links": {1: "rows", 2: "columns"}, "signature": {}},
        )
