"""Looking at the images that `--add` is to take in, since whatever they show passes from then on."""

from collections.abc import Sequence

import cv2
import numpy as np

from flawline.core.defects import SIZE_NAMES, score_of
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.progress import Progress
from flawline.models.base import Model
from flawline.models.golden.marks import DEFORMED, DISPLACED, EXTRA, MISSING, SHADE, STRAY
from flawline.models.teaching.known_bad import NamedImage

_PLAIN_SCORE = score_of(3.0)
"""Good parts that are wrongly rejected lie near their limit, and seldom at three times it."""
_BROKEN_SHAPE, _BROKEN_SURFACE = 0.01, 0.03
"""The share of a part that plain defects of its shape, or of any kind, cover on one that is plainly broken."""


def review_additions(model: Model, images: Sequence[NamedImage], progress: Progress) -> None:
    """Say which defects the model will learn to pass. Raise FlawlineError for a part that is plainly broken."""
    rejected = [(name, result) for name, source in images if (result := model.inspect(source)).defects]
    for name, result in rejected:
        if _plainly_broken(result):
            cause = f"shows a plainly broken part ({'; '.join(result.reasons)})"
            remedy = "Leave it out. If such parts are good, teach a new model, or pass --variant for a rigid part"
            raise FlawlineError(name, cause, remedy)
    for name, result in rejected:
        progress.say(f"{name} was rejected ({'; '.join(result.reasons)}). Parts like it will pass from now on.")


def _plainly_broken(result: Inspection) -> bool:
    defects = result.defects
    # Another shade covers the whole part, and clutter none of it: neither is a breakage.
    plain = defects[(defects.scores >= _PLAIN_SCORE) & ~np.isin(defects.labels, (SHADE, STRAY))]
    outlines = [part.outline.astype(np.float32) for part in result.parts if part.outline is not None]
    part_area = max(map(cv2.contourArea, outlines), default=np.prod(result.size or 1))
    shares = plain.sizes[:, SIZE_NAMES.index("area_px")] / part_area
    of_shape = np.isin(plain.labels, (MISSING, EXTRA, DISPLACED, DEFORMED))
    return bool(shares[of_shape].sum() > _BROKEN_SHAPE or shares.sum() > _BROKEN_SURFACE)


def check_covered(model: Model, added: Sequence[NamedImage], some_left_out: bool) -> None:
    """Raise FlawlineError if the model cannot inspect an image that it took in; with `some_left_out`, any of them."""
    faulty = [(name, faults) for name, source in added if (faults := model.inspect(source).faults)]
    if len(faulty) >= (len(added) if some_left_out else 1):
        name, faults = faulty[0]
        raise FlawlineError(name, f"cannot be added ({faults[0]})", "Leave it out, or teach a new model")
