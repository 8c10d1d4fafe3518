"""A commented recipe to start from. As written, it judges exactly as its models do."""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from flawline.models.base import Model
from flawline.models.golden.model import GoldenModel
from flawline.recipes.read import FORMAT

_MAX_GAUGES = 5
"""A starter proposes a gauge for at most this many holes, so that it stays short."""
_MIN_HOLE_PX = 6
"""A narrower hole has too few edge pixels to be worth a gauge."""
_MAX_OVALITY_PX = 2
"""A hole is taken for round if the sides of its box differ by no more than this."""
_MAX_FILL_ERROR = 0.08
"""A round hole fills pi/4 of its box, to within this share of the box."""
_HOLE_MARGIN_PX = 0.6
"""Added to the diameter that a hole's pixels give, since they leave out some of its blurred edge."""


def quoted(text: str) -> str:
    r"""Return text as a TOML string.

    >>> print(quoted('3" pipe'))
    "3\" pipe"
    """
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def starter_recipe(models: Mapping[Path, Model], folder: Path) -> str:
    """Return the text of a recipe that is to lie in `folder`, for the models by their files' paths."""
    paths = [
        os.path.relpath(path, folder) if path.resolve().drive == folder.resolve().drive else path.resolve()
        for path in models
    ]
    labels = list(dict.fromkeys(label for model in models.values() for label in model.labels))
    golden = next((model for model in models.values() if isinstance(model, GoldenModel)), None)
    unit = "mm" if any(model.scale for model in models.values()) else "px"
    leading = min(models.values(), key=lambda model: not model.classes)
    return f"""\
# A Flawline recipe. Remove the # before each line that you need; docs/recipes.md explains them all.
format = {FORMAT}
models = [{", ".join(quoted(Path(path).as_posix()) for path in paths)}]

# Candidates with this score or more are defects.
# min_score = {leading.rules.min_score:.3g}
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


def _gauges(model: GoldenModel) -> Iterator[str]:
    """Yield a commented gauge for each of the first round holes, with a tolerance of one pixel."""
    units_per_px, unit = (model.scale.mm_per_px, "mm") if model.scale else (1, "px")
    for number, (x, y, diameter) in enumerate(islice(_round_holes(model), _MAX_GAUGES), 1):
        yield f"""
# [[gauge]]
# name = "hole {number}"
# hole = [{x:.0f}, {y:.0f}]
# unit = "{unit}"
# nominal = {units_per_px * diameter:.3g}
# minus = {units_per_px:.2g}
# plus = {units_per_px:.2g}
"""


def _round_holes(model: GoldenModel) -> Iterator[tuple[float, float, float]]:
    """Yield the x, y and diameter of each round hole of the first variant, in pixels of the taught image."""
    variant = model.variants[0]
    if not variant.template.solid.any():
        return
    holes = (variant.body & ~variant.template.solid).astype(np.uint8)
    _, _, stats, centres = cv2.connectedComponentsWithStats(holes)
    centres = centres - variant.settings.anchor + variant.settings.taught_at
    for (_, _, width, height, area), (x, y) in zip(stats[1:], centres[1:], strict=True):
        fill_error = abs(area / (width * height) - np.pi / 4)
        is_round = abs(width - height) <= _MAX_OVALITY_PX and fill_error < _MAX_FILL_ERROR
        if is_round and min(width, height) >= _MIN_HOLE_PX:
            yield x, y, 2 * np.sqrt(area / np.pi) + _HOLE_MARGIN_PX
