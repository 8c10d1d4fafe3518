"""What printed film and card do that rigid parts do not: they bend a little, and shine in broad patches."""

from functools import cache, cached_property

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.silhouette import grown
from flawline.locate.kernels import edge_pixels

_KNOTS = 6
"""A bend is a cubic surface with this many knots each way: too stiff to follow a defect or one moved letter."""
_MAX_BEND_SHARE = 0.01
"""A bend moves no point further than this share of the template's diagonal."""
_MIN_EDGE_SHARE, _MAX_EDGES = 0.25, 1000
"""The bend is fitted at about this many edges, of at least this share of the strongest."""
_SMOOTHNESS, _STIFFNESS = 0.3, 0.01
"""In edges: how much a knot is drawn to its neighbours, and to its place of rest."""
_CAUCHY_WIDTHS_PX = (4.0, 1.5, 0.7)
"""The robust fit narrows in these steps, so that the flow at a defect ends with little weight."""
_SHEEN_CELLS, _SHEEN_WINDOW_CELLS = 100, 15
"""Sheen is the median difference within a window of this many cells, of which the diagonal has that many."""
_MAX_SHEEN_SHARE = 0.2
"""As a share of the exposure. A patch that is brighter or darker by more is a defect, however broad."""


class Film:
    """The bends and sheen of a part, given its float32 `grey` template, its boolean `body`, and the exposure."""

    def __init__(self, grey: Array, body: Array, exposure: float) -> None:
        self._grey = cv2.convertScaleAbs(grey)
        self._body = body
        self._exposure = exposure
        self._diagonal = float(np.hypot(*grey.shape))
        self._pixel_grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in grey.shape[::-1])))

    def flattening(self, grey: Image, in_view: Array | None) -> Array:
        """Return the (H, W, 2) map for `cv2.remap` that lays a uint8 patch in the taught light on the template."""
        flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        flow.setFinestScale(1)
        rows, columns, normals, design = self._edges
        # An edge shows only how far it has moved along its normal.
        shifts = (flow.calc(self._grey, grey, None)[rows, columns] * normals).sum(1)
        seen = 1.0 if in_view is None else in_view[rows, columns]
        knots = np.zeros(design.shape[1])
        for cauchy_width in _CAUCHY_WIDTHS_PX:
            weights = seen / (1 + np.square((shifts - np.einsum("ek,k->e", design, knots)) / cauchy_width))
            # NumPy's products of this size start BLAS threads, which cost many times the sums on a busy machine.
            normal = cv2.mulTransposed(design * np.sqrt(weights)[:, None], True) + _bending_penalty()
            knots = np.linalg.solve(normal, np.einsum("ek,e->k", design, weights * shifts))
        limit = _MAX_BEND_SHARE * self._diagonal
        grid = cv2.merge(list(np.clip(knots, -limit, limit).astype(np.float32).reshape(2, _KNOTS, _KNOTS)))
        return cv2.resize(grid, grey.shape[::-1], interpolation=cv2.INTER_CUBIC) + self._pixel_grid

    def sheen(self, difference: Array, gain: float) -> Array:
        """Return the broad part of an (H, W) difference in grey from the template, under light of that `gain`."""
        nearest_on_body = self._cells_on_body
        limit = _MAX_SHEEN_SHARE * self._exposure * gain
        cells = cv2.resize(difference, nearest_on_body.shape[::-1], interpolation=cv2.INTER_AREA).flat[nearest_on_body]
        # OpenCV takes wide medians of bytes only.
        levels = np.clip(128 + cells * (127 / limit), 1, 255).round().astype(np.uint8)
        broad = (cv2.medianBlur(levels, _SHEEN_WINDOW_CELLS).astype(np.float32) - 128) * np.float32(limit / 127)
        return cv2.resize(broad, difference.shape[::-1]) * self._body

    @cached_property
    def _edges(self) -> tuple[Array, Array, Array, Array]:
        """The rows, columns and normals of edges on the part, and how far each knot's x and y moves each of them."""
        edges = edge_pixels(self._grey, 1.0)
        columns, rows = np.round(edges[:, :2]).astype(int).T
        on_part = grown(self._body, 2)[rows, columns]
        strong = on_part & (edges[:, 4] >= _MIN_EDGE_SHARE * edges[on_part, 4].max(initial=0))
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(strong))[:_MAX_EDGES]
        rows, columns, normals = rows[chosen], columns[chosen], edges[chosen, 2:4]
        row_weights, column_weights = (_knot_weights(side) for side in self._grey.shape)
        design = np.einsum("ea,ei,ej->eaij", normals, row_weights[rows], column_weights[columns])
        return rows, columns, normals, design.reshape(len(chosen), 2 * _KNOTS**2).astype(float)

    @cached_property
    def _cells_on_body(self) -> Array:
        """For each cell of the sheen's grid, the flat index of the nearest that lies wholly on the part."""
        size = np.ceil(np.array(self._body.shape[::-1]) * _SHEEN_CELLS / self._diagonal).astype(int)
        cover = cv2.resize(self._body.astype(np.float32), size.tolist(), interpolation=cv2.INTER_AREA)
        inside = cover >= 0.99 * cover.max()
        _, nearest = cv2.distanceTransformWithLabels(
            (~inside).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        return np.flatnonzero(inside)[nearest - 1]


def _knot_weights(side: int) -> Array:
    """Return the (side, _KNOTS) weights of the knots at each pixel along one side."""
    return cv2.resize(np.eye(_KNOTS, dtype=np.float32), (_KNOTS, side), interpolation=cv2.INTER_CUBIC)


@cache
def _bending_penalty() -> Array:
    steps = np.diff(np.eye(_KNOTS), axis=0)
    along_line = steps.T @ steps
    over_grid = np.kron(along_line, np.eye(_KNOTS)) + np.kron(np.eye(_KNOTS), along_line)
    return np.kron(np.eye(2), _SMOOTHNESS * over_grid + _STIFFNESS * np.eye(_KNOTS**2))
