"""Gauging a taught part: diameters of holes, and distances between holes and edges, from subpixel edges."""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from flawline.core.boxes import turned
from flawline.core.inspection import Part, Reading
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.locate.scale import scaled_edges
from flawline.metrology.calibration import Scale

_EDGE_REACH_PX = 25
"""A straight edge is gauged this far to either side of its point."""
_MAX_POINT_TO_EDGE_PX = 8
"""A point that was picked by hand may miss its edge by this much."""
_MAX_OFF_LINE_PX, _MIN_NORMAL_COSINE = 2.5, 0.95
"""Edge pixels belong to one straight edge if they lie this near its line and face this nearly its way."""
_RIM_WIDTH_PX, _RIM_WIDTH_SHARE = 0.7, 0.03
"""Edge pixels belong to a hole if they lie within this, plus this share of the radius, of its circle."""
_MIN_RIM_PIXELS_PER_RADIUS = 4.5
"""A whole circle has about 5.7 edge pixels for each pixel of radius. What has far fewer is not round."""
_RIM_SECTORS = 12
_MIN_TAUGHT_EDGES, _MIN_SEEN_EDGES = 8, 5
"""Fewer edge pixels give no trustworthy fit."""
_MIN_SEEN_SHARE = 0.6
"""A feature of which less is seen cannot be measured."""
_FAINT_SHARE = 0.5
"""An edge under this share of the expected strength is another's, or noise."""
_SEARCH_PX = 6
"""An edge is sought this far to either side of where the taught part has it."""
_OUTLIER_MEDIANS, _OUTLIER_MARGIN_PX = 3, 0.15
"""A point is left out of a fit if its residual is over this many medians plus this margin, as on dust or a burr."""
_MAX_SKEW_DEGREES = 5
"""Edges further from parallel have no one distance. This leaves room for a moulding's draft."""
_BLUR_VARIANCE = 1.0
"""The blur of a sharp lens and the probe together. It draws a circle's edge in by half of this over its radius."""


class Feature(Settings):
    """A point of the taught image: inside a round hole, or on a straight edge."""

    hole: tuple[float, float] | None = None
    edge: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if (self.hole is None) == (self.edge is None):
            raise ValueError("give either hole or edge")
        return self


class GaugeSettings(Settings):
    """A recipe's gauge: the diameter of a `hole`, or the distance `between` two features, and the range that passes."""

    name: str
    hole: tuple[float, float] | None = None
    between: tuple[Feature, Feature] | None = None
    nominal: float = Field(gt=0)
    minus: float = Field(ge=0)
    plus: float = Field(ge=0)
    unit: Literal["mm", "px"] = "mm"
    variant: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if (self.hole is None) == (self.between is None):
            raise ValueError("give either hole, for a diameter, or between, for a distance")
        return self


class TaughtPicture(NamedTuple):
    """The picture of a good part in which a gauge's features are sought."""

    grey: Image
    """uint8."""
    anchor: tuple[float, float]
    """The point of `grey` that poses report."""
    taught_at: tuple[float, float]
    """The same point in the taught image."""
    faint_edge: float
    """The strength of the part's fainter edges."""
    distance_varies: bool = False
    """Whether a part that appears larger lies nearer. If not, it is larger, and is gauged so."""


class Fit(NamedTuple):
    """A circle, or a point on a line and its normal."""

    centre: Array
    radius: float = 0.0
    normal: Array | None = None


def _fit(points: Array, circle: bool) -> tuple[Fit, Array]:
    """Return the least-squares circle or line, and each point's distance from it."""
    mean = points.mean(0)
    centred = points - mean
    if not circle:
        normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
        return Fit(mean, normal=normal), np.abs(centred @ normal)
    design = np.column_stack([2 * centred, np.ones(len(centred))])
    centre = np.linalg.lstsq(design, np.square(centred).sum(1))[0][:2]
    radii = np.hypot(*(centred - centre).T)
    return Fit(mean + centre, float(radii.mean())), np.abs(radii - radii.mean())


def _taught_edges(picture: TaughtPicture, feature: Feature) -> Array:
    """Return a feature's edges about the pose's point. Raise ValueError if the taught part has no such feature."""
    taught_point = feature.hole or feature.edge or ()
    point = np.add(taught_point, picture.anchor) - picture.taught_at
    edges = kernels.edge_pixels(picture.grey, _FAINT_SHARE * picture.faint_edge)
    chosen = _hole_around(edges, point) if feature.hole else _straight_edge_at(edges, point)
    if chosen is None:
        wanted = "round hole around" if feature.hole else "straight edge at"
        raise ValueError(f"the taught image has no {wanted} {list(taught_point)}")
    return chosen - np.array([*picture.anchor, 0, 0, 0], np.float32)


def _hole_around(edges: Array, point: Array) -> Array | None:
    """Return the edges of the circle around a point, or None if there is none."""
    offsets = edges[:, :2] - point
    distances = np.hypot(*offsets.T)
    # A first circle goes through the nearest edge in each direction, of those that face the same way to the point.
    facing = np.sign((offsets * edges[:, 2:4]).sum(1))
    bearings = np.arctan2(offsets[:, 1], offsets[:, 0]) % (2 * np.pi)
    sectors = np.where(facing == facing[distances.argmin()], (bearings * _RIM_SECTORS / (2 * np.pi)).astype(int), -1)
    nearest = [np.flatnonzero(sectors == n)[distances[sectors == n].argmin()] for n in set(sectors) - {-1}]
    centre, radius, _ = _fit(edges[nearest, :2], circle=True)[0]
    on_rim = np.abs(np.hypot(*(edges[:, :2] - centre).T) - radius) < _RIM_WIDTH_PX + _RIM_WIDTH_SHARE * radius
    if on_rim.sum() < max(_MIN_RIM_PIXELS_PER_RADIUS * radius, _MIN_TAUGHT_EDGES):
        return None
    return edges[on_rim] if np.hypot(*(centre - point)) <= radius else None


def _straight_edge_at(edges: Array, point: Array) -> Array | None:
    """Return the edges of the straight stretch nearest a point, or None if there is none."""
    distances = np.hypot(*(edges[:, :2] - point).T)
    nearest = edges[distances.argmin()]
    in_line = np.abs((edges[:, :2] - nearest[:2]) @ nearest[2:4]) < _MAX_OFF_LINE_PX
    parallel = edges[:, 2:4] @ nearest[2:4] > _MIN_NORMAL_COSINE
    on_edge = (distances < _EDGE_REACH_PX) & in_line & parallel
    if distances.min() > _MAX_POINT_TO_EDGE_PX or on_edge.sum() < _MIN_TAUGHT_EDGES:
        return None
    return edges[on_edge]


class Gauge:
    """One diameter or distance of a taught part.

    Raises ValueError if the part's picture lacks a feature of the `settings`, or if two edges are not parallel.
    """

    def __init__(self, settings: GaugeSettings, picture: TaughtPicture) -> None:
        self.settings, self._distance_varies = settings, picture.distance_varies
        self._features = settings.between or (Feature(hole=settings.hole),)
        self._edges = [_taught_edges(picture, feature) for feature in self._features]
        if all(feature.edge for feature in self._features):
            first, second = (_fit(edges[:, :2], circle=False)[0].normal for edges in self._edges)
            assert first is not None and second is not None
            skew = np.degrees(np.arccos(min(abs(float(first @ second)), 1.0)))
            if skew > _MAX_SKEW_DEGREES:
                raise ValueError(f"the edges of the gauge {settings.name!r} are {skew:.0f} degrees from parallel")

    def read(self, grey: Image, part: Part, index: int, scale: Scale | None) -> Reading:
        """Gauge the found `part`, which is number `index` in a uint8 image. A gauge in millimetres needs the `scale`.

        Where the distance varies, a part reads as it would at the taught one.
        The reading has no value if a feature is not seen.
        """
        settings = self.settings
        fits = [
            _seen_feature(grey, part, edges, feature.hole is not None, scale if settings.unit == "mm" else None)
            for feature, edges in zip(self._features, self._edges, strict=True)
        ]
        nearness = part.scale if self._distance_varies else 1
        value = None if None in fits else _size(*filter(None, fits)) / nearness
        low, high = settings.nominal - settings.minus, settings.nominal + settings.plus
        return Reading(settings.name, index, value, settings.unit, low, high)


def _seen_feature(grey: Image, part: Part, edges: Array, circle: bool, scale: Scale | None) -> Fit | None:
    """Return the circle or line that a feature's taught edges lead to on a found part, or None if too few are seen."""
    turn = -np.radians(part.angle)
    probes = kernels.probe(grey, scaled_edges(edges, part.scale), np.array([part.x, part.y, turn]), _SEARCH_PX)
    points = probes[:, :2] + probes[:, 2:3] * turned(edges[:, 2:4], turn)
    points = points[probes[:, 3] > _FAINT_SHARE * kernels.usual_gain(probes)]
    for _ in range(2):
        if len(points) < max(_MIN_SEEN_SHARE * len(edges), _MIN_SEEN_EDGES):
            return None
        fit, residuals = _fit(points, circle)
        points = points[residuals <= _OUTLIER_MEDIANS * np.median(residuals) + _OUTLIER_MARGIN_PX]
    if circle:
        points = fit.centre + (points - fit.centre) * (1 + _BLUR_VARIANCE / (2 * fit.radius**2))
    return _fit(scale.to_mm(points) if scale else points, circle)[0]


def _size(first: Fit, second: Fit | None = None) -> float:
    """Return a diameter, or the distance between centres, or square to an edge."""
    if second is None:
        return 2 * first.radius
    offset = second.centre - first.centre
    normals = [fit.normal for fit in (first, second) if fit.normal is not None]
    return float(np.mean([abs(offset @ normal) for normal in normals]) if normals else np.hypot(*offset))
