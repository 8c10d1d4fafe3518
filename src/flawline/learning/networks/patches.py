"""The appearance method's backbones, as ONNX graphs from an image to its patches' features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import PathLike
from flawline.learning.networks.backbone import create_model
from flawline.learning.networks.exporting import to_onnx


class PatchFeatures(nn.Module):
    def __init__(self, name: str, colours: int, weights: PathLike | None, cuts: tuple[int, int]) -> None:
        """The two levels are the outputs of the backbone's first `cuts` stages."""
        super().__init__()
        model = create_model(name, colours, weights)
        self.licence = model.pretrained_cfg["license"] if weights else None
        first = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[: cuts[0]])
        self.stages = nn.ModuleList([first, model.blocks[cuts[0] : cuts[1]]])

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return (rows, columns, D) features, each the mean of a cell and its neighbours."""
        maps = []
        for stage in self.stages:
            image = stage(image)
            maps.append(functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)[0].permute(1, 2, 0))
        return maps


def patch_graph(name: str, colours: int, weights: PathLike | None, cuts: tuple[int, int]) -> tuple[bytes, str | None]:
    """Return the graph, and the licence of its weights."""
    torch.manual_seed(0)
    network = PatchFeatures(name, colours, weights, cuts)
    if weights is None:
        # Random weights pass no signal on until their normalisations have seen some.
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            network(functional.interpolate(torch.randn(4, colours, 48, 48), scale_factor=4, mode="bilinear"))
    outputs = {f"level{level}": {0: f"rows{level}", 1: f"columns{level}"} for level in range(2)}
    return to_onnx(network, {"image": torch.zeros(1, colours, 64, 64)}, outputs), network.licence


class Nearest(nn.Module):
    def forward(self, features: Tensor, centre: Tensor, axes: Tensor, patches: Tensor) -> Tensor:
        points = (features - centre) @ axes
        closeness = torch.addmm(-0.5 * patches.square().sum(1), points, patches.T).amax(1)
        return (points.square().sum(1) - 2 * closeness).clamp(min=0).sqrt()


def nearest_graph() -> bytes:
    """Return the graph from patches' features and a `Memory` to their distances."""
    shapes = {"features": (2, 3), "centre": (3,), "axes": (3, 4), "patches": (5, 4)}
    axes = {name: {axis: f"size{size}" for axis, size in enumerate(shape)} for name, shape in shapes.items()}
    return to_onnx(
        Nearest(), {name: torch.zeros(shape) for name, shape in shapes.items()}, {"distances": {0: "size2"}}, axes
    )
