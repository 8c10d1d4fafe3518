"""A whole `model.inspect(array)` on deeppcb's 640x640 test images, beside the bare forward pass of nano YOLOs."""

import tempfile
from pathlib import Path

import numpy as np
from common import arguments, ask_peer

import flawline
from flawline.datasets.read import read_dataset
from flawline.imaging.decode import read_image
from flawline.imaging.light import exposure
from flawline.imaging.planes import normalise, padded_batch, rescale

parser = arguments(__doc__)
parser.add_argument("model", type=Path, help="a model trained on deeppcb")
parser.add_argument(
    "--peer", type=Path, required=True, help="a Python with ultralytics, onnxruntime, openvino and nncf"
)
parser.add_argument("--runtimes", action="store_true", help="also time its graph in int8 and on OpenVINO")
options = parser.parse_args()

peers = ask_peer(options.peer, "yolo_speed.py", Path(tempfile.gettempdir(), "flawline-yolo"))
model = flawline.load(options.model)
images = [read_image(sample.image) for sample in read_dataset(options.data / "deeppcb/test.json").samples[::3]]
flawline_ms = float(np.median([model.inspect(image).ms for image in images][5:]))
print(f"Flawline, whole inspection: {flawline_ms:.1f} ms")
for name, ms in sorted(peers.items(), key=lambda item: item[1]):
    print(f"{name}: {ms:.1f} ms, {ms / flawline_ms:.2f} times as long")

if options.runtimes:
    with tempfile.TemporaryDirectory() as work:
        Path(work, "float.onnx").write_bytes(model.contents().graphs["network"])
        shrunk = (rescale(image, model.settings.scales[0]) for image in images[:60])
        np.save(Path(work, "inputs.npy"), [padded_batch(normalise(image, exposure(image)), 0) for image in shrunk])
        for name, ms in ask_peer(options.peer, "other_runtimes.py", work).items():
            print(f"Flawline's graph alone, {name}: {ms:.1f} ms")
