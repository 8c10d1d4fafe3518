"""Train YOLO11n from scratch for some minutes, and print its boxes. Runs in Ultralytics' own environment."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}

import torch
import yaml
from ultralytics import YOLO, settings
from ultralytics.data import utils

folder, minutes, size = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
os.chdir(folder)
settings.update(sync=False)
utils.check_font = lambda *_: None  # It would download one, for plots that are switched off.
data = yaml.safe_load((folder / "data.yaml").read_text())
# One image serves for validation, so that all the time goes to training.
Path("val.txt").write_text(str(min((folder / "images").iterdir())))
Path("peer.yaml").write_text(yaml.safe_dump(data | {"path": str(folder), "val": "val.txt"}))
model = YOLO("yolo11n.yaml")
model.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
model.train(
    data="peer.yaml",
    time=minutes / 60,
    imgsz=size,
    batch=8,
    nbs=8,
    optimizer="AdamW",  # Its default works in bfloat16, which a CPU may only emulate: a step then takes seconds.
    lr0=0.002,
    warmup_epochs=0.5,
    warmup_bias_lr=0.0,
    device="cpu",
    cache="ram",
    plots=False,
    amp=False,
    exist_ok=True,
)
found = []
for image in json.loads((folder / "test.json").read_text()):
    boxes = model.predict(image, conf=0.001, imgsz=size, verbose=False)[0].boxes
    found.append([boxes.xyxy.tolist(), [data["names"][int(number)] for number in boxes.cls], boxes.conf.tolist()])
print(json.dumps(found))
