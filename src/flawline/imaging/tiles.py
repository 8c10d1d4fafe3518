"""Cutting a large image into overlapping tiles."""

import math
from itertools import product
from typing import NamedTuple


class Span(NamedTuple):
    """One axis of a tile: the pixels it reads, and inside them those it answers for."""

    start: int
    stop: int
    own_start: int
    own_stop: int

    def cells(self, side: int, origin: int = 0) -> slice:
        """Return the cells that it answers for, in a grid of that `side` that begins at the pixel `origin`."""
        return slice((self.own_start - origin) // side, -((origin - self.own_stop) // side))


def _spans(length: int, longest: int, margin: int, grid: int) -> list[Span]:
    count = 1 if length <= longest else math.ceil((length - 2 * margin) / (longest - 2 * margin))
    cuts = [round((margin + (length - 2 * margin) * index / count) / grid) * grid for index in range(1, count)]
    owned = zip([0, *cuts], [*cuts, length], strict=True)
    return [Span(max(0, start - margin), min(length, stop + margin), start, stop) for start, stop in owned]


def tiles(width: int, height: int, longest: int, margin: int, grid: int) -> list[tuple[Span, Span]]:
    """Return the x and y spans of tiles about `longest` pixels long at most, whose own pixels partition the image.

    Each reads `margin` pixels beyond its own. Tiles start on multiples of `grid` (as `margin` must be),
    so that a network with that stride sees the same samples wherever the seams fall.

    >>> [(x.start, x.stop) for x, _ in tiles(2000, 500, longest=1280, margin=96, grid=16)]
    [(0, 1088), (896, 2000)]
    """
    return list(product(_spans(width, longest, margin, grid), _spans(height, longest, margin, grid)))
