"""Time a detector's own graph in float and int8, on ONNX Runtime and OpenVINO. Runs in OpenVINO's environment."""

import json
import os
import sys
import time
from functools import partial

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "CI": "true"}
sys.modules["openvino_telemetry"] = None

import nncf
import numpy as np
import onnxruntime
import openvino
from onnxruntime.quantization import CalibrationDataReader, quantize_static

os.chdir(sys.argv[1])
inputs = [{"image": image, "level": np.array([0])} for image in np.load("inputs.npy")]


class Inputs(CalibrationDataReader):
    left = inputs[:16]

    def get_next(self):
        return self.left.pop() if self.left else None


quantize_static("float.onnx", "int8.onnx", Inputs(), op_types_to_quantize=["Conv"], per_channel=True)
core, options = openvino.Core(), onnxruntime.SessionOptions()
options.add_session_config_entry("session.force_spinning_stop", "1")
networks = {"float": core.read_model("float.onnx")}
networks["int8"] = nncf.quantize(core.read_model("float.onnx"), nncf.Dataset(inputs[:16]))
figures = {}
for kind, network in networks.items():
    runs = {
        "ONNX Runtime": partial(onnxruntime.InferenceSession(f"{kind}.onnx", options).run, None),
        "OpenVINO": core.compile_model(network, "CPU", {"PERFORMANCE_HINT": "LATENCY"}),
    }
    for runtime, run in runs.items():
        times = []
        for own in inputs:
            start = time.perf_counter()
            run(own)
            times.append(time.perf_counter() - start)
        figures[f"{runtime}, {kind}"] = 1000 * float(np.median(times[5:]))
print(json.dumps(figures))
