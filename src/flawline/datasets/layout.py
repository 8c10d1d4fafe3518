"""Choosing the scales, and the anchors, at which a detector looks at a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flawline.core.boxes import box_areas, box_sides, whole_pixels
from flawline.core.defects import Defects
from flawline.core.masks import Mask, Polygons, mask_pixels
from flawline.core.types import Array, Boxes
from flawline.datasets.anchors import cluster_aspect_ratios, cluster_sizes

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


def is_shaped(defects: Defects) -> Array:
    """Return which defects have a mask that says more than their box; some tools export each box as a polygon."""

    def shaped(mask: Mask | None) -> bool:
        if isinstance(mask, Polygons) and len(mask.rings) == 1:
            return max(len(np.unique(values.round(1))) for values in mask.rings[0].T) > 2
        return mask is not None

    return np.array([shaped(mask) for mask in defects.masks], bool)


def choose_scales(defects: Defects, chained: Sequence[str] = (), twin: bool = False) -> tuple[float, ...]:
    """Return falling scales: the first as small as the smallest defects allow, the last fitting the largest box.

    Defects that are learned as chains need fit no level. Beside a twin, detail is worth more than context.
    """
    sides, sizes = box_sides(defects.boxes), np.sqrt(box_areas(defects.boxes))
    by_class = [sizes[defects.labels == label] for label in set(defects.labels)]
    if min(np.median(sizes) for sizes in by_class) < 6:
        scales = [2.0]
    else:
        allowed = max(
            (16 if twin else 12) / min(np.percentile(sizes, 10) for sizes in by_class),
            4 / np.percentile(sides.min(1), 1),
        )
        scales = [min((scale for scale in _SCALES if scale >= allowed), default=1.0)]
    longest = np.where(np.isin(defects.labels, chained) & is_shaped(defects), 0, sides.max(1))
    while np.percentile(longest, 99) * scales[-1] > 1.15 * LONGEST:
        scales.append(scales[-1] / _LEVEL_STEP)
    return tuple(scales)


def _broad_classes(long: Defects, chained: Sequence[str], scale: float) -> dict[str, float]:
    broad = {}
    for name in chained:
        own = long[long.labels == name][:_MEASURED]
        areas = np.array([mask_pixels(one.mask, *whole_pixels(one.box)).sum() for one in own if one.mask])
        if np.median(areas / box_sides(own.boxes).max(1)) * scale > _BROAD:
            broad[name] = float(np.sqrt(np.percentile(areas, 10)))
    return broad


def choose_layout(defects: Defects, scales: tuple[float, ...] | None = None, twin: bool = False) -> Layout:
    """Return the layout for a data set's labelled defects, all in one table."""
    finest = (scales or choose_scales(defects, (), twin))[0]
    long = defects[(box_sides(defects.boxes).max(1) * finest > LONGEST) & is_shaped(defects)]
    chained = tuple(
        sorted(
            name for name in set(long.labels) if (long.labels == name).sum() >= 0.05 * (defects.labels == name).sum()
        )
    )
    broad = _broad_classes(long, chained, finest)
    if scales is None:
        scales = choose_scales(defects, chained, twin)
        # From inside a large patch nothing looks amiss: some level must see its outline whole.
        while broad and (len(scales) == 1 or max(broad.values()) * scales[-1] > LONGEST):
            scales = (*scales, scales[-1] / _LEVEL_STEP)
    levels = [defects.boxes * scale for scale in scales]
    boxes = np.concatenate([boxes[level_fit(boxes, level) <= 1] for level, boxes in enumerate(levels)])
    boxes = boxes if len(boxes) else levels[-1]
    sides = box_sides(defects.boxes)
    upright = np.log(sides[:, 1] / sides[:, 0])
    # A class that mostly lies one way, such as a missing warp thread, may be another class when turned.
    transpose = all(abs(np.median(upright[defects.labels == label])) < 1 for label in set(defects.labels))
    ratios = cluster_aspect_ratios(np.concatenate([boxes, boxes[:, [1, 0, 3, 2]]]) if transpose else boxes)
    # Smaller crops show more defects for the same work.
    crop = _SMALL_CROP if np.percentile(sides.max(1), 99) * scales[0] < _SMALL_CROP / 2 else CROP
    return Layout(scales, tuple(ratios.tolist()), tuple(cluster_sizes(boxes).tolist()), transpose, crop, chained, broad)
