"""The graphs of an appearance model that do not depend on the product."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import PathLike
from flawline.models.appearance.levels.patches import BLOCKS, NEIGHBOURS
from flawline.nn.backbone import Backbone
from flawline.nn.export import to_onnx
from flawline.nn.foundation import DINOV2, foundation_graph
from flawline.nn.weights import MOBILENET, backbone_weights

_SURROUNDINGS = 5
"""Cells along the side of what a cell is seen against."""


class FeatureGraphs(NamedTuple):
    """The graphs by their names in a model file, and the licence of each backbone's weights."""

    graphs: dict[str, bytes]
    licences: dict[str, str | None]


def feature_graphs(colours: int, weights: PathLike | None, blocks: Sequence[int] = BLOCKS) -> FeatureGraphs:
    """Return the graphs for images of 1 or 3 `colours`. `weights` is the user's folder, `random`, or None for the Hub.

    The foundation model gives these `blocks`. Raise FlawlineError if weights cannot be had.
    """
    fine_weights, foundation_weights = (backbone_weights(name, weights) for name in (MOBILENET, DINOV2))
    fine = _FineCells(colours, fine_weights)
    foundation, foundation_licence = foundation_graph(foundation_weights, blocks)
    graphs = {
        "fine": to_onnx(fine, {"image": torch.zeros(1, colours, 64, 64)}, {"patches": {0: "rows", 1: "columns"}}),
        "foundation": foundation,
        "nearest": _of_any_sizes(
            _Nearest(), {"features": "nd", "centre": "d", "axes": "dk", "patches": "mk"}, {"distances": "n"}
        ),
        "search": _of_any_sizes(
            _Search(),
            {
                "features": "nd",
                "places": "np",
                "axes": "dk",
                "keys": "qm",
                "values": "md",
                "whitening": "dd",
                "slopes": "d",
            },
            {"whitened": "nd", "neighbours": "nd", "context": "nk", "expected": "n"},
        ),
    }
    return FeatureGraphs(graphs, {MOBILENET: fine.backbone.licence, DINOV2: foundation_licence})


class _FineCells(nn.Module):
    """The (rows, columns, D) features of each 8x8 cell and its surroundings, from strides 4, 8 and 16."""

    def __init__(self, colours: int, weights: PathLike | None) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.backbone = Backbone(MOBILENET, colours, False, weights)
        if weights is None:
            # Random weights pass no signal on until their normalisations have seen some.
            for layer in self.backbone.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.momentum = 1.0
            with torch.no_grad():
                self.backbone(functional.interpolate(torch.randn(4, colours, 48, 48), scale_factor=4, mode="bilinear"))

    @override
    def forward(self, image: Tensor) -> Tensor:
        four, eight, sixteen = self.backbone(image).values()
        peak, mean = functional.max_pool2d(four, 2), functional.avg_pool2d(four, 2)
        wide = functional.interpolate(sixteen, scale_factor=2.0, mode="bilinear")
        return torch.cat([peak, mean, eight, wide, _around(mean), _around(eight)], 1)[0].permute(1, 2, 0)


def _around(features: Tensor) -> Tensor:
    return functional.avg_pool2d(features, _SURROUNDINGS, 1, _SURROUNDINGS // 2, count_include_pad=False)


class _Nearest(nn.Module):
    """From features and a `MemoryBank` to their distances."""

    @override
    def forward(self, features: Tensor, centre: Tensor, axes: Tensor, patches: Tensor) -> Tensor:
        points = (features - centre) @ axes
        closeness = torch.addmm(-0.5 * patches.square().sum(1), points, patches.T).amax(1)
        return (points.square().sum(1) - 2 * closeness).clamp(min=0).sqrt()


class _Search(nn.Module):
    """From patches and a `PatchMemory` to their `Residuals`."""

    @override
    def forward(
        self,
        features: Tensor,
        places: Tensor,
        axes: Tensor,
        keys: Tensor,
        values: Tensor,
        whitening: Tensor,
        slopes: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        queries = torch.cat([features @ axes, places, torch.ones_like(places[:, :1])], 1)
        neighbours = values[(queries @ keys).topk(NEIGHBOURS, sorted=False).indices].mean(1)
        return (features - neighbours) @ whitening, neighbours, neighbours @ axes, neighbours @ slopes


def _of_any_sizes(network: nn.Module, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> bytes:
    """Return the graph of a network without weights, whose inputs and outputs have a letter for each axis."""
    example_sizes = {"n": 6, "d": 5, "k": 4, "m": 8, "p": 2, "q": 7}
    examples = {name: torch.zeros([example_sizes[letter] for letter in axes]) for name, axes in inputs.items()}
    input_axes, output_axes = (
        {name: dict(enumerate(axes)) for name, axes in named.items()} for named in (inputs, outputs)
    )
    return to_onnx(network, examples, output_axes, input_axes)
