"""A commented recipe to start from. As written, it judges exactly as its models do."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from flawline.models.base import Model
from flawline.models.golden.model import GoldenModel
from flawline.recipes.read import FORMAT


def quoted(text: str) -> str:
    """Return text as a TOML string."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def starter_recipe(models: Mapping[Path, Model], folder: Path) -> str:
    """Return the text of a recipe that is to lie in `folder`."""
    paths = [
        os.path.relpath(path, folder) if path.resolve().drive == folder.resolve().drive else path.resolve()
        for path in models
    ]
    labels = list(dict.fromkeys(label for model in models.values() for label in model.labels))
    golden = next((model for model in models.values() if isinstance(model, GoldenModel)), None)
    unit = "mm" if any(model.scale for model in models.values()) else "px"
    return f"""\
# A Flawline recipe. Remove the # before each line that you need; docs/recipes.md explains them all.
format = {FORMAT}
models = [{", ".join(quoted(Path(path).as_posix()) for path in paths)}]

# Candidates with this score or more are defects.
# min_score = {min(models.values(), key=lambda model: not model.classes).rules.min_score:.3g}
{"# parts = 1" if golden else ""}

# Millimetres need a scale: this one, or one that `flawline calibrate` has stored in a model.
# [scale]
# mm_per_px = 0.05
# image_size = [640, 480]

# Zones {"follow the part, and are in pixels of the taught image" if golden else "are in pixels of the frame"}.
# [[zone]]
# name = "face"
# rect = [100, 100, 200, 150]

# [[zone]]
# name = "rim"
# edge_band_px = 10
# ignore = "inside"

# A defect passes only if a limit covers it and it keeps every limit that touches it. Any other rejects the part.
# Classes: {", ".join(map(quoted, labels))}
# [[limit]]
# class = {quoted(labels[0])}
# zone = "face"
# max_length_{unit} = 2
# max_count = 3
{"".join(_gauges(golden)) if golden else ""}"""


def _gauges(model: GoldenModel) -> list[str]:
    """Return a gauge for each of the first round holes."""
    part = model.variants[0]
    gauges: list[str] = []
    holes = (part.body & ~part.template.solid).astype(np.uint8) * part.template.solid.any()
    _, _, stats, centres = cv2.connectedComponentsWithStats(holes)
    for (_, _, width, height, area), centre in zip(
        stats[1:], centres[1:] - part.settings.anchor + part.settings.taught_at, strict=True
    ):
        if min(width, height) >= 6 and abs(width - height) <= 2 and abs(area / (width * height) - np.pi / 4) < 0.08:
            size, unit = (model.scale.mm_per_px, "mm") if model.scale else (1, "px")
            gauges.append(f"""
# [[gauge]]
# name = "hole {len(gauges) + 1}"
# hole = [{centre[0]:.0f}, {centre[1]:.0f}]
# unit = "{unit}"
# nominal = {size * (2 * np.sqrt(area / np.pi) + 0.6):.3g}
# minus = {size:.2g}
# plus = {size:.2g}
""")
    return gauges[:5]
