"""Choosing the method for `--method auto`."""

from collections.abc import Sequence

import numpy as np

from flawline.core.types import Array
from flawline.models.appearance.training.limits import LEAST_PARTS
from flawline.models.golden.training.part import NotOnePart, first_draft
from flawline.models.options import TeachingImage, spread_over

_TRIED = 10
_RIGID = 0.85


def choose_method(shots: Sequence[TeachingImage], region: Array | None) -> tuple[str, str]:
    """Return the method and the reason for it. Raise if the images show several rigid parts."""
    if len(shots) < LEAST_PARTS:
        return "aligned", f"appearance needs at least {LEAST_PARTS} images"
    tried = spread_over(shots, _TRIED)
    usual, clear = 0.0, False
    # The first image may be the odd one.
    for start in range(1 if region is not None else 2):
        try:
            draft = first_draft(tried[start], region, None, len(shots))
        except NotOnePart:
            continue
        others = [shot for index, shot in enumerate(tried) if index != start]
        scores = np.array([max((own.fit for own in draft.sight(shot, 0.5)), default=0) for shot in others])
        usual = max(usual, float(np.percentile(scores, 60)))
        clear |= bool(draft.template.solid.any() and scores.max() > 0.95 and (scores == 0).mean() >= 0.5)
        if usual >= _RIGID:
            break
    if usual >= _RIGID or clear:
        return "aligned", "the images agree as one rigid part" if usual >= _RIGID else "the images show rigid parts"
    return "appearance", f"the images are not of one rigid part: only {usual:.0%} of its edges recur"
