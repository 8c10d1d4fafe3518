"""The micro-defects paper's experiments, on deeppcb, with the small backbone and the paper's threshold of 0.5.

bwp          mean BWP against k (section 2.2.1)
anchors      with and without K-means ratios (section 3.2)
base         anchor base sizes 2, 4, 8 and 16 (table 3)
fusion       block 5 alone, against 4+5 and 3+4+5 (table 4)
baselines    plain Faster R-CNN, SVM with LBP and, with --peer, YOLO (table 5)
brightness   x0.5 to x1.5 (table 6)
curves       loss and precision over training, against plain Faster R-CNN (figure 10)
preset       the `paper` preset itself, VGG16 included, on a few images

Models are kept in --work, so experiments share them.
"""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from copy import replace
from pathlib import Path

import numpy as np
from common import arguments
from detector import under_other_light, yolo
from svm_baseline import LbpSvm

import flawline
from flawline.core.boxes import box_sides
from flawline.core.parallel import usable_cores
from flawline.datasets.anchors import bwp_by_clusters
from flawline.datasets.read import read_dataset
from flawline.evaluation.metrics import measure
from flawline.models.detector.training.presets import PAPER, Preset
from flawline.reports.plots import Charts

USUAL_RATIOS = 0.5, 1.0, 2.0


def sizes(base):
    """Return the setting for the paper's anchor base size, which it multiplies by 8, 16 and 32."""
    return {"anchor_sizes": (8 * base, 16 * base, 32 * base)}


IMPROVED = Preset(
    scales=(1.0,), crop=160, batch=8, threshold=0.5, foreground_iou=0.7, detail_side=0, backbone_rate=1, **sizes(8)
)
VARIANTS = {
    "improved": {},
    "usual ratios": {"anchor_ratios": USUAL_RATIOS},
    **{f"base size {base}": sizes(base) for base in (2, 4, 16)},
    "block 5": {"strides": (16,)},
    "blocks 3+4+5": {"strides": (4, 8, 16)},
    "plain": {"strides": (16,), "anchor_ratios": USUAL_RATIOS, **sizes(16)},
}
TABLES = {
    "anchors": ("improved", "usual ratios"),
    "base": ("base size 2", "base size 4", "improved", "base size 16"),
    "fusion": ("block 5", "improved", "blocks 3+4+5"),
    "baselines": ("improved", "plain"),
}


def read(split):
    return read_dataset(options.data / f"deeppcb/{split}.json")


def trained(data, test, work, name, steps, seed):
    """Return a variant's file, with its figures beside it; both are made on one thread."""
    if not (path := work / f"{name} {steps} {seed}.flaw").with_suffix(".json").exists():
        import torch

        torch.set_num_threads(1)
        preset = IMPROVED.model_copy(update=VARIANTS[name])
        flawline.train(data, preset=preset, steps=steps, seed=seed, minutes=600).save(path)
        path.with_suffix(".json").write_text(json.dumps(scored(flawline.load(path, threads=1), test)))
    return path


def scored(inspector, samples, twins=None):
    """Return precision, recall, F, mAP and the median milliseconds."""
    results = [inspector.inspect(sample.image, reference=twins and twins / sample.image.name) for sample in samples]
    figures = measure(samples, results)
    return figures.precision, figures.recall, figures.f, figures.map, np.median([result.ms for result in results])


def row(name, figures):
    print("  {:14} precision {:.3f}, recall {:.3f}, F {:.3f}, mAP {:.3f}, {:.0f} ms".format(name, *figures), flush=True)


def runs(wanted):
    """Return the models of (variant, steps) pairs, one for each seed."""
    data, test = read("train"), read("test").samples[:: options.every]
    jobs = [(data, test, options.work, name, steps, seed) for name, steps in wanted for seed in range(options.seeds)]
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("spawn")) as pool:
        files = list(pool.map(trained, *zip(*jobs, strict=True)))
    return [files[start : start + options.seeds] for start in range(0, len(files), options.seeds)]


def mean_figures(files):
    return np.mean([json.loads(file.with_suffix(".json").read_text()) for file in files], 0)


def table(title):
    for name, files in zip(TABLES[title], runs([(name, options.steps) for name in TABLES[title]]), strict=True):
        row(name, mean_figures(files))
    if title == "baselines":
        train, test = read("train").samples, read("test").samples[:: options.every]
        twins = options.data / "deeppcb/reference"
        row("SVM with LBP", scored(LbpSvm(train[::4], twins), test, twins))
        if options.peer:
            yolo(options.peer, train, test, options.work / "yolo", options.steps / 500, 320)


def bwp(_):
    sides = np.log(box_sides(np.concatenate([sample.defects.boxes for sample in read("train").samples])))
    print("  ", {k: round(score, 3) for k, score in bwp_by_clusters((sides[:, 1] - sides[:, 0]).round(9), 8).items()})


def brightness(_):
    under_other_light(runs([("improved", options.steps)])[0][0], read("test").samples[:: options.every])


def curves(_):
    lengths = [options.steps // 8, options.steps // 3, options.steps]
    charts = Charts(options.work)
    pairs = [(name, steps) for name in TABLES["baselines"] for steps in lengths]
    models = dict(zip(pairs, runs(pairs), strict=True))
    with charts.axes("Loss", "step", "loss") as axes:
        for name in TABLES["baselines"]:
            axes.plot(*np.transpose(flawline.load(models[name, options.steps][0]).provenance["losses"]), label=name)
    with charts.axes("Precision after a training of each length", "steps", "precision") as axes:
        for name in TABLES["baselines"]:
            figures = [mean_figures(models[name, steps]) for steps in lengths]
            axes.plot(lengths, [precision for precision, *_ in figures], marker="o", label=name)
            for steps, means in zip(lengths, figures, strict=True):
                row(f"{name} {steps}", means)
    print("  ", *charts.files.values())


def preset(_):
    """Crops are smaller than the preset's own, which would take fourteen times as long."""
    few = replace(data := read("train"), samples=data.samples[::200])
    model = flawline.train(few, preset=PAPER.model_copy(update={"crop": 128}), steps=options.steps // 3, minutes=600)
    print("   loss by step:", model.provenance["losses"][:: max(1, len(model.provenance["losses"]) // 5)])
    row("on its images", scored(model, few.samples))


if __name__ == "__main__":
    jobs = {"bwp": bwp, **dict.fromkeys(TABLES, table), "brightness": brightness, "curves": curves, "preset": preset}
    parser = arguments(__doc__)
    parser.add_argument("experiments", nargs="+", choices=jobs)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=1, help="average over this many trainings")
    parser.add_argument("--every", type=int, default=1, help="score only every nth test image")
    parser.add_argument("--peer", type=Path, help="a Python with ultralytics")
    options = parser.parse_args()
    wanted = {name for title in options.experiments for name in TABLES.get(title, ())}
    if wanted:
        runs([(name, options.steps) for name in sorted(wanted)])  # All at once, so that no core waits.
    for experiment in options.experiments:
        print(experiment)
        jobs[experiment](experiment)
