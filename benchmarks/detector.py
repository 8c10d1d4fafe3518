"""Train on a data set's train.json through the command line, and score on its test.json."""

import json
from copy import replace
from itertools import combinations, product
from pathlib import Path

import cv2
import numpy as np
from common import arguments, ask_peer, flawline_command

import flawline
from flawline.core.decide import decide
from flawline.core.defects import Defects
from flawline.core.rules import Rules
from flawline.datasets.export import export
from flawline.datasets.read import read_dataset
from flawline.evaluation.metrics import measure
from flawline.imaging.decode import read_image
from flawline.imaging.lines import trace

LIGHTS = {f"x{gain}": (gain, 1) for gain in (0.5, 0.75, 1, 1.25, 1.5)} | {"gamma 0.7": (1, 0.7), "gamma 1.4": (1, 1.4)}


def under_other_light(model_file, samples):
    model = flawline.load(model_file)
    for name, (gain, gamma) in LIGHTS.items():
        table = np.clip(255 * gain * (np.arange(256) / 255) ** gamma + 0.5, 0, 255).astype(np.uint8)
        figures = measure(samples, [model.inspect(cv2.LUT(read_image(sample.image), table)) for sample in samples])
        print(f"  {name}: F {figures.f:.3f}, mAP {figures.map:.3f}, {figures.errors} errors")


def with_lines_joined(sample, name):
    """Return a sample in which boxes whose traced lines continue each other are one, as the detector reports them."""
    image, lines = read_image(sample.image), sample.defects.labels == name
    boxes, ends = sample.defects.boxes[lines], []
    for box in boxes:
        points = trace(image, box.tolist()).line.points
        ends.append([(own[0], own[0] - own[:7][-1]) for own in (points, points[::-1])])
    groups, length = np.arange(len(boxes)), np.linalg.norm
    for one, other in combinations(range(len(boxes)), 2):
        pairs = product(ends[one], ends[other])
        if any(length(a - b) < 60 and u @ v < -0.75 * length(u) * length(v) for (a, u), (b, v) in pairs):
            groups[groups == groups[one]] = groups[other]
    joined = [(*boxes[groups == own, :2].min(0), *boxes[groups == own, 2:].max(0)) for own in np.unique(groups)]
    return replace(sample, defects=Defects.concatenate([sample.defects[~lines], Defects(joined, [name] * len(joined))]))


def by_whole_lines(model, samples):
    for name in model.settings.traced:
        joined = [with_lines_joined(sample, name) for sample in samples]
        found = measure(joined, [model.inspect(sample.image) for sample in samples]).classes[name]
        best = measure(samples, [decide(sample.defects, (), Rules()) for sample in joined]).classes[name]
        print(f"  {best.truths} boxes of {name} lie on {found.truths} lines: against those, AP {found.ap:.3f};")
        print(f"  those lines themselves would score {best.ap:.3f} against the boxes")


def yolo(python, train, samples, work, minutes, size):
    """YOLO11n from scratch, for the same time on the same images, scored by the same code."""
    if not (work / "data.yaml").exists():
        export(train, "yolo", work)
    (work / "test.json").write_text(json.dumps([str(sample.image) for sample in samples]))
    found = [Defects(*own) for own in ask_peer(python, "yolo_train.py", work.resolve(), minutes, size)]
    figures = [
        measure(samples, [decide(own, (), Rules(min_score=at)) for own in found]) for at in np.arange(0.05, 0.9, 0.05)
    ]
    print(
        f"  YOLO11n from scratch at {size} px: mAP {figures[0].map:.3f},",
        f"F at its best threshold {max(own.f for own in figures):.3f}",
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("name", help="deeppcb, magnetic-tile or ceramic-tile")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--preset", default="fast", help="paper needs a GPU")
    parser.add_argument("--reference", action="store_true", help="use the good twins in reference/")
    parser.add_argument("--light", action="store_true", help="also score under other gains and gammas")
    parser.add_argument("--peer", type=Path, help="train YOLO11n instead, with this Python")
    parser.add_argument(
        "--peer-size", type=int, default=320, help="the side of its images; small ones give it more steps"
    )
    options = parser.parse_args()
    folder, model = options.data / options.name, options.work / f"{options.name}{'-twins' * options.reference}.flaw"
    print(model.stem)
    if options.peer:
        train, test = (read_dataset(folder / f"{split}.json").samples for split in ("train", "test"))
        yolo(options.peer, train, test, options.work / f"{options.name}-yolo", options.minutes, options.peer_size)
        raise SystemExit
    twins = ("--reference", folder / "reference") * options.reference
    _, seconds, memory = flawline_command(
        "train", folder / "train.json", "-o", model, "--minutes", options.minutes, "--preset", options.preset, *twins
    )
    print(f"  train: {seconds:.0f} s, {memory:.0f} MB", flush=True)
    output, seconds, memory = flawline_command("evaluate", model, folder / "test.json", "--json", *twins)
    figures = json.loads(output)
    print(
        f"  evaluate: {seconds:.0f} s, {memory:.0f} MB;", {key: figures[key] for key in ("map", "f", "auroc", "errors")}
    )
    print("  AP:", {name: round(own["ap"], 3) for name, own in figures["classes"].items()})
    print("  escapes:", figures["escapes"], "false rejects:", figures["false_rejects"])
    test = read_dataset(folder / "test.json").samples
    by_whole_lines(flawline.load(model), test)
    if options.light:
        under_other_light(model, test)
