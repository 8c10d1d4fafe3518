"""The appearance method's backbone, as an ONNX graph from an image to its patches' features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import PathLike
from flawline.learning.networks.backbone import create_model
from flawline.learning.networks.exporting import to_onnx


class PatchFeatures(nn.Module):
    def __init__(self, name: str, colours: int, weights: PathLike | None) -> None:
        super().__init__()
        model = create_model(name, colours, weights)
        self.licence = model.pretrained_cfg["license"] if weights else None
        self.stages = nn.ModuleList([nn.Sequential(model.conv_stem, model.bn1, *model.blocks[:2]), *model.blocks[2:4]])

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return (rows, columns, D) features at strides 8, 16 and 32, each the mean of a cell and its neighbours."""
        maps = []
        for stage in self.stages:
            image = stage(image)
            maps.append(functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)[0].permute(1, 2, 0))
        return maps


def patch_graph(name: str, colours: int, weights: PathLike | None) -> tuple[bytes, str | None]:
    """Return the graph, and the licence of its weights."""
    torch.manual_seed(0)
    network = PatchFeatures(name, colours, weights)
    if weights is None:
        # Random weights pass no signal on until their normalisations have seen some.
        with torch.no_grad():
            for _ in range(40):
                network(functional.interpolate(torch.randn(2, colours, 24, 24), scale_factor=4, mode="bilinear"))
    outputs = {f"level{level}": {0: f"rows{level}", 1: f"columns{level}"} for level in range(3)}
    return to_onnx(network, {"image": torch.zeros(1, colours, 64, 64)}, outputs), network.licence
