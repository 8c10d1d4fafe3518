"""Learning a locator's edges and settings from one picture of the part."""

import math
from copy import replace

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.locate.locator import NO_TURNING, VOTERS, Locator, at_level, pyramid

_MIN_TOP_RADIUS_PX = 11
"""The coarsest level is the last on which the part reaches this many pixels from its middle."""
_MIN_EDGES, _MAX_EDGES = 16, 600
"""A level with fewer edges fixes no pose, and more would only cost time."""
_MIN_STRENGTH = 4.0
"""Grey levels. A fainter edge is taken for noise."""
_ENERGY_QUANTILE, _MIN_SHARE_OF_STRONG = 0.6, 0.35
"""An edge is kept if it has this share of the strength below which that share of all edges' energy lies."""
_MAX_PROBE_SHIFT_PX = 0.7
"""An edge that `probe` sees further from where it was detected is not a steady one."""
_MAX_SAMPLED_EDGES = 6000
"""Farthest-first ordering looks at about this many edges, to bound its time."""
_DIRECTION_WEIGHT = 0.1
"""In that ordering, a unit of difference in direction counts as this share of the part's size."""
_SELF_VOTE_REACH_PX = 4
"""The votes for the taught picture's own pose lie this near its middle, on the top level."""
_SYMMETRY_STEP_PX = 1.5
"""The part is turned on itself in steps that move its rim this far, which refinement can bridge."""
_MIN_SYMMETRY_SCORE = 0.75
"""A turn in which this share of the edges is met could be taken for the true one."""
_LITTLE_TURNING = 5.0
"""A stiffness that keeps a trial turn from sliding back to the true one."""
_FEW_EDGES = 8
"""A turn that misses fewer edges may miss them by noise, and gives them no more weight for being few."""
_FEATURE_EDGES, _FEATURE_WINDOW_PX = 4, 7
"""Missed edges are a feature where this many lie within a square of that side. Lone ones are noise or corners."""
_MIN_DISTINGUISHING_SHARE = 0.3
"""An edge tells turns apart if it does so this share as well as the best."""


def learn_locator(grey: Image, region: Array, anchor: Array) -> Locator | None:
    """Return a locator for the edges inside a boolean `region`, or None if there are too few.

    Its poses say where the picture's point `anchor`, as x and y, lands.
    """
    levels = pyramid(grey, max(0, int(math.log2(min(grey.shape) / 4))))
    finest = _strong_edges(levels[0], region, 0)
    if len(finest) < _MIN_EDGES:
        return None
    centre, radius = cv2.minEnclosingCircle(np.ascontiguousarray(finest[:, :2]))
    middle = np.array(centre)
    edges_by_level = [finest]
    for level in range(1, len(levels)):
        if radius / 2**level < _MIN_TOP_RADIUS_PX:
            break
        edges = _strong_edges(levels[level], region, level)
        if len(edges) < _MIN_EDGES:
            break
        edges_by_level.append(edges)
    for level, edges in enumerate(edges_by_level):
        edges[:, :2] -= middle.astype(np.float32) / 2**level
    locator = Locator(
        edges=tuple(_farthest_first(edges, _MAX_EDGES) for edges in edges_by_level),
        anchor=anchor - middle,
        full_vote=0.0,
        symmetries=np.zeros((0, 4)),
        distinguishing_edges=np.zeros((0, 5), np.float32),
    )
    locator = replace(locator, full_vote=_full_vote(locator, levels, middle))
    return _with_symmetries(locator, levels, edges_by_level[locator.symmetry_level], middle, radius)


def _farthest_first(edges: Array, count: int) -> Array:
    """Return edges in farthest-first order, by place and direction, so that small features come early."""
    edges = edges[:: max(1, len(edges) // _MAX_SAMPLED_EDGES)]
    features = edges[:, :4] * np.repeat([1, _DIRECTION_WEIGHT * np.ptp(edges[:, :2], axis=0).max()], 2)
    chosen = [int(edges[:, 4].argmax())]
    squared_distances = np.full(len(edges), np.inf)
    for _ in range(min(count, len(edges)) - 1):
        offsets = features - features[chosen[-1]]
        squared_distances = np.minimum(squared_distances, np.einsum("ij,ij->i", offsets, offsets))
        chosen.append(int(squared_distances.argmax()))
    return edges[chosen]


def _strong_edges(image: Image, region: Array, level: int) -> Array:
    """Return the edges inside a region of level 0, each moved to where `probe` sees it."""
    edges = kernels.edge_pixels(image, _MIN_STRENGTH)
    columns, rows = np.minimum(np.round(edges[:, :2] * 2**level).astype(int), np.array(region.shape[::-1]) - 1).T
    edges = edges[region[rows, columns] > 0]
    if not len(edges):
        return edges
    # Weighting by energy keeps a sea of faint grain from drowning a short, strong outline.
    strengths = np.sort(edges[:, 4])
    energy = np.square(strengths, dtype=float).cumsum()
    strong = strengths[np.searchsorted(energy, _ENERGY_QUANTILE * energy[-1])]
    edges = edges[edges[:, 4] >= _MIN_SHARE_OF_STRONG * strong]
    _, _, shifts, gains = kernels.probe(image, edges, np.zeros(3), 1).T
    edges[:, :2] += shifts[:, None] * edges[:, 2:4]
    edges[:, 4] *= gains
    return edges[(gains > 0) & (np.abs(shifts) < _MAX_PROBE_SHIFT_PX)]


def _full_vote(locator: Locator, levels: list[Image], middle: Array) -> float:
    """Return the votes that the taught picture gets for its own pose."""
    peaks = locator.vote(levels[locator.top], 2)
    at_middle = np.abs(peaks[:, :2] - middle / 2**locator.top).max(1) < _SELF_VOTE_REACH_PX
    return float(peaks[at_middle, 3].max(initial=min(VOTERS, len(locator.edges[-1]))))


def _with_symmetries(locator: Locator, levels: list[Image], edges: Array, middle: Array, radius: float) -> Locator:
    """Note the turns in which the part nearly fits on itself, and which of the symmetry level's `edges` do not."""
    level = locator.symmetry_level
    placements = _self_matches(locator, levels, middle, radius)
    misses = np.zeros(len(edges))
    for placement in placements:
        missed = 1 - kernels.agreement(kernels.probe(levels[level], edges, at_level(placement, level), 1))
        missed *= _in_clusters(edges, missed > 0.5)
        # The turns that differ least need their few edges most.
        misses += missed / max(missed.sum(), _FEW_EDGES)
    locator = replace(locator, symmetries=np.reshape(placements, (-1, 4)) - (*middle, 0, 0))
    if not misses.any():
        return locator
    distinguishing = _farthest_first(edges[misses >= _MIN_DISTINGUISHING_SHARE * misses.max()], VOTERS)
    return replace(locator, distinguishing_edges=distinguishing)


def _in_clusters(edges: Array, chosen: Array) -> Array:
    """Return which edges lie among several `chosen` ones."""
    columns, rows = np.round(edges[:, :2] - edges[:, :2].min(0)).astype(int).T
    pixels = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    pixels[rows[chosen], columns[chosen]] = 1
    window = _FEATURE_WINDOW_PX, _FEATURE_WINDOW_PX
    counts = cv2.boxFilter(pixels, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
    return counts[rows, columns] >= _FEATURE_EDGES


def _self_matches(locator: Locator, levels: list[Image], middle: Array, radius: float) -> list[Array]:
    """Turn the part on itself in fine steps, and return the distinct placements in which it nearly fits."""
    level, top = locator.symmetry_level, locator.top
    step = _SYMMETRY_STEP_PX * 2**level / radius
    turns = np.arange(2 * step, 2 * np.pi - step, step)
    starts = np.column_stack([np.tile(middle, (len(turns), 1)), turns, np.zeros_like(turns)])
    rough = kernels.refine_all(levels[top], locator.edges[top][:VOTERS], at_level(starts, top), 2, 3, NO_TURNING)
    placements = []
    known_turns = [0, 2 * np.pi]
    for guess in at_level(rough[rough[:, 3] > _MIN_SYMMETRY_SCORE], -top):
        start = at_level(locator.descend(levels, guess, top - 1, level + 1, NO_TURNING), level)
        (refined,) = kernels.refine_all(levels[level], locator.edges[level], start[None], 1, 2, _LITTLE_TURNING)
        _, _, turn, score = refined
        if score > _MIN_SYMMETRY_SCORE and np.abs(turn - np.array(known_turns)).min() > step / 2:
            placements.append(at_level(refined, -level))
            known_turns.append(turn)
    return placements
