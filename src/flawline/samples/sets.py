"""Rendered data sets on disk."""

import tempfile
from pathlib import Path

import numpy as np

from flawline.core.parallel import map_in_order
from flawline.core.sample import Sample
from flawline.datasets.export import export
from flawline.imaging.decode import write_image
from flawline.samples.ceramic import SIZE, render_ceramic


def write_ceramic_set(folder: Path, images: int, seed: int) -> Path:
    """Write rendered ceramic, a quarter of it good, as a COCO data set in a new folder, and return its label file."""
    with tempfile.TemporaryDirectory() as scratch:

        def render(number: int) -> Sample:
            image, defects = render_ceramic(np.random.default_rng([seed, number]), 2 * (number % 4))
            write_image(path := Path(scratch, f"ceramic_{number:03}.png"), image)
            return Sample(path, "defective" if len(defects) else "good", defects, size=SIZE)

        export(map_in_order(render, range(images)), "coco", folder)
    return folder / "annotations.json"
