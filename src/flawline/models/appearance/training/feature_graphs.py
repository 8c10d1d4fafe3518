"""The appearance method's backbones, as ONNX graphs from an image to its patches' features."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import PathLike
from flawline.nn.backbone import create_model
from flawline.nn.export import to_onnx
from flawline.nn.weights import EFFICIENTNET, MOBILENET


def _stages(
    name: str, colours: int, weights: PathLike | None, cuts: tuple[int, ...]
) -> tuple[nn.ModuleList, str | None]:
    """Return a backbone in pieces that end after `cuts` of its stages, and the licence of its weights."""
    torch.manual_seed(0)
    model = create_model(name, colours, weights)
    if weights is None:
        # Random weights pass no signal on until their normalisations have seen some.
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            model(functional.interpolate(torch.randn(4, colours, 48, 48), scale_factor=4, mode="bilinear"))
    first = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[: cuts[0]])
    stages = nn.ModuleList([first, *(model.blocks[start:stop] for start, stop in pairwise(cuts))])
    return stages, model.pretrained_cfg["license"] if weights else None


def _outputs(stages: nn.ModuleList, image: Tensor) -> list[Tensor]:
    return list(accumulate(stages, lambda features, stage: stage(features), initial=image))[1:]


def _around(features: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(features, side, 1, side // 2, count_include_pad=False)


def _by_cell(*maps: Tensor) -> Tensor:
    return torch.cat(maps, 1)[0].permute(1, 2, 0)


class FineFeatures(nn.Module):
    def __init__(self, stages: nn.ModuleList) -> None:
        super().__init__()
        self.stages = stages

    @override
    def forward(self, image: Tensor) -> Tensor:
        """Return (rows, columns, D) features of each cell and its surroundings, from strides 4, 8 and 16."""
        four, eight, sixteen = _outputs(self.stages, image)
        mean, wide = functional.avg_pool2d(four, 2), functional.interpolate(sixteen, scale_factor=2.0, mode="bilinear")
        return _by_cell(functional.max_pool2d(four, 2), mean, eight, wide, _around(mean, 5), _around(eight, 5))


class CoarseFeatures(nn.Module):
    def __init__(self, small: nn.ModuleList, deep: nn.ModuleList) -> None:
        super().__init__()
        self.small, self.deep = small, deep

    @override
    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return both backbones' features at stride 16, and the deep one's at 32."""
        late, (deep, deepest) = _outputs(self.small, image)[-1], _outputs(self.deep, image)
        return _by_cell(_around(late, 3), _around(deep, 3)), _by_cell(_around(deepest, 3))


def feature_graphs(colours: int, weights: Mapping[str, PathLike | None]) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the graphs that `FeatureExtractor` needs, and the licences of the backbones' `weights`."""
    small, small_licence = _stages(MOBILENET, colours, weights[MOBILENET], (1, 2, 3))
    deep, deep_licence = _stages(EFFICIENTNET, colours, weights[EFFICIENTNET], (5, 7))
    inputs = {"image": torch.zeros(1, colours, 64, 64)}
    axes = {name: {0: f"{name}_rows", 1: f"{name}_columns"} for name in ("patches", "deepest")}
    graphs = {
        "fine": to_onnx(FineFeatures(small), inputs, {"patches": axes["patches"]}),
        "coarse": to_onnx(CoarseFeatures(small, deep), inputs, axes),
        "nearest": _nearest_graph(),
    }
    return graphs, {MOBILENET: small_licence, EFFICIENTNET: deep_licence}


class Nearest(nn.Module):
    @override
    def forward(self, features: Tensor, centre: Tensor, axes: Tensor, patches: Tensor) -> Tensor:
        points = (features - centre) @ axes
        closeness = torch.addmm(-0.5 * patches.square().sum(1), points, patches.T).amax(1)
        return (points.square().sum(1) - 2 * closeness).clamp(min=0).sqrt()


def _nearest_graph() -> bytes:
    """Return the graph from patches' features and a `Memory` to their distances."""
    shapes = {"features": (2, 3), "centre": (3,), "axes": (3, 4), "patches": (5, 4)}
    axes = {name: {axis: f"size{size}" for axis, size in enumerate(shape)} for name, shape in shapes.items()}
    return to_onnx(
        Nearest(), {name: torch.zeros(shape) for name, shape in shapes.items()}, {"distances": {0: "size2"}}, axes
    )
