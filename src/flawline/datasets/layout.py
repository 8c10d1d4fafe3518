"""Choosing the scales, and the anchors, at which a detector looks at a data set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flawline.core.boxes import box_areas, box_sides
from flawline.core.defects import Defects
from flawline.core.types import Array, Boxes
from flawline.datasets.anchors import cluster_aspect_ratios, cluster_sizes

CROP = 160
LONGEST = 112
"""The longest side, in a level's own pixels, of a box that the level answers for."""
_LEVEL_STEP = 3
_SHORTEST = 0.75 * LONGEST / _LEVEL_STEP
_SCALES = (1.0, 2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8)


@dataclass(frozen=True)
class Layout:
    """The image is looked at once at each scale; anchors are in a level's own pixels."""

    scales: tuple[float, ...]
    ratios: tuple[float, ...]
    sizes: tuple[float, ...]
    transpose: bool
    """Whether quarter turns keep every class's look, and so may augment."""
    crop: int = CROP

    def describe(self) -> str:
        def listed(values: Sequence[float]) -> str:
            return ", ".join(f"{value:.3g}" for value in values)

        return (
            f"scales {listed(self.scales)}; anchor ratios {listed(self.ratios)}; anchor sizes {listed(self.sizes)} px"
        )


def level_fit(boxes: Boxes, level: int, levels: int) -> Array:
    """Return how far each box, in the level's pixels, lies outside the level's range: a factor, 1 or less if inside."""
    longest = box_sides(boxes).max(1)
    too_long = longest / LONGEST if level < levels - 1 else np.zeros(len(boxes))
    return np.maximum(too_long, _SHORTEST / np.maximum(longest, 1e-6) if level > 0 else 0)


def choose_scales(defects: Defects) -> tuple[float, ...]:
    """Return falling scales: the first as small as the smallest defects allow, the last fitting the largest."""
    sides, sizes = box_sides(defects.boxes), np.sqrt(box_areas(defects.boxes))
    by_class = [sizes[defects.labels == label] for label in set(defects.labels)]
    if min(np.median(sizes) for sizes in by_class) < 6:
        scales = [2.0]
    else:
        allowed = max(14 / min(np.percentile(sizes, 10) for sizes in by_class), 4 / np.percentile(sides.min(1), 1))
        scales = [min((scale for scale in _SCALES if scale >= allowed), default=1.0)]
    while np.percentile(sides.max(1), 99) * scales[-1] > 1.15 * LONGEST:
        scales.append(scales[-1] / _LEVEL_STEP)
    return tuple(scales)


def choose_layout(defects: Defects, scales: tuple[float, ...] | None = None) -> Layout:
    """Return the layout for a data set's labelled defects, all in one table."""
    scales = scales or choose_scales(defects)
    levels = [defects.boxes * scale for scale in scales]
    boxes = np.concatenate([boxes[level_fit(boxes, level, len(scales)) <= 1] for level, boxes in enumerate(levels)])
    sides = box_sides(defects.boxes)
    upright = np.log(sides[:, 1] / sides[:, 0])
    # A class that mostly lies one way, such as a missing warp thread, may be another class when turned.
    transpose = all(abs(np.median(upright[defects.labels == label])) < 1 for label in set(defects.labels))
    ratios = cluster_aspect_ratios(np.concatenate([boxes, boxes[:, [1, 0, 3, 2]]]) if transpose else boxes)
    return Layout(scales, tuple(ratios.tolist()), tuple(cluster_sizes(boxes).tolist()), transpose)
