"""anomalib's PatchCore and PaDiM, with ResNet-18 at 256x256. Runs in anomalib's own environment.

PatchCore's default, WideResNet-50 with a coreset of a tenth, takes hours on two cores. It has the small backbone
here, and a coreset of 2,000 from at most 100 images. Times are of the resize and the model, in PyTorch.
"""

import json
import sys
import time
from pathlib import Path

sys.modules["openvino_telemetry"] = None

import cv2
import numpy as np
import torch
from anomalib.models.image.padim.torch_model import PadimModel
from anomalib.models.image.patchcore.torch_model import PatchcoreModel

good, test = json.loads(Path(sys.argv[1]).read_text())
torch.manual_seed(0)
torch.set_grad_enabled(False)


def prepared(image):
    pixels = cv2.resize(image[..., ::-1], (256, 256), interpolation=cv2.INTER_AREA) / np.float32(255)
    return torch.from_numpy((pixels - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])).permute(
        2, 0, 1
    )[None]


def scored(model):
    scores, times = [], []
    for image in map(cv2.imread, test):
        start = time.perf_counter()
        scores.append(float(model(prepared(image)).pred_score))
        times.append(time.perf_counter() - start)
    return scores, 1000 * float(np.median(times))


padim = PadimModel(backbone="resnet18", layers=["layer1", "layer2", "layer3"]).train()
for file in good:
    padim(prepared(cv2.imread(file)))
padim.fit()
patchcore, some = (
    PatchcoreModel(backbone="resnet18", layers=["layer2", "layer3"]).train(),
    good[:: -(-len(good) // 100)],
)
for file in some:
    patchcore(prepared(cv2.imread(file)))
patchcore.subsample_embedding(2000 / (1024 * len(some)))
print(json.dumps({"PaDiM": scored(padim.eval()), "PatchCore": scored(patchcore.eval())}))
