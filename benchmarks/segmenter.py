"""Train on a data set's train split with the labels that each row allows, and score on its test split.

labels   all the labels that the set has
folders  only good or bad
few      only good or bad, and 30 bad images
unseen   without any image of one class, each in turn
"""

import time
from copy import replace
from pathlib import Path

import numpy as np
from common import Talk, arguments

import flawline
from flawline.core.boxes import intersections
from flawline.core.defects import Defects
from flawline.datasets.read import read_dataset
from flawline.evaluation.metrics import measure

FEW = 30


def only_sorted(sample):
    """Return a sample as it would come from a folder of good or of bad images, but with its physical part."""
    return replace(sample, defects=Defects())


def with_few_bad(samples):
    bad = [index for index, sample in enumerate(samples) if sample.status == "defective"]
    dropped = set(np.random.default_rng(0).permutation(bad)[FEW:].tolist())
    return [only_sorted(sample) for index, sample in enumerate(samples) if index not in dropped]


def trained(dataset, samples, options):
    start = time.monotonic()
    model = flawline.train(
        replace(dataset, samples=samples),
        minutes=options.minutes,
        preset=options.preset,
        max_ms=options.max_ms,
        progress=Talk(),
    )
    print(f"  {model.KIND}, trained in {time.monotonic() - start:.0f} s", flush=True)
    return model


def score(model, test):
    results = [model.inspect(sample.image) for sample in test]
    figures = measure(test, results)
    print(f"  AUROC {figures.auroc:.3f}, {figures.errors} errors, median {np.median([r.ms for r in results]):.0f} ms")
    print(f"  escapes {figures.escapes}\n  false rejects {figures.false_rejects}")
    if model.classes and figures.map is not None:
        print(f"  mAP {figures.map:.3f}, {figures.map_50:.3f} at 0.5, {figures.map_50_95:.3f} at 0.5:0.95")
        print("  AP:", {name: round(scored.ap, 2) for name, scored in figures.classes.items() if scored.truths})
    placed = [(s.defects, r.defects) for s, r in zip(test, results, strict=True) if len(s.defects) and len(r.defects)]
    if placed:
        hits = sum(intersections(found.boxes[:1], truth.boxes).any() for truth, found in placed)
        print(f"  the strongest finding touches a true box in {hits} of {len(placed)} rejected bad images", flush=True)


def without_each_class(dataset, train, test, options):
    """Print the share of each class's test images that a model rejects which has seen no image of that class."""
    shares = []
    for name in sorted({label for sample in train for label in sample.defects.labels}):
        model = trained(dataset, [sample for sample in train if name not in sample.defects.labels], options)
        unseen = [sample for sample in test if name in sample.defects.labels]
        rejected = sum(model.inspect(sample.image).verdict != "ok" for sample in unseen)
        print(f"  without {name}: {rejected} of its {len(unseen)} images rejected", flush=True)
        shares.append(rejected / len(unseen))
    print(f"  on average {np.mean(shares):.0%}")


def main():
    parser = arguments(__doc__)
    parser.add_argument("name", help="magnetic-tile or solar-cells")
    parser.add_argument("rows", nargs="+", choices=["labels", "folders", "few", "unseen"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--preset", default="auto")
    parser.add_argument("--max-ms", type=float)
    options = parser.parse_args()
    dataset = read_dataset(Path(options.data, options.name))
    train, test = ([sample for sample in dataset.samples if sample.split == split] for split in ("train", "test"))
    for row in options.rows:
        print(f"{options.name}, {row}", flush=True)
        if row == "unseen":
            without_each_class(dataset, train, test, options)
        else:
            samples = {"labels": train, "folders": list(map(only_sorted, train)), "few": with_few_bad(train)}[row]
            score(trained(dataset, samples, options), test)


if __name__ == "__main__":
    main()
