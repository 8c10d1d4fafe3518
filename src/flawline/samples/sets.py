"""Rendered data sets on disk."""

import tempfile
from pathlib import Path

import numpy as np

from flawline.core.parallel import map_in_order
from flawline.core.sample import Sample
from flawline.datasets.export import export
from flawline.imaging.decode import write_image
from flawline.samples.ceramic import SIZE, render_ceramic
from flawline.samples.metal import FLAWS, render_bracket


def write_ceramic_set(folder: Path, images: int, seed: int) -> Path:
    """Write rendered ceramic, a quarter of it good, as a COCO data set in a new folder, and return its label file."""
    with tempfile.TemporaryDirectory() as scratch:

        def render(number: int) -> Sample:
            image, defects = render_ceramic(np.random.default_rng([seed, number]), 2 * (number % 4))
            write_image(path := Path(scratch, f"ceramic_{number:03}.png"), image)
            return Sample(path, "defective" if len(defects) else "good", defects, size=SIZE)

        export(map_in_order(render, range(images)), "coco", folder)
    return folder / "annotations.json"


def write_bracket_set(folder: Path) -> None:
    """Write rendered brackets: ten in teach/, and twelve each in test/good/ and test/bad/."""
    places = [("teach", None)] * 10 + [("test/good", None)] * 12 + [("test/bad", flaw) for flaw in FLAWS] * 4
    for number, (place, flaw) in enumerate(places):
        image = render_bracket(np.random.default_rng(number), flaw, 40).image
        write_image(folder / place / f"{flaw or 'good'}_{number:02}.png", image, durable=False)
