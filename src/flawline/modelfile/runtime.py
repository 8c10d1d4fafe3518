"""Running an ONNX graph."""

import os
from collections.abc import Callable, Mapping
from typing import TypeAlias

from flawline.core.types import Array

Graph: TypeAlias = Callable[[Mapping[str, Array]], list[Array]]


def open_graph(graph: bytes, threads: int | None = None) -> Graph:
    """Return a thread-safe function from named inputs to the graph's outputs. Raise ValueError if it is damaged."""
    # ONNX Runtime's own Privacy.md: only this variable, set before it starts, keeps its uploader from being made.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 4
    # Memory patterns are kept for every input size seen, so they would grow without end.
    options.enable_mem_pattern = False
    # Idle threads would otherwise spin after a run, on the cores that decode the next image.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    offered = onnxruntime.get_available_providers()
    providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in offered]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=providers)
    except Exception as error:  # Its errors share no narrower base class.
        raise ValueError("its network cannot be loaded") from error

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return session.run(None, inputs)
        except Exception as error:
            raise RuntimeError(f"its network failed: {str(error)[:200]}") from error

    return run
