"""Learning a locator's edges and settings from one picture of the part."""

import math
from copy import replace

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.locate.locator import VOTERS, Locator, at_level, pyramid

_COARSE_RADIUS = 11
"""The coarsest level is the last on which the part reaches this many pixels from its middle."""
_LEAST_EDGES = 16
_MOST_EDGES = 600
_LEAST_STRENGTH = 4.0
_ALIKE = 0.75


def _spread_out(edges: Array, count: int) -> Array:
    """Return edges in farthest-first order, by place and direction, so that small features come early."""
    edges = edges[:: max(1, len(edges) // 6000)]
    features = edges[:, :4] * np.repeat([1, 0.1 * np.ptp(edges[:, :2], axis=0).max()], 2)
    chosen, apart = [int(edges[:, 4].argmax())], np.full(len(edges), np.inf)
    for _ in range(min(count, len(edges)) - 1):
        offsets = features - features[chosen[-1]]
        apart = np.minimum(apart, np.einsum("ij,ij->i", offsets, offsets))
        chosen.append(int(apart.argmax()))
    return edges[chosen]


def _strong_edges(image: Image, region: Array, level: int) -> Array:
    """Return the edges inside a region of level 0, each moved to where `probe` sees it."""
    edges = kernels.edge_pixels(image, _LEAST_STRENGTH)
    columns, rows = np.minimum(np.round(edges[:, :2] * 2**level).astype(int), np.array(region.shape[::-1]) - 1).T
    edges = edges[region[rows, columns] > 0]
    if not len(edges):
        return edges
    # Weighting by energy keeps a sea of faint grain from drowning a short, strong outline.
    strengths = np.sort(edges[:, 4])
    energy = np.square(strengths, dtype=float).cumsum()
    edges = edges[edges[:, 4] >= 0.35 * strengths[np.searchsorted(energy, 0.6 * energy[-1])]]
    found = kernels.probe(image, edges, np.zeros(3), 1)
    edges[:, :2] += found[:, 2:3] * edges[:, 2:4]
    edges[:, 4] *= found[:, 3]
    return edges[(found[:, 3] > 0) & (np.abs(found[:, 2]) < 0.7)]


def learn_locator(grey: Image, region: Array, anchor: Array) -> Locator | None:
    """Return a locator for the edges inside a boolean `region`, or None if there are too few.

    Its poses say where the picture's point `anchor` lands.
    """
    levels = pyramid(grey, max(0, int(math.log2(min(grey.shape) / 4))))
    first = _strong_edges(levels[0], region, 0)
    if len(first) < _LEAST_EDGES:
        return None
    middle, radius = cv2.minEnclosingCircle(np.ascontiguousarray(first[:, :2]))
    edges = [first]
    while len(edges) < len(levels) and radius / 2 ** len(edges) >= _COARSE_RADIUS:
        if len(coarser := _strong_edges(levels[len(edges)], region, len(edges))) < _LEAST_EDGES:
            break
        edges.append(coarser)
    for level, own in enumerate(edges):
        own[:, :2] -= np.array(middle, np.float32) / 2**level
    spread = tuple(_spread_out(own, _MOST_EDGES) for own in edges)
    locator = Locator(spread, anchor - middle, 0.0, np.zeros((0, 4)), np.zeros((0, 5), np.float32))
    own_votes = locator.vote(levels[locator.top], 2)
    near = np.abs(own_votes[:, :2] - np.array(middle) / 2**locator.top).max(1) < 4
    locator = replace(locator, full_vote=float(own_votes[near, 3].max(initial=min(VOTERS, len(spread[-1])))))
    return _with_lookalikes(locator, levels, edges[locator.telling_level], np.array(middle), radius)


def _with_lookalikes(locator: Locator, levels: list[Image], edges: Array, middle: Array, radius: float) -> Locator:
    """Turn the part on itself in fine steps, and note where it nearly fits and which edges do not."""
    level, top = locator.telling_level, locator.top
    step = 1.5 * 2**level / radius
    turns = np.arange(2 * step, 2 * np.pi - step, step)
    starts = np.column_stack([np.tile(middle, (len(turns), 1)), turns, turns])
    rough = kernels.refine_all(levels[top], locator.edges[top][:VOTERS], at_level(starts, top), 2, 3, 1e9)
    rough = at_level(rough[rough[:, 3] > _ALIKE], -top)
    rows: list[Array] = []
    for row in (locator.descend(levels, row, top - 1, level + 1, 1e9) for row in rough):
        row = at_level(
            kernels.refine_all(levels[level], locator.edges[level], at_level(row, level)[None], 1, 2, 5.0)[0], -level
        )
        known = [0, 2 * np.pi, *(other[2] for other in rows)]
        if row[3] > _ALIKE and np.abs(row[2] - np.array(known)).min() > step / 2:
            rows.append(row)
    misses = np.zeros(len(edges))
    for row in rows:
        missed = 1 - kernels.agreement(kernels.probe(levels[level], edges, at_level(row, level), 1))
        # The lookalikes that differ least need their few edges most.
        misses += missed / max(missed.sum(), 8)
    if not rows or not misses.any():
        return locator
    telltales = _spread_out(edges[misses >= 0.3 * misses.max()], VOTERS)
    return replace(locator, lookalikes=np.array(rows) - (*middle, 0, 0), telltales=telltales)
