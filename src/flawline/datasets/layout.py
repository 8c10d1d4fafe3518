"""Choosing the scales, and the anchors, at which a detector looks at a data set."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flawline.core.boxes import box_areas, box_sides, whole_pixels
from flawline.core.defects import Defects
from flawline.core.masks import mask_pixels
from flawline.core.sample import Sample
from flawline.core.types import Array, Boxes
from flawline.datasets.anchors import cluster_aspect_ratios, cluster_sizes
from flawline.datasets.tracing import is_shaped, line_margin

CROP = 160
_SMALL_CROP = 128
LONGEST = 112
"""The longest side, in a level's own pixels, of a box that the level answers for."""
_LEVEL_STEP = 3
_SHORTEST = 0.75 * LONGEST / _LEVEL_STEP
_BROAD = 40
_MEASURED = 40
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
    chained: tuple[str, ...] = ()
    """The classes with long defects of known shape, which are learned as chains too."""
    broad: Mapping[str, float] = field(default_factory=dict)
    """Those of them that are patches and not lines, with the root of a small patch's area. All scales see these."""
    traced: Mapping[str, float] = field(default_factory=dict)
    """Those whose shape is a line found inside each box, with the usual margin between the two."""

    def describe(self) -> str:
        def listed(values: Sequence[float]) -> str:
            return ", ".join(f"{value:.3g}" for value in values)

        anchors = f"anchor ratios {listed(self.ratios)}; anchor sizes {listed(self.sizes)} px"
        chains = f"; chains for long {', '.join(self.chained)}" if self.chained else ""
        return f"scales {listed(self.scales)}; crops of {self.crop} px; {anchors}{chains}"


def level_fit(boxes: Boxes, level: int, last: bool = False) -> Array:
    """Return how far each box, in the level's pixels, lies outside the level's range: a factor, 1 or less if inside."""
    longest = box_sides(boxes).max(1)
    too_long = np.zeros(len(boxes)) if last else longest / LONGEST
    return np.maximum(too_long, _SHORTEST / np.maximum(longest, 1e-6) if level > 0 else 0)


def _finest_scale(defects: Defects, twin: bool) -> float:
    """Return the smallest scale that the smallest defects allow. Beside a twin, detail is worth more than context."""
    sizes = np.sqrt(box_areas(defects.boxes))
    by_class = [sizes[defects.labels == label] for label in set(defects.labels)]
    if min(np.median(sizes) for sizes in by_class) < 6:
        return 2.0
    allowed = max(
        (16 if twin else 12) / min(np.percentile(sizes, 10) for sizes in by_class),
        4 / np.percentile(box_sides(defects.boxes).min(1), 1),
    )
    return min((scale for scale in _SCALES if scale >= allowed), default=1.0)


def _falling_scales(finest: float, longest: float, broad: Collection[float]) -> tuple[float, ...]:
    """From inside a broad patch nothing looks amiss, so the last scale shows its outline, and the longest box."""
    scales = [finest, finest / _LEVEL_STEP] if broad else [finest]
    while max([longest / 1.15, *broad]) * scales[-1] > LONGEST:
        scales.append(scales[-1] / _LEVEL_STEP)
    return tuple(scales)


def _often(defects: Defects, among: Array) -> list[str]:
    """Return the classes of which at least one defect in twenty is `among`."""
    return [name for name in sorted(set(defects.labels[among])) if among[defects.labels == name].mean() >= 0.05]


def _broad_classes(long: Defects, chained: Sequence[str], scale: float) -> dict[str, float]:
    broad = {}
    for name in chained:
        own = long[long.labels == name][:_MEASURED]
        areas = np.array([mask_pixels(one.mask, *whole_pixels(one.box)).sum() for one in own if one.mask])
        if np.median(areas / box_sides(own.boxes).max(1)) * scale > _BROAD:
            broad[name] = float(np.sqrt(np.percentile(areas, 10)))
    return broad


def choose_layout(samples: Sequence[Sample], scales: tuple[float, ...] | None = None, twin: bool = False) -> Layout:
    """Return the layout for samples' labelled defects. Only to look for lines in long boxes are a few images read."""
    defects = Defects.concatenate([sample.defects for sample in samples])
    finest, sides = scales[0] if scales else _finest_scale(defects, twin), box_sides(defects.boxes)
    long, shaped = sides.max(1) * finest > LONGEST, is_shaped(defects)
    drawn = _often(defects, long & shaped)
    broad = _broad_classes(defects[long & shaped], drawn, finest)
    margins = {
        name: line_margin(samples, name, LONGEST / finest)
        for name in _often(defects, long & ~shaped)
        if name not in drawn
    }
    traced = {name: margin for name, margin in margins.items() if margin is not None}
    linked = (np.isin(defects.labels, drawn) & shaped) | np.isin(defects.labels, list(traced))
    scales = scales or _falling_scales(finest, float(np.percentile(sides.max(1) * ~linked, 99)), broad.values())
    levels = [defects.boxes * scale for scale in scales]
    boxes = np.concatenate([boxes[level_fit(boxes, level) <= 1] for level, boxes in enumerate(levels)])
    boxes = boxes if len(boxes) else levels[-1]
    upright = np.log(sides[:, 1] / sides[:, 0])
    # A class that mostly lies one way, such as a missing warp thread, may be another class when turned.
    transpose = all(abs(np.median(upright[defects.labels == label])) < 1 for label in set(defects.labels))
    ratios = cluster_aspect_ratios(np.concatenate([boxes, boxes[:, [1, 0, 3, 2]]]) if transpose else boxes)
    # Smaller crops show more defects for the same work.
    crop = _SMALL_CROP if np.percentile(sides.max(1), 99) * scales[0] < _SMALL_CROP / 2 else CROP
    anchors = tuple(ratios.tolist()), tuple(cluster_sizes(boxes).tolist())
    return Layout(scales, *anchors, transpose, crop, tuple(sorted([*drawn, *traced])), broad, traced)
