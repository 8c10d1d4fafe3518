"""A network in training: NumPy crops in, an ONNX graph out."""

import copy
import io
import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from flawline.core.types import Array, PathLike
from flawline.datasets.layout import Layout
from flawline.learning.crops import Crop
from flawline.learning.networks.backbone import Backbone
from flawline.learning.networks.faster_rcnn import FasterRCNN
from flawline.learning.networks.optimisers import make_optimisers
from flawline.learning.presets import Preset


def rate_factor(done: float) -> float:
    """Return the share of the full learning rate when `done` of the training is over: a ramp up, then a cosine."""
    return min(1.0, 0.02 + done / 0.03) * (0.005 + 0.995 * (1 + math.cos(math.pi * min(done, 1.0))) / 2)


class Trainer:
    def __init__(
        self, preset: Preset, layout: Layout, classes: int, channels: int, weights: PathLike | None, seed: int
    ) -> None:
        torch.manual_seed(seed)
        self._preset, self._shape = preset, (1, channels, layout.crop, layout.crop)
        self.network = FasterRCNN(Backbone(preset.backbone, channels, weights), preset, layout, classes)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimisers = make_optimisers(self.network, preset)

    def step(self, crops: Sequence[Crop], done: float) -> tuple[float, Array]:
        """Learn from a batch. Return its loss and the regions (crop, x0, y0, x1, y1) wrongly taken for defects."""
        most = max(1, *(len(crop.boxes) for crop in crops))
        boxes, classes = np.zeros((len(crops), most, 4), np.float32), np.zeros((len(crops), most), np.int64)
        for index, crop in enumerate(crops):
            boxes[index, : len(crop.boxes)], classes[index, : len(crop.boxes)] = crop.boxes, crop.classes
        images = torch.from_numpy(np.stack([crop.planes for crop in crops])).permute(0, 3, 1, 2)
        levels = torch.tensor([crop.view.level for crop in crops])
        loss, mistakes = self.network.loss(images, levels, torch.from_numpy(boxes), torch.from_numpy(classes))
        self.network.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5.0, foreach=True).isfinite():
            for optimiser in self._optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = self._preset.rate * rate_factor(done)
                optimiser.step()
        return loss.item(), mistakes.numpy()

    def export(self) -> bytes:
        """Return the network as an ONNX graph for images of any size."""
        graph = io.BytesIO()
        with warnings.catch_warnings():
            # The tracing exporter is deprecated, but the newer one takes many seconds of the user's minutes.
            warnings.simplefilter("ignore")
            torch.onnx.export(
                copy.deepcopy(self.network).eval(),
                (torch.zeros(self._shape), torch.zeros(1, dtype=torch.int64)),
                graph,  # type: ignore[arg-type]
                input_names=["image", "level"],
                output_names=["boxes", "scores", "signature"],
                dynamic_axes={"image": {2: "height", 3: "width"}, "boxes": {0: "regions"}, "scores": {0: "regions"}},
                opset_version=17,
                dynamo=False,
            )
        return graph.getvalue()
