"""One golden image as every image's twin, laid over it by the locator. This joins the two papers."""

from collections.abc import Callable

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Image
from flawline.imaging.light import to_grey
from flawline.locate.learn import learn_locator
from flawline.locate.locator import pose_matrix, pyramid

_MIN_MATCH_SCORE = 0.5
"""The locator's least score, from 0 to 1. It leaves room for a part with large defects."""


def golden_image(golden: Image, name: object = "the golden image") -> Callable[[Image], Image]:
    """Return a function from a working image to the uint8 grey `golden` one, moved and turned to lie on it.

    Raises FlawlineError, citing `name`, if it has no edges. The function raises it for an image without the part.
    """
    anchor = (np.array(golden.shape[::-1]) - 1) / 2
    if (locator := learn_locator(golden, np.ones(golden.shape, bool), anchor)) is None:
        raise FlawlineError(name, "has no edges to align it by", "Train without --reference, or give a folder of twins")

    def twin(working: Image) -> Image:
        if not (poses := locator.locate(pyramid(to_grey(working), locator.top), _MIN_MATCH_SCORE)):
            raise FlawlineError(name, "is not found in the image", "Check that the part is in view")
        return cv2.warpAffine(
            golden, pose_matrix(poses[0], anchor), working.shape[1::-1], borderMode=cv2.BORDER_REPLICATE
        )

    return twin
