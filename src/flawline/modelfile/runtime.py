"""Running an ONNX graph."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout

from flawline.core.types import Array

type Graph = Callable[[Mapping[str, Array]], list[Array]]
_CUDA = "CUDAExecutionProvider", {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
"""By default it would round to ten bits, and try every algorithm for each new size of image."""


def open_graph(graph: bytes, threads: int | None = None) -> Graph:
    """Return a thread-safe function from named inputs to the outputs of the ONNX `graph`.

    It runs on `threads` threads, by default on every core. A damaged graph raises `ValueError` here, or `RuntimeError`
    when it is run.
    """
    # ONNX Runtime's own Privacy.md: only this variable, set before it starts, keeps its uploader from being made.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.log_severity_level = 4  # Fatal errors only; the others are raised.
    # Memory patterns are kept for every input size seen, so they would grow without end.
    options.enable_mem_pattern = False
    # Idle threads would otherwise spin after a run, on the cores that decode the next image.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            # Without a usable GPU it goes on with the CPU, and says so where results are printed.
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
                session = onnxruntime.InferenceSession(graph, options, [_CUDA, "CPUExecutionProvider"])
        else:
            session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base class.
        raise ValueError("its network cannot be loaded") from error

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return session.run(None, inputs)
        except Exception as error:
            raise RuntimeError(f"its network failed: {str(error)[:200]}") from error

    return run
