"""Time the bare forward pass of nano YOLOs at 640x640, with untrained weights. Runs in Ultralytics' own environment."""

import json
import os
import sys
import time
from pathlib import Path

os.environ |= {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "CI": "true",
}
sys.modules["openvino_telemetry"] = None  # OpenVINO and NNCF then fall back on stubs that send nothing.

import nncf
import numpy as np
import onnxruntime
import openvino

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
os.chdir(folder)
image = np.random.default_rng(0).random((1, 3, 640, 640), np.float32)


def median_ms(work):
    times = []
    for _ in range(45):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times[5:]))


def exported(name):
    if not Path(f"{name}.xml").exists():
        from onnxruntime.quantization import CalibrationDataReader, quantize_static
        from ultralytics import YOLO

        class One(CalibrationDataReader):
            left = [{"images": image}]  # noqa: RUF012

            def get_next(self):
                return self.left.pop() if self.left else None

        YOLO(f"{name}.yaml").export(format="onnx", imgsz=640)
        quantize_static(f"{name}.onnx", f"{name}-int8.onnx", One(), op_types_to_quantize=["Conv"])
        openvino.save_model(
            nncf.quantize(openvino.Core().read_model(f"{name}.onnx"), nncf.Dataset([image])), f"{name}.xml"
        )
    return {"float": (f"{name}.onnx",) * 2, "int8": (f"{name}-int8.onnx", f"{name}.xml")}


figures = {}
for name in ("yolo11n", "yolo26n"):
    for kind, (for_onnx, for_openvino) in exported(name).items():
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(for_onnx, options)
        figures[f"{name}, ONNX Runtime, {kind}"] = median_ms(lambda: session.run(None, {"images": image}))  # noqa: B023
        compiled = openvino.Core().compile_model(for_openvino, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
        figures[f"{name}, OpenVINO, {kind}"] = median_ms(lambda: compiled(image))  # noqa: B023
print(json.dumps(figures))
