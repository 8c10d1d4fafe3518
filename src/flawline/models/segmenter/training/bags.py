"""What each kind of label says of a view's patches."""

from collections.abc import Sequence

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.datasets.splits import class_of_folder
from flawline.models.segmenter.training.head import UNNAMED, Bag
from flawline.models.segmenter.training.views import View

_BACKGROUND_WEIGHT = 0.5
"""Of a good image's. Around labelled defects lie some that were overlooked."""
_PRESUMED_GOOD_WEIGHT = 0.25
"""It is low, since a defect may cover the whole part."""


def bags_of(view: View, hints: Array, number: int, fold: int, weight: float, classes: Sequence[str]) -> list[Bag]:
    """Return the bags of the view with this `number`. Those of its defects share its `weight`.

    A good image is one good bag. Each outline is a defective bag, and the rest of its image a good one, except for the
    patches that touch a defect. A bad image without outlines is one defective bag, and the half of its patches with the
    lowest `hints` counts a little as good: every patch's features know something of the whole image, so the head could
    otherwise find the defect anywhere in it.
    """

    def index_of(name: str | None) -> int:
        return classes.index(name) if name in classes else UNNAMED

    by_hint = np.argsort(hints)
    if view.sample.status == "good":
        return [Bag(number, by_hint, fold, weight)]
    if not view.outlines:
        defective = Bag(number, by_hint, fold, weight, is_defective=True, label=index_of(class_of_folder(view.sample)))
        return [defective, Bag(number, by_hint[: len(by_hint) // 2], fold, _PRESUMED_GOOD_WEIGHT * weight)]
    share = weight / len(view.outlines)
    bags = [
        Bag(number, np.flatnonzero(patches), fold, share, is_defective=True, is_outlined=True, label=index_of(label))
        for label, patches in view.outlines
    ]
    covered = np.any([outline.patches for outline in view.outlines], axis=0)
    background = np.flatnonzero(cv2.dilate(covered.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0)
    if len(background):
        bags.append(Bag(number, background, fold, _BACKGROUND_WEIGHT * weight))
    return bags
