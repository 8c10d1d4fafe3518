"""The appearance method on toys and magnetic-tile, beside anomalib's PatchCore and PaDiM on the same images."""

import json
import tempfile
from pathlib import Path

import numpy as np
from common import arguments, ask_peer, flawline_command

import flawline
from flawline.datasets.read import read_dataset
from flawline.evaluation.metrics import measure
from flawline.evaluation.statistics import auroc
from flawline.imaging.decode import read_image

parser = arguments(__doc__)
parser.add_argument("--peer", type=Path, help="a Python with anomalib")
parser.add_argument("--only", nargs="+", default=["toys", "magnetic-tile"])
options = parser.parse_args()

for name in options.only:
    samples = read_dataset(options.data / name).samples
    good = [str(sample.image) for sample in samples if sample.split == "train" and sample.status == "good"]
    test = [sample for sample in samples if sample.split != "train"]
    with tempfile.TemporaryDirectory() as work:
        _, seconds, memory = flawline_command("teach", *good, "-o", file := Path(work, "model.flaw"))
        print(
            f"{name}: taught from {len(good)} images in {seconds:.0f} s and {memory:.0f} MB;",
            f"{file.stat().st_size / 1e6:.1f} MB",
        )
        model = flawline.load(file)
        results = [model.inspect(read_image(sample.image)) for sample in test]
        figures, own = measure(test, results), np.median([result.ms for result in results])
        print(
            f"  Flawline: AUROC {figures.auroc:.3f}, {own:.0f} ms;",
            f"escapes {figures.escapes}; false rejects {figures.false_rejects}",
            flush=True,
        )
        Path(work, "job.json").write_text(json.dumps([good, [str(sample.image) for sample in test]]))
        bad = np.array([sample.status != "good" for sample in test])
        for peer, (scores, ms) in (
            ask_peer(options.peer, "anomalib_methods.py", Path(work, "job.json")) if options.peer else {}
        ).items():
            print(
                f"  {peer}: AUROC {auroc(np.array(scores)[~bad], np.array(scores)[bad]):.3f},",
                f"{ms:.0f} ms, {ms / own:.1f} times as long",
            )
