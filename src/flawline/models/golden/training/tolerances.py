"""Learning from aligned good parts how much they vary."""

from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array
from flawline.evaluation.outliers import limit_of
from flawline.imaging.silhouette import grown
from flawline.models.golden.template import Patch, Template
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

_SIGMAS = 4.5
_LEAST_SIGMAS = 6.8
"""A part has some hundred thousand places at which its grain may peak."""
_LEAST_SHADE = 0.2
_ENOUGH = 4
"""From this many parts, those left out in turn say more than the floors do."""


class Tolerances(NamedTuple):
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


def _left_out(template: Template, patches: Sequence[Patch], median: bool) -> Iterator[tuple[list[Array], float]]:
    """Yield each patch's responses and shade against the mean of the others, or against a template that is a median."""
    for patch in patches:
        if len(patches) == 1:
            # With nothing to compare it to, the part's own fine texture stands for how another would differ.
            others = (
                cv2.medianBlur(cv2.convertScaleAbs(template.mean), 15).reshape(template.mean.shape).astype(np.float32)
            )
        else:
            others = (
                template.mean
                if median
                else template.mean - template.difference(patch).plain / np.float32(len(patches) - 1)
            )
        difference = replace(template, mean=others).difference(patch)
        yield responses(difference.excess), difference.shade


def _spread_map(mean_square: Array, level_reach: int) -> Array:
    """A few parts show only some of the places where parts differ, so each place borrows from its neighbours."""
    window = np.ones((level_reach, level_reach), np.uint8)
    return np.sqrt(np.maximum(cv2.dilate(cv2.blur(mean_square, window.shape), window), 0))


def learn_tolerances(
    template: Template, patches: Sequence[Patch], added: Sequence[int] = (), median: bool = False
) -> Tolerances:
    """Return limits that every patch passes. Those `added` by hand widen them only where they differ.

    A bad part leaves its mark in the mean, and so in how the others vary. Against the `median` its peak stands out.
    """
    count, places = len(patches), sample_places(template.surface)
    template = averaged(template, patches, median)
    squares: list[Array] = []
    own_spreads, shades = [], []
    for filtered, shade in _left_out(template, patches, median):
        totals = squares or [np.zeros_like(own) for own in filtered]
        squares = [total + np.square(own) for total, own in zip(totals, filtered, strict=True)]
        own_spreads.append(spreads(filtered, places))
        shades.append(abs(shade))
    roughest = np.max(own_spreads, axis=0) * (1.3 if count > 1 else 2)
    roughest[SPOTS : SPOTS + DIRECTIONS] = roughest[SPOTS : SPOTS + DIRECTIONS].max()
    floors = (FLOORS * template.level * max(0.5, count**-0.3))[: len(squares)].astype(np.float32)
    shade_limit = max(_LEAST_SHADE, 1.6 * max(shades))
    if count == 1:
        limits = tuple(np.full_like(total, floor) for total, floor in zip(squares, floors, strict=True))
        return Tolerances(template, Variation(limits, _LEAST_SIGMAS, roughest), shade_limit, np.zeros(1))

    # Shadows, highlights and the belt make the rim vary less regularly than the face: each has its own scale.
    face = grown(template.surface, -3)
    faces, rims = ([zone[:: 2**level, :: 2**level] for level in LEVELS] for zone in (face, template.zone & ~face))

    def variation(totals: Sequence[Array], parts: int, on_face: float, on_rim: float) -> Variation:
        limits = []
        for index, (total, floor) in enumerate(zip(totals, floors, strict=True)):
            spread = _spread_map(total / np.float32(parts), 5 if index else 7)
            usual = np.median(spread[rims[index]]) if rims[index].any() else 0
            sigmas = np.where(faces[index], on_face * spread, on_rim * np.maximum(spread, usual))
            limits.append(np.maximum(sigmas, floor).astype(np.float32))
        return Variation(tuple(limits), on_face, roughest)

    peaks, widest = np.zeros((count, 2)), [np.zeros_like(total) for total in squares]
    for index, (filtered, _) in enumerate(_left_out(template, patches, median)):
        others = [total - np.square(own) for total, own in zip(squares, filtered, strict=True)] if count > 2 else widest
        strength = variation(others, count - 1, _SIGMAS, _SIGMAS).strength(filtered, own_spreads[index])
        peaks[index] = strength.max(initial=0, where=grown(faces[1], -2)), strength.max()
        widest = (
            [np.maximum(most, np.abs(own)) for most, own in zip(widest, filtered, strict=True)] if count > 2 else widest
        )
    usual = np.delete(peaks, list(added), axis=0).T
    shown = [min(limit_of(own, 0.005), 1.5 * own.max()) if len(own) >= _ENOUGH else 0 for own in usual]
    learned = variation(squares, count, *(max(_LEAST_SIGMAS, _SIGMAS * float(scale)) for scale in shown))
    limits = tuple(
        np.maximum(own, 1.2 * cv2.dilate(most, np.ones((3, 3), np.uint8)))
        for own, most in zip(learned.limits, widest, strict=True)
    )
    return Tolerances(template, replace(learned, limits=limits), shade_limit, peaks[:, 1])
