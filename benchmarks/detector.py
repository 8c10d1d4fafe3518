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
MAX_LINE_GAP = 60
MIN_OPPOSITION = 0.75
"""Two lines continue each other if ends this many pixels apart point at each other with this cosine."""
HEADING_POINTS = 7
"""The points at a line's end over which its heading is taken."""


def under_other_light(model_file, samples):
    """Print a model's figures under each of the `LIGHTS`."""
    model = flawline.load(model_file)
    for name, (gain, gamma) in LIGHTS.items():
        table = np.clip(255 * gain * (np.arange(256) / 255) ** gamma + 0.5, 0, 255).astype(np.uint8)
        figures = measure(samples, [model.inspect(cv2.LUT(read_image(sample.image), table)) for sample in samples])
        print(f"  {name}: F {figures.f:.3f}, mAP {figures.map:.3f}, {figures.errors} errors")


def line_ends(image, box):
    """Return the point and outward heading of each end of the line in a box."""
    points = trace(image, box.tolist()).line.points
    return [(line[0], line[0] - line[:HEADING_POINTS][-1]) for line in (points, points[::-1])]


def continues(end, other_end):
    (point, heading), (other_point, other_heading) = end, other_end
    opposed = heading @ other_heading < -MIN_OPPOSITION * np.linalg.norm(heading) * np.linalg.norm(other_heading)
    return opposed and np.linalg.norm(point - other_point) < MAX_LINE_GAP


def with_lines_joined(sample, name):
    """Return a sample in which boxes whose traced lines continue each other are one, as the detector reports them."""
    image = read_image(sample.image)
    lines = sample.defects.labels == name
    boxes = sample.defects.boxes[lines]
    ends = [line_ends(image, box) for box in boxes]
    groups = np.arange(len(boxes))
    for first, second in combinations(range(len(boxes)), 2):
        if any(continues(*pair) for pair in product(ends[first], ends[second])):
            groups[groups == groups[first]] = groups[second]
    members = [boxes[groups == group] for group in np.unique(groups)]
    joined = [(*pieces[:, :2].min(0), *pieces[:, 2:].max(0)) for pieces in members]
    return replace(sample, defects=Defects.concatenate([sample.defects[~lines], Defects(joined, [name] * len(joined))]))


def by_whole_lines(model, samples):
    """Print the AP of traced classes against labels whose pieces are joined."""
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
    found = [Defects(*columns) for columns in ask_peer(python, "yolo_train.py", work.resolve(), minutes, size)]
    figures = [
        measure(samples, [decide(defects, (), Rules(min_score=threshold)) for defects in found])
        for threshold in np.arange(0.05, 0.9, 0.05)
    ]
    print(
        f"  YOLO11n from scratch at {size} px: mAP {figures[0].map:.3f},",
        f"F at its best threshold {max(evaluation.f for evaluation in figures):.3f}",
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
    folder = options.data / options.name
    model = options.work / (f"{options.name}-twins.flaw" if options.reference else f"{options.name}.flaw")
    print(model.stem)
    if options.peer:
        train, test = (read_dataset(folder / f"{split}.json").samples for split in ("train", "test"))
        yolo(options.peer, train, test, options.work / f"{options.name}-yolo", options.minutes, options.peer_size)
        raise SystemExit
    twins = ("--reference", folder / "reference") if options.reference else ()
    _, seconds, memory = flawline_command(
        "train", folder / "train.json", "-o", model, "--minutes", options.minutes, "--preset", options.preset, *twins
    )
    print(f"  train: {seconds:.0f} s, {memory:.0f} MB", flush=True)
    output, seconds, memory = flawline_command("evaluate", model, folder / "test.json", "--json", *twins)
    figures = json.loads(output)
    print(
        f"  evaluate: {seconds:.0f} s, {memory:.0f} MB;", {key: figures[key] for key in ("map", "f", "auroc", "errors")}
    )
    print("  AP:", {name: round(metrics["ap"], 3) for name, metrics in figures["classes"].items()})
    print("  escapes:", figures["escapes"], "false rejects:", figures["false_rejects"])
    test = read_dataset(folder / "test.json").samples
    by_whole_lines(flawline.load(model), test)
    if options.light:
        under_other_light(model, test)
