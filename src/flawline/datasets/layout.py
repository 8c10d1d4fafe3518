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
"""The side of a training crop in pixels. Smaller crops show more defects for the same work, if those are small."""
MAX_BOX_SIDE = 112
"""The longest side, in a level's own pixels, of a box that the level answers for. It leaves context in a crop."""
MAX_MISFIT = 1.15
"""The factor by which a box may lie outside a level's range and still be learned there."""
_LEVEL_STEP = 3
"""Each level is this many times smaller than the last."""
_MIN_BOX_SIDE = 0.75 * MAX_BOX_SIDE / _LEVEL_STEP
"""The shortest box of a coarser level, in its pixels. Neighbouring levels overlap, so that no size falls between."""
_SCALES = (1.0, 2 / 3, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8)
_TINY_DEFECT = 6
"""Pixels. Images are doubled if a class is mostly smaller, since it would fill less than a cell of the features."""
_MIN_DEFECT_SIZE = 12
_MIN_DEFECT_SIZE_WITH_TWIN = 16
"""The pixels that shrinking leaves a class's small defects. Beside a twin, detail is worth more than context."""
_MIN_DEFECT_WIDTH = 4
"""The pixels that shrinking leaves across the narrowest boxes: the backbone's finest stride."""
_SMALL_PERCENTILE = 10
_NARROWEST_PERCENTILE = 1
_LONGEST_PERCENTILE = 99
"""What counts as small, narrowest and longest, so that a few odd labels do not decide."""
_MIN_LONG_SHARE = 0.05
"""The share of a class's defects that must be long for it to be learned as chains."""
_MIN_PATCH_WIDTH = 40
"""The finest level's pixels. A class whose masks are wider on average is one of patches, and not of lines."""
_MEASURED_MASKS = 40
"""How many of a class's masks are drawn to measure that, which bounds the time."""
_MAX_TURNABLE_LOG_RATIO = 1
"""A class whose usual log of height over width lies further from 0 mostly lies one way."""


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
        """Return the layout in words, for messages."""

        def listed(values: Sequence[float]) -> str:
            return ", ".join(f"{value:.3g}" for value in values)

        anchors = f"anchor ratios {listed(self.ratios)}; anchor sizes {listed(self.sizes)} px"
        chains = f"; chains for long {', '.join(self.chained)}" if self.chained else ""
        return f"scales {listed(self.scales)}; crops of {self.crop} px; {anchors}{chains}"


def level_fit(boxes: Boxes, level: int, last: bool = False) -> Array:
    """Return how far each box, in the level's pixels, lies outside the level's range: a factor, 1 or less if inside.

    No box is too short for level 0, and none too long for the `last`.

    >>> level_fit(np.array([(0, 0, 56, 9), (0, 0, 224, 9), (0, 0, 7, 7)]), level=1).tolist()
    [0.5, 2.0, 4.0]
    """
    longest = box_sides(boxes).max(1)
    too_long = np.zeros(len(boxes)) if last else longest / MAX_BOX_SIDE
    too_short = _MIN_BOX_SIDE / np.maximum(longest, 1e-6) if level > 0 else 0
    return np.maximum(too_long, too_short)


def _finest_scale(defects: Defects, twin: bool) -> float:
    """Return the smallest scale that the smallest defects allow."""
    sizes = np.sqrt(box_areas(defects.boxes))
    by_class = [sizes[defects.labels == label] for label in set(defects.labels)]
    if min(map(np.median, by_class)) < _TINY_DEFECT:
        return 2.0
    smallest = min(np.percentile(class_sizes, _SMALL_PERCENTILE) for class_sizes in by_class)
    narrowest = np.percentile(box_sides(defects.boxes).min(1), _NARROWEST_PERCENTILE)
    min_size = _MIN_DEFECT_SIZE_WITH_TWIN if twin else _MIN_DEFECT_SIZE
    allowed = max(min_size / smallest, _MIN_DEFECT_WIDTH / narrowest)
    return min((scale for scale in _SCALES if scale >= allowed), default=1.0)


def _falling_scales(finest: float, longest: float, patch_sizes: Collection[float]) -> tuple[float, ...]:
    """From inside a broad patch nothing looks amiss, so the last scale shows its outline, and the longest box."""
    scales = [finest, finest / _LEVEL_STEP] if patch_sizes else [finest]
    while max([longest / MAX_MISFIT, *patch_sizes]) * scales[-1] > MAX_BOX_SIDE:
        scales.append(scales[-1] / _LEVEL_STEP)
    return tuple(scales)


def _often_long(defects: Defects, is_long: Array) -> list[str]:
    labels = sorted(set(defects.labels[is_long]))
    return [label for label in labels if is_long[defects.labels == label].mean() >= _MIN_LONG_SHARE]


def _broad_classes(long_defects: Defects, labels: Sequence[str], scale: float) -> dict[str, float]:
    """Return those of the `labels` that are patches, with the root of a small patch's area."""
    broad = {}
    for label in labels:
        defects = long_defects[long_defects.labels == label][:_MEASURED_MASKS]
        areas = [mask_pixels(defect.mask, *whole_pixels(defect.box)).sum() for defect in defects if defect.mask]
        if np.median(np.divide(areas, box_sides(defects.boxes).max(1))) * scale > _MIN_PATCH_WIDTH:
            broad[label] = float(np.sqrt(np.percentile(areas, _SMALL_PERCENTILE)))
    return broad


def _traced_classes(samples: Sequence[Sample], labels: Sequence[str], scale: float) -> dict[str, float]:
    """Return those of the `labels` whose long boxes each hold a line, with its usual margin."""
    margins = {label: line_margin(samples, label, MAX_BOX_SIDE / scale) for label in labels}
    return {label: margin for label, margin in margins.items() if margin is not None}


def _may_transpose(defects: Defects) -> bool:
    """A class that mostly lies one way, such as a missing warp thread, may be another class when turned."""
    widths, heights = box_sides(defects.boxes).T
    log_ratios = np.log(heights / widths)
    usual = [np.median(log_ratios[defects.labels == label]) for label in set(defects.labels)]
    return all(abs(log_ratio) < _MAX_TURNABLE_LOG_RATIO for log_ratio in usual)


def _anchors(boxes: Boxes, scales: Sequence[float], transpose: bool) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the ratios and sizes of the boxes as the levels that answer for them see them."""
    by_level = [boxes * scale for scale in scales]
    seen = np.concatenate([scaled[level_fit(scaled, level) <= 1] for level, scaled in enumerate(by_level)])
    if not len(seen):
        seen = by_level[-1]
    ratios = cluster_aspect_ratios(np.concatenate([seen, seen[:, [1, 0, 3, 2]]]) if transpose else seen)
    return tuple(ratios.tolist()), tuple(cluster_sizes(seen).tolist())


def choose_layout(samples: Sequence[Sample], scales: tuple[float, ...] | None = None, twin: bool = False) -> Layout:
    """Return the layout for samples' labelled defects, of which there must be one at least.

    `scales` are kept if given, and `twin` says that images come with good twins.
    Only to look for lines in long boxes are a few images read.
    """
    defects = Defects.concatenate([sample.defects for sample in samples])
    finest = scales[0] if scales else _finest_scale(defects, twin)
    lengths = box_sides(defects.boxes).max(1)
    is_long = lengths * finest > MAX_BOX_SIDE
    shaped = is_shaped(defects)

    masked = _often_long(defects, is_long & shaped)
    boxed = [label for label in _often_long(defects, is_long & ~shaped) if label not in masked]
    broad = _broad_classes(defects[is_long & shaped], masked, finest)
    traced = _traced_classes(samples, boxed, finest)
    linked = (np.isin(defects.labels, masked) & shaped) | np.isin(defects.labels, list(traced))

    longest_unlinked = float(np.percentile(np.where(linked, 0, lengths), _LONGEST_PERCENTILE))
    scales = scales or _falling_scales(finest, longest_unlinked, broad.values())
    transpose = _may_transpose(defects)
    ratios, sizes = _anchors(defects.boxes, scales, transpose)
    crop = _SMALL_CROP if np.percentile(lengths, _LONGEST_PERCENTILE) * finest < _SMALL_CROP / 2 else CROP
    return Layout(scales, ratios, sizes, transpose, crop, tuple(sorted([*masked, *traced])), broad, traced)
