"""From a network to an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

Axes = Mapping[str, Mapping[int, str]]


def to_onnx(network: nn.Module, inputs: Mapping[str, Tensor], outputs: Axes, input_axes: Axes | None = None) -> bytes:
    """Return a graph. `outputs` and `input_axes` name the axes that vary; by default, those of the input `image`."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but the newer one takes many seconds of the user's minutes.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            copy.deepcopy(network).cpu().eval(),
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={**(input_axes or {"image": {2: "height", 3: "width"}}), **outputs},
            opset_version=17,
            dynamo=False,
        )
    return graph.getvalue()
