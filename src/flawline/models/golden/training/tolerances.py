"""Learning from aligned good parts how much they vary."""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.evaluation.outliers import limit_of
from flawline.imaging.silhouette import grown
from flawline.models.golden.template import Patch, Template
from flawline.models.golden.training.single_image import smoothed, texture_limits
from flawline.models.golden.variation import (
    DIRECTIONS,
    FLOORS,
    LEVELS,
    SPOTS,
    Variation,
    responses,
    sample_places,
    spreads,
)

_TRIAL_SIGMAS = 4.5
"""Parts that are left out are measured against limits of this many standard deviations."""
_MIN_SIGMAS = 6.8
"""A part has some hundred thousand places at which its grain may peak."""
_FALSE_REJECTS = 0.005
"""The share of good parts that the limits are meant to reject."""
_MAX_EXTRAPOLATION = 1.5
"""Limits stand at most this many times as far out as the worst part that was left out."""
_ENOUGH_PARTS = 4
"""From this many parts, those left out in turn say more than the floors do."""
_FLOOR_EXPONENT, _MIN_FLOOR_SHARE = -0.3, 0.5
"""The floors fall with this power of the number of parts, whose mean is ever cleaner, down to this share."""
_SHEEN_REMAINDER = 0.075
"""Floors of flexible parts are higher by this share of the exposure: a wide median leaves the crest of a sheen."""
_SEEN_ALLOWANCE = 1.2
"""A limit is at least this many times what any good part showed at that place."""
_ROUGHER, _ROUGHER_THAN_ONE = 1.3, 2
"""A good part's grain may be this many times that of the roughest taught part, or of the only one."""
_MIN_SHADE_LIMIT, _SHADE_ALLOWANCE = 0.2, 1.6
"""A part's shade may differ by this share of the exposure, or by this many times what the taught parts' did."""
_RIM_PX = 3
"""The rim reaches this far into the flat surface."""


class Tolerances(NamedTuple):
    """What good parts showed. `PartSettings` explains `shade_limit`."""

    template: Template
    variation: Variation
    shade_limit: float
    peaks: Array
    """Each part's worst difference when it was left out, as a multiple of the limits that the others gave."""


def averaged(template: Template, patches: Sequence[Patch], median: bool = False) -> Template:
    """Return the template with the mean or median of the patches, each brought to the template's light."""
    plains = (template.difference(patch).plain for patch in patches)
    if median:
        return replace(template, mean=template.mean + np.median([plain.astype(np.float16) for plain in plains], axis=0))
    return replace(template, mean=template.mean + sum(plains) / np.float32(len(patches)))


def learn_tolerances(
    template: Template, patches: Sequence[Patch], added: Sequence[int] = (), median: bool = False
) -> Tolerances:
    """Return limits that every patch passes. The indices `added` by hand widen them only where they differ.

    A bad part leaves its mark in the mean, and so in how the others vary. Against the `median` its peak stands out.
    """
    count = len(patches)
    template = averaged(template, patches, median)
    squares, grains, shades = _statistics(template, patches, median)
    roughest = np.max(grains, axis=0) * (_ROUGHER if count > 1 else _ROUGHER_THAN_ONE)
    # The grain of another part may run another way.
    roughest[SPOTS : SPOTS + DIRECTIONS] = roughest[SPOTS : SPOTS + DIRECTIONS].max()
    floor_share = max(_MIN_FLOOR_SHARE, count**_FLOOR_EXPONENT)
    floors = FLOORS + _SHEEN_REMAINDER if template.flexible else FLOORS * floor_share
    floors = (floors * template.level)[: len(squares)].astype(np.float32)
    shade_limit = max(_MIN_SHADE_LIMIT, _SHADE_ALLOWANCE * max(shades))
    if count == 1:
        limits = texture_limits(template, floors)
        return Tolerances(template, Variation(limits, _MIN_SIGMAS, roughest), shade_limit, np.zeros(1))

    face = grown(template.surface, -_RIM_PX)
    rule = _LimitRule(face, template.zone & ~face, floors, roughest)
    inner_face = grown(face[::2, ::2], -2)
    face_peaks, peaks = np.zeros(count), np.zeros(count)
    largest = [np.zeros_like(total) for total in squares]
    for index, (filtered, _) in enumerate(_left_out(template, patches, median)):
        if count > 2:
            others = [total - np.square(response) for total, response in zip(squares, filtered, strict=True)]
            largest = [np.maximum(most, np.abs(response)) for most, response in zip(largest, filtered, strict=True)]
        else:
            # Two parts differ from each other alike, so neither is a witness for the other.
            others = [np.zeros_like(total) for total in squares]
        strength = rule.variation(others, count - 1, _TRIAL_SIGMAS, _TRIAL_SIGMAS).strength(filtered, grains[index])
        face_peaks[index] = strength.max(initial=0, where=inner_face)
        peaks[index] = strength.max()
    variation = rule.variation(squares, count, _sigmas_for(face_peaks, added), _sigmas_for(peaks, added))
    limits = tuple(
        np.maximum(limit, _SEEN_ALLOWANCE * cv2.dilate(most, np.ones((3, 3), np.uint8)))
        for limit, most in zip(variation.limits, largest, strict=True)
    )
    return Tolerances(template, replace(variation, limits=limits), shade_limit, peaks)


def _statistics(
    template: Template, patches: Sequence[Patch], median: bool
) -> tuple[list[Array], list[Array], list[float]]:
    """Return each filter's summed squared responses to the parts left out, and each part's grain and shade."""
    places = sample_places(template.surface)
    squares: list[Array] = []
    grains, shades = [], []
    for filtered, shade in _left_out(template, patches, median):
        totals = squares or [np.zeros_like(response) for response in filtered]
        squares = [total + np.square(response) for total, response in zip(totals, filtered, strict=True)]
        grains.append(spreads(filtered, places))
        shades.append(abs(shade))
    return squares, grains, shades


def _left_out(template: Template, patches: Sequence[Patch], median: bool) -> Iterator[tuple[list[Array], float]]:
    """Yield each patch's responses and shade against the mean of the others, or against a template that is a median."""
    for patch in patches:
        if len(patches) == 1:
            # With nothing to compare it to, the part's own fine texture stands for how another would differ.
            others = smoothed(template)
        elif median:
            others = template.mean
        else:
            others = template.mean - template.difference(patch).plain / np.float32(len(patches) - 1)
        difference = replace(template, mean=others, flexible=template.flexible and len(patches) > 1).difference(patch)
        yield responses(difference.excess), difference.shade


def _sigmas_for(peaks: Array, added: Sequence[int]) -> float:
    """Return how many standard deviations the limits need, given the peaks of the parts left out."""
    peaks = np.delete(peaks, list(added))
    if len(peaks) < _ENOUGH_PARTS:
        return _MIN_SIGMAS
    needed = min(limit_of(peaks, _FALSE_REJECTS), _MAX_EXTRAPOLATION * float(peaks.max()))
    return max(_MIN_SIGMAS, _TRIAL_SIGMAS * needed)


@dataclass(frozen=True)
class _LimitRule:
    """Turns squared responses into limits.

    Shadows, highlights and the belt make the `rim` vary less regularly than the `face`: each has its own scale.
    """

    face: Array
    rim: Array
    floors: Array
    roughest: Array

    def variation(self, squares: Sequence[Array], parts: int, face_sigmas: float, rim_sigmas: float) -> Variation:
        limits = []
        for total, floor, level in zip(squares, self.floors, LEVELS, strict=False):
            face, rim = (pixels[:: 2**level, :: 2**level] for pixels in (self.face, self.rim))
            spread = _spread_map(total / np.float32(parts), 5 if level else 7)
            usual_on_rim = np.median(spread[rim]) if rim.any() else 0
            limit = np.where(face, face_sigmas * spread, rim_sigmas * np.maximum(spread, usual_on_rim))
            limits.append(np.maximum(limit, floor).astype(np.float32))
        return Variation(tuple(limits), face_sigmas, self.roughest)


def _spread_map(mean_square: Array, window_side: int) -> Array:
    """A few parts show only some of the places where parts differ, so each place borrows from its neighbours."""
    window = np.ones((window_side, window_side), np.uint8)
    return np.sqrt(np.maximum(cv2.dilate(cv2.blur(mean_square, window.shape), window), 0))
