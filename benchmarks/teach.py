"""`flawline teach` with its defaults on real products, beside anomalib's PatchCore and AnomalyDINO.

A name is a folder of DATA/lots, or toys, cartons or magnetic-tile. A model in --work is not taught again.
"""

import json
from pathlib import Path

import cv2
import numpy as np
from common import arguments, ask_peer, flawline_command

import flawline
from flawline.datasets.read import read_dataset
from flawline.evaluation.metrics import measure
from flawline.evaluation.statistics import auroc
from flawline.imaging.decode import read_image


def split(data, name, count):
    """Return the first good images to teach from, and the samples to test on."""
    samples = read_dataset(data / "lots" / name if (data / "lots" / name).exists() else data / name).samples
    good = sorted(str(sample.image) for sample in samples if sample.split == "train" and sample.status == "good")
    return good[: count or None], [sample for sample in samples if sample.split != "train"]


def escaped_sizes(samples, results):
    """Return for each bad image that passed the diameter of a disc as large as its largest labelled defect."""
    sizes = []
    for sample, result in zip(samples, results, strict=True):
        masks = [defect.mask for defect in sample.defects if defect.mask is not None]
        if result.verdict == "ok" and masks:
            sizes.append(2 * np.sqrt(max(cv2.countNonZero(mask.pixels()) for mask in masks) / np.pi))
    return sizes


def taught(good, work):
    """Return the model of good images, and print how teaching went."""
    if not (file := work / "model.flaw").exists():
        _, seconds, memory = flawline_command("teach", *good, "-o", file, "--report", work / "report")
        print(f"  taught from {len(good)} images in {seconds:.0f} s and {memory:.0f} MB")
    return flawline.load(file)


def print_self_test(model, samples, results):
    """Print what the self-test had said, beside the sizes of the real defects that passed."""
    test, sizes = model.provenance["self_test"], escaped_sizes(samples, results)
    print(f"  self-test: from {test['smallest_found_px']} px, blind on {test['blind_share']:.0%}; {test['warnings']}")
    if sizes:
        print(f"  labelled defects that passed: median {np.median(sizes):.0f} px, largest {max(sizes):.0f} px")


parser = arguments(__doc__)
parser.add_argument("names", nargs="*", help="by default, every lot")
parser.add_argument("--work", type=Path, required=True, help="where models and reports are kept")
parser.add_argument("--images", type=int, default=40, help="how many to teach from; 0 is all")
parser.add_argument("--peer", type=Path, help="a Python with anomalib and OpenVINO")
options = parser.parse_args()

rows = []
for name in options.names or sorted(folder.name for folder in (options.data / "lots").iterdir() if folder.is_dir()):
    print(name, flush=True)
    good, test = split(options.data, name, options.images)
    (work := options.work / f"{name}-{len(good)}").mkdir(parents=True, exist_ok=True)
    model = taught(good, work)
    results = [model.inspect(read_image(sample.image)) for sample in test]
    figures, ms = measure(test, results), np.median([result.ms for result in results])
    print(f"  {model.KIND}: AUROC {figures.auroc:.3f}, {ms:.0f} ms; escapes {figures.escapes}")
    print(f"  false rejects {figures.false_rejects}")
    print_self_test(model, test, results)
    rows.append({"AUROC": figures.auroc, "escapes": figures.escapes.rate, "false rejects": figures.false_rejects.rate})
    if options.peer:
        (work / "job.json").write_text(json.dumps([good, [str(sample.image) for sample in test]]))
        bad = np.array([sample.status != "good" for sample in test])
        for peer, (scores, peer_ms) in ask_peer(options.peer, "anomalib_methods.py", work / "job.json").items():
            rows[-1][peer] = auroc(np.array(scores)[~bad], np.array(scores)[bad])
            print(
                f"  {peer}: AUROC {rows[-1][peer]:.3f}, {peer_ms:.0f} ms, {peer_ms / ms:.1f} times as long", flush=True
            )
print("mean:", ", ".join(f"{key} {np.mean([row[key] for row in rows]):.3f}" for key in rows[0]))
