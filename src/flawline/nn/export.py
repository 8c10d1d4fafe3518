"""From a network to an ONNX graph."""

import copy
import io
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

Axes = Mapping[str, Mapping[int, str]]
"""For each tensor's name, the names of its axes that vary in length."""
_OPSET = 17


def to_onnx(network: nn.Module, inputs: Mapping[str, Tensor], outputs: Axes, input_axes: Axes | None = None) -> bytes:
    """Return a network as an ONNX graph, traced on the CPU with the example `inputs`. The network is not changed.

    `outputs` names every output and its axes that vary. `input_axes` names those of the inputs;
    by default they are the height and width of the input `image`.
    """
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
            opset_version=_OPSET,
            dynamo=False,
        )
    return graph.getvalue()
