"""anomalib's PatchCore and AnomalyDINO with their default settings. Runs in anomalib's own environment.

Each is fitted, exported to ONNX, and run on OpenVINO, as anomalib's users deploy it. The exported graph and its scores
are kept in the job's folder, so that a second run only times them. Times are of the resize and the graph.
"""

import json
import sys
import time
from pathlib import Path

sys.modules["openvino_telemetry"] = None

import cv2
import numpy as np
import openvino

TIMED_IMAGES = 15
SIDES = {"PatchCore": 256, "AnomalyDINO": 252}
MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def prepared(image, side):
    """Return a BGR image as the models' input."""
    interpolation = cv2.INTER_AREA if image.shape[0] > side else cv2.INTER_CUBIC
    pixels = cv2.resize(image[..., ::-1], (side, side), interpolation=interpolation) / np.float32(255)
    return np.ascontiguousarray(((pixels - MEAN) / SPREAD).transpose(2, 0, 1)[None])


def fit_and_export(name, files, path):
    """Fit a model to good images, and save its graph."""
    import torch
    from anomalib.models import AnomalyDINO, Patchcore

    torch.manual_seed(0)
    module = Patchcore() if name == "PatchCore" else AnomalyDINO()
    with torch.no_grad():
        for file in files:
            module.model.train()(batch := torch.from_numpy(prepared(cv2.imread(file), SIDES[name])))
        module.fit()
        torch.onnx.export(module.model.eval(), (batch,), path, opset_version=17, dynamo=False)


job = Path(sys.argv[1])
good, test = json.loads(job.read_text())
results = {}
for name, side in SIDES.items():
    graph, scores_file = job.with_name(f"{name}.onnx"), job.with_name(f"{name}.json")
    if not graph.exists():
        fit_and_export(name, good, graph)
    model = openvino.Core().compile_model(graph, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    if not scores_file.exists():
        scores = [model(prepared(cv2.imread(file), side))[0].item() for file in test]
        scores_file.write_text(json.dumps(scores))
    times = []
    for image in map(cv2.imread, test[:TIMED_IMAGES]):
        start = time.perf_counter()
        model(prepared(image, side))
        times.append(time.perf_counter() - start)
    results[name] = json.loads(scores_file.read_text()), 1000 * float(np.median(times))
print(json.dumps(results))
