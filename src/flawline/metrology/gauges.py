"""Gauging a taught part: diameters of holes, and distances between holes and edges, from subpixel edges."""

from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from flawline.core.boxes import turned
from flawline.core.inspection import Part, Reading
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.locate import kernels
from flawline.metrology.calibration import Scale

_EDGE_REACH = 25
_SEARCH = 6
_MAX_SKEW_DEGREES = 5
"""Edges further from parallel have no one distance. This leaves room for a moulding's draft."""
_BLUR_VARIANCE = 1.0
"""The blur of a sharp lens and the probe together. It draws a circle's edge in by half of this over its radius."""


class Feature(Settings):
    """A point of the taught image: inside a round hole, or on a straight edge."""

    hole: tuple[float, float] | None = None
    edge: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if (self.hole is None) == (self.edge is None):
            raise ValueError("give either hole or edge")
        return self


class GaugeSettings(Settings):
    name: str
    hole: tuple[float, float] | None = None
    between: tuple[Feature, Feature] | None = None
    nominal: float = Field(gt=0)
    minus: float = Field(ge=0)
    plus: float = Field(ge=0)
    unit: Literal["mm", "px"] = "mm"
    variant: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _is_one(self) -> Self:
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


class Fit(NamedTuple):
    """A circle, or a point on a line and its normal."""

    centre: Array
    radius: float = 0.0
    normal: Array | None = None


def _fit(points: Array, circle: bool) -> tuple[Fit, Array]:
    """Return the least-squares circle or line, and each point's distance from it."""
    middle = points.mean(0)
    own = points - middle
    if not circle:
        normal = np.linalg.eigh(own.T @ own)[1][:, 0]
        return Fit(middle, normal=normal), np.abs(own @ normal)
    centre = np.linalg.lstsq(np.column_stack([2 * own, np.ones(len(own))]), np.square(own).sum(1))[0][:2]
    distances = np.hypot(*(own - centre).T)
    return Fit(middle + centre, float(distances.mean())), np.abs(distances - distances.mean())


def _taught_edges(part: TaughtPicture, feature: Feature) -> Array:
    """Return a feature's edges about the pose's point. Raise ValueError if the taught part has no such feature."""
    place = np.add(feature.hole or feature.edge or (), part.anchor) - part.taught_at
    edges = kernels.edge_pixels(part.grey, 0.5 * part.faint_edge)
    offsets = edges[:, :2] - place
    distances = np.hypot(*offsets.T)
    nearest = edges[distances.argmin()]
    if feature.hole:
        # The nearest edge in each direction, of those that face the same way to the point.
        facing = np.sign((offsets * edges[:, 2:4]).sum(1))
        sectors = np.where(
            facing == facing[distances.argmin()],
            (np.arctan2(*offsets.T[::-1]) % (2 * np.pi) * 6 / np.pi).astype(int),
            -1,
        )
        rim = np.array(
            [np.flatnonzero(sectors == own)[distances[sectors == own].argmin()] for own in set(sectors) - {-1}]
        )
        fit = _fit(edges[rim, :2], True)[0]
        own = np.abs(np.hypot(*(edges[:, :2] - fit.centre).T) - fit.radius) < 0.7 + 0.03 * fit.radius
        if own.sum() < max(4.5 * fit.radius, 8) or np.hypot(*(fit.centre - place)) > fit.radius:
            raise ValueError(f"the taught image has no round hole around {list(feature.hole)}")
    else:
        off_line = np.abs((edges[:, :2] - nearest[:2]) @ nearest[2:4])
        own = (distances < _EDGE_REACH) & (edges[:, 2:4] @ nearest[2:4] > 0.95) & (off_line < 2.5)
        if distances.min() > 8 or own.sum() < 8:
            raise ValueError(f"the taught image has no straight edge at {list(feature.edge or ())}")
    return edges[own] - np.array([*part.anchor, 0, 0, 0], np.float32)


class Gauge:
    """Raises ValueError if the taught part lacks a feature, or if two edges are not parallel."""

    def __init__(self, settings: GaugeSettings, part: TaughtPicture) -> None:
        self.settings = settings
        self._features = settings.between or (Feature(hole=settings.hole),)
        self._edges = [_taught_edges(part, feature) for feature in self._features]
        if all(feature.edge for feature in self._features):
            first, second = (_fit(edges[:, :2], circle=False)[0].normal for edges in self._edges)
            assert first is not None and second is not None
            skew = np.degrees(np.arccos(min(abs(float(first @ second)), 1.0)))
            if skew > _MAX_SKEW_DEGREES:
                raise ValueError(f"the edges of the gauge {settings.name!r} are {skew:.0f} degrees from parallel")

    def read(self, grey: Image, part: Part, index: int, scale: Scale | None) -> Reading:
        """Gauge a found part in a uint8 image."""
        own = self.settings
        fits = [
            self._seen(grey, part, edges, feature.hole is not None, scale if own.unit == "mm" else None)
            for feature, edges in zip(self._features, self._edges, strict=True)
        ]
        value = None if None in fits else _size(*filter(None, fits))
        return Reading(own.name, index, value, own.unit, own.nominal - own.minus, own.nominal + own.plus)

    @staticmethod
    def _seen(grey: Image, part: Part, edges: Array, circle: bool, scale: Scale | None) -> Fit | None:
        turn = -np.radians(part.angle)
        found = kernels.probe(grey, edges, np.array([part.x, part.y, turn]), _SEARCH)
        points = (found[:, :2] + found[:, 2:3] * turned(edges[:, 2:4], turn))[
            found[:, 3] > 0.5 * kernels.usual_gain(found)
        ]
        for _ in range(2):
            if len(points) < max(0.6 * len(edges), 5):
                return None
            fit, errors = _fit(points, circle)
            points = points[errors <= 3 * np.median(errors) + 0.15]
        if circle:
            points = fit.centre + (points - fit.centre) * (1 + _BLUR_VARIANCE / (2 * fit.radius**2))
        return _fit(scale.to_mm(points) if scale else points, circle)[0]


def _size(first: Fit, second: Fit | None = None) -> float:
    """Return a diameter, or the distance between centres, or square to an edge."""
    if second is None:
        return 2 * first.radius
    offset, normals = second.centre - first.centre, [fit.normal for fit in (first, second) if fit.normal is not None]
    return float(np.mean([abs(offset @ normal) for normal in normals]) if normals else np.hypot(*offset))
