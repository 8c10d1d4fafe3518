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
_BATCH_PIXELS = 16 * 160**2
_LEAST_SHARE = 6
_MISTAKES_A_SHARE = 2


class Trainer:
    """Splits each batch into shares that threads work through side by side.

    PyTorch's own threads gain little on layers this small: two shares on two cores take about a third less time.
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
        self._seed, self._device = seed, self.ranks.device
        self._batch = preset.batch or 2 * max(1, _BATCH_PIXELS // (2 * layout.crop**2))
        self._shape = (1, colours + twin, layout.crop, layout.crop)
        self.network = FasterRCNN(Backbone(preset.backbone, colours, twin, weights), preset, layout, classes)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._weights = list(self.network.parameters())
        self._cores = torch.get_num_threads()
        shares = 1 if self._device.type == "cuda" else max(1, min(self._cores, self._batch // _LEAST_SHARE))
        # Each thread's network has the same weights, but batch statistics of its own.
        common: dict[int, Any] = {id(weight): weight for weight in self.network.parameters()}
        self._networks = [self.network, *(copy.deepcopy(self.network, dict(common)) for _ in range(shares - 1))]
        self._optimisers = make_optimisers(self.network, preset, shares)
        self._pool = ThreadPoolExecutor(shares, initializer=torch.set_num_threads, initargs=(self._cores // shares,))
        # This thread's helpers would spin on the cores that the shares need.
        torch.set_num_threads(self._cores // shares)

    def close(self) -> None:
        self._pool.shutdown()
        torch.set_num_threads(self._cores)

    def step(self, draw: Draw, number: int, rate: float) -> tuple[float, list[Place]]:
        """Learn from batch `number` at a share of the full rate. Return its loss, and where it was wrong."""

        def work(share: int) -> tuple[float, list[Place], Sequence[Tensor]]:
            random = np.random.default_rng([self._seed, number, self.ranks.rank, share])
            crops = draw(random, self._batch // len(self._networks))
            loss, mistakes = self._loss(self._networks[share], crops, int(random.integers(2**31)))
            places = [place_in(crops[int(crop)], np.array(box)) for crop, *box in mistakes[:_MISTAKES_A_SHARE].tolist()]
            return loss.item(), places, torch.autograd.grad(loss, self._weights, materialize_grads=True)

        losses, places, shares = zip(*self._pool.map(work, range(len(self._networks))), strict=True)
        gradients = self.ranks.mean([sum(parts[1:], parts[0]) / len(parts) for parts in zip(*shares, strict=True)])
        for weight, gradient in zip(self._weights, gradients, strict=True):
            # The fused optimiser walks both in the order of memory.
            weight.grad = gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
        if torch.nn.utils.clip_grad_norm_(self._weights, 5.0, foreach=True).isfinite():
            for group in (group for optimiser in self._optimisers for group in optimiser.param_groups):
                group["lr"] = group["full_rate"] * rate
            list(self._pool.map(lambda optimiser: optimiser.step(), self._optimisers))
        return float(np.mean(losses)), [place for own in places for place in own]

    def _loss(self, network: FasterRCNN, crops: Sequence[Crop], seed: int) -> tuple[Tensor, Tensor]:
        most = max(1, *(len(crop.boxes) for crop in crops))
        boxes, classes = np.zeros((len(crops), most, 4), np.float32), np.zeros((len(crops), most), np.int64)
        for index, crop in enumerate(crops):
            boxes[index, : len(crop.boxes)], classes[index, : len(crop.boxes)] = crop.boxes, crop.classes
        images = np.stack([crop.planes for crop in crops]).transpose(0, 3, 1, 2)
        levels, links = np.array([crop.view.level for crop in crops]), np.stack([crop.links for crop in crops])
        batch = Batch(*(torch.from_numpy(array).to(self._device) for array in (images, levels, boxes, classes, links)))
        mixed = self._device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=mixed):
            return network.loss(batch, torch.Generator(self._device).manual_seed(seed))

    @torch.no_grad()
    def held_out_loss(self, crops: Sequence[Crop]) -> float:
        self.network.eval()
        size = self._batch
        losses = [self._loss(self.network, crops[at : at + size], 0)[0].item() for at in range(0, len(crops), size)]
        self.network.train()
        return float(np.mean(losses))

    def learned(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.network.state_dict().items()}

    def take_over(self, learned: Mapping[str, Array], same_classes: bool) -> None:
        """Start from another training's weights, wherever they fit. The anchors stay this data's own."""
        fitting = {
            name: torch.from_numpy(learned[name])
            for name, own in self.network.state_dict().items()
            if name in learned and learned[name].shape == own.shape and (same_classes or ".classes." not in name)
        }
        for network in self._networks:
            network.load_state_dict(fitting, strict=False)

    def checkpoint(self) -> bytes:
        states = [self.network.state_dict(), *(optimiser.state_dict() for optimiser in self._optimisers)]
        torch.save(states, saved := io.BytesIO())
        return saved.getvalue()

    def resume(self, checkpoint: bytes) -> None:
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
