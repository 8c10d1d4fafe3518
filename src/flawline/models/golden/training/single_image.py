"""What one image says of how other good parts will differ: its grain, its background, and whether it is printed."""

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.imaging.silhouette import grown
from flawline.models.golden.template import Template
from flawline.models.golden.variation import DIRECTIONS, LEVELS, SPOTS, responses

_GRAIN_WINDOW_PX = 15
"""What a median of this width removes from a single image is its grain."""
_FEATURE_SHARE = 0.2
"""What stands out from its surroundings by this share of the exposure is print or a corner, and not grain."""
_FACE_SIGMAS, _RIM_SIGMAS = 7.0, 7.5
"""Limits in standard deviations of the one image's texture. The rim's highlights and shadows turn with the part."""
_RIM_PX = 4
"""Highlights and shadows lie this near the outline."""
_MAX_WIDENING = 2.5
"""Texture widens a limit to at most this many floors, so that plain defects are found on any part."""
_MEDIAN_TO_SIGMA = 0.675
_PRINT_WINDOW_SHARE = 0.1
"""Print is what a median over this share of the diagonal removes."""
_MIN_LETTERS, _MIN_LETTER_PIXELS = 6, 20
"""A part is printed if it has this many letters or words of that area."""
_MIN_LETTER_WINDING = 1.15
"""A letter's outline is this many times as long as its hull's. That of a hole or slot is no longer."""


def smoothed(template: Template) -> Array:
    """Return the template's mean without its grain."""
    smooth = cv2.medianBlur(cv2.convertScaleAbs(template.mean), _GRAIN_WINDOW_PX)
    return smooth.reshape(template.mean.shape).astype(np.float32)


def texture_limits(template: Template, floors: Array) -> tuple[Array, ...]:
    """Return each filter's limits for a template of one image: its `floors`, widened where the image has texture.

    Another part has other grain and lies on another piece of belt, so it differs by about as much as those vary here.
    """
    texture = template.mean - smoothed(template)
    plain = ~grown(np.abs(texture).max(2) > _FEATURE_SHARE * template.level, _GRAIN_WINDOW_PX // 2)
    filtered = responses(texture)
    if template.solid.any():
        face = grown(template.solid, -_RIM_PX)
        near_outline = grown(template.solid, _RIM_PX) & ~face
        beyond = np.maximum(_spreads(filtered, near_outline & plain), _spreads(filtered, ~face & ~near_outline & plain))
    else:
        face = template.zone
        beyond = np.zeros(len(filtered))
    on_face = _FACE_SIGMAS * _spreads(filtered, face & template.zone & plain)
    on_face, beyond = np.clip([on_face, np.maximum(on_face, _RIM_SIGMAS * beyond)], floors, _MAX_WIDENING * floors)
    return tuple(
        np.where(grown(face, -(2**level))[:: 2**level, :: 2**level], face_limit, rim_limit).astype(np.float32)
        for face_limit, rim_limit, level in zip(on_face, beyond, LEVELS, strict=False)
    )


def _spreads(filtered: list[Array], pixels: Array) -> Array:
    """Return each response's robust standard deviation on some boolean pixels."""
    spreads = np.zeros(len(filtered))
    for index, (response, level) in enumerate(zip(filtered, LEVELS, strict=False)):
        if len(values := response[pixels[:: 2**level, :: 2**level]]):
            spreads[index] = np.median(np.abs(values)) / _MEDIAN_TO_SIGMA
    # Another part's grain, and the highlights on its rim, may run another way.
    spreads[SPOTS : SPOTS + DIRECTIONS] = spreads[SPOTS : SPOTS + DIRECTIONS].max()
    return spreads


def is_printed(template: Template) -> bool:
    """Return whether a part's face bears lettering or the like. Cut-out shapes on a background are no print."""
    body = template.body
    if template.solid.any() and template.solid.sum() < 0.5 * body.sum():
        return False
    grey = cv2.convertScaleAbs(template.grey)
    window = min(int(_PRINT_WINDOW_SHARE * np.hypot(*grey.shape)), 254) | 1
    ink = cv2.absdiff(grey, cv2.medianBlur(grey, window)) > _FEATURE_SHARE * template.level
    ink &= grown(body, -_RIM_PX)
    marks = cv2.findContours(ink.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return sum(map(_is_lettering, marks)) >= _MIN_LETTERS


def _is_lettering(contour: Array) -> bool:
    hull = cv2.convexHull(contour)
    if cv2.contourArea(hull) < _MIN_LETTER_PIXELS:
        return False
    return cv2.arcLength(cv2.approxPolyDP(contour, 1, True), True) > _MIN_LETTER_WINDING * cv2.arcLength(hull, True)
