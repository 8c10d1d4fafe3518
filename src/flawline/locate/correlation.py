"""Locating by normalised cross-correlation, for parts whose edges do not recur exactly: threads, ribs, soft limbs.

Placements are (2, 3) similarity maps from the template's pixels to those of a scene at the template's zoom.
"""

import math
from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from flawline.core.types import Array, Image
from flawline.imaging.light import to_grey

TEMPLATE_SIDE = 112
"""Pixels along the template's longer side: enough to place a part within about 0.2% of its size."""
_SEARCH_ZOOM = 1 / 3
"""The search over all places and angles runs on this share of the template's resolution."""
_ANGLE_STEP = 10
"""Degrees. Half a step moves the end of the part by under two pixels of the search."""
_BLUR = 1.0
"""Pixels of the template. Blur widens the range from which refining finds its way."""
_OUTLINE_BLUR = 2.5
"""Pixels of the template. A match is refined at this blur first, where a thread or ribs cannot hold it a step off."""
_STEPS = 12
"""The most Gauss-Newton steps of one refinement."""
_SETTLED = 0.02
"""Pixels of the template: refining ends when a step moves no pixel further."""
_DAMPING = 0.01
"""A share of the stiffness against shifting. It holds still what the picture does not fix, as a plain disc's turn."""
_POLAR_ANGLES = 180
_ORDERS = 3, 4, 5, 6
"""The rotational symmetries that are looked for; twofold is among them."""
_SYMMETRIC, _SAME_SCORE = 0.97, 0.02
"""The correlation of a symmetric template with itself turned, and how far two equivalent matches' scores may differ."""
_MOST_PARTS = 64
_ROUGH_SHARE = 0.7
"""A rough match needs this share of the score that is asked of a refined one."""


class Match(NamedTuple):
    """A found part: the (2, 3) map from the template into the scene, and their correlation from -1 to 1."""

    matrix: Array
    score: float

    @property
    def angle(self) -> float:
        """Degrees, counter-clockwise on screen."""
        return math.degrees(math.atan2(self.matrix[0, 1], self.matrix[0, 0]))

    @property
    def scale(self) -> float:
        return math.hypot(self.matrix[0, 0], self.matrix[0, 1])


def thumbnail(working: Image, zoom: float, light_blur: float) -> Array:
    """Return a working image at the zoom of a template, grey, float32 and smoothed.

    What is smoother than `light_blur` pixels is taken out: it is light and shadow, which do not turn with the part.
    """
    # Given as factors, the zoom is exact; a size in whole pixels would stretch the far side.
    interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
    small = cv2.resize(to_grey(working), None, fx=zoom, fy=zoom, interpolation=interpolation).astype(np.float32)
    return cv2.GaussianBlur(small, (0, 0), _BLUR) - cv2.GaussianBlur(small, (0, 0), light_blur)


def compose(outer: Array, inner: Array) -> Array:
    """Return the (2, 3) map that applies `inner` and then `outer`."""
    return outer @ np.vstack([inner, (0, 0, 1)])


def zoom_matrix(across: float, down: float | None = None) -> Array:
    """Return the (2, 3) map from an image's pixels to those of a copy resized by these factors; by default alike.

    >>> (zoom_matrix(0.5) @ (0.5, 2.5, 1)).tolist()
    [0.0, 1.0]
    """
    down = across if down is None else down
    return np.array([(across, 0, (across - 1) / 2), (0, down, (down - 1) / 2)])


def pulled_back(scene: Array, matrix: Array, shape: tuple[int, ...]) -> Array:
    """Return the scene's pixels under a picture of `shape` that `matrix` lays on it."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(scene, matrix, shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def wrapped(degrees: float) -> float:
    """Return the same turn from -180 up to 180 degrees."""
    return (degrees + 180) % 360 - 180


def _unit(values: Array) -> Array:
    centred = values - values.mean()
    return centred / (cv2.norm(centred) + 1e-6)


@dataclass(frozen=True)
class CorrelationLocator:
    """A part's picture to search for, as in HALCON's NCC models."""

    template: Array
    """(H, W) float32, a piece of a `thumbnail`."""
    domain: Array
    """(H, W) bool: the pixels that count."""
    max_angle: float
    """Degrees either way; 180 is any angle."""
    max_scale: float
    """The share by which a part may be larger or smaller."""

    @property
    def centre(self) -> Array:
        return (np.array(self.template.shape[::-1]) - 1) / 2

    def locate(self, scene: Array, min_score: float, most: int = _MOST_PARTS) -> list[Match]:
        """Return up to `most` parts in a `thumbnail` that reach `min_score`, best first."""
        matches: list[Match] = []
        smooth = cv2.GaussianBlur(scene, (0, 0), _OUTLINE_BLUR)
        for rough in self._search(scene, _ROUGH_SHARE * min_score, most):
            rivals = [match for match in matches if self._overlap(match, rough)]
            # A rough score is lower than a refined one, so only a far worse match on a found part is passed over.
            if any(rough.score < _ROUGH_SHARE * rival.score for rival in rivals):
                continue
            starts = self._of_outline.refine(smooth, rough.matrix).matrix, rough.matrix
            # A part that is known by fine detail alone shows too little when it is blurred, and the first start strays.
            if (match := self._settled(scene, starts[0])).score < rough.score:
                match = self._settled(scene, starts[1])
            rivals = [other for other in matches if self._overlap(other, match)]
            if match.score >= min_score and all(match.score > rival.score for rival in rivals):
                matches = [other for other in matches if all(other is not rival for rival in rivals)] + [match]
        return [self._least_turned(scene, match) for match in sorted(matches, key=lambda match: -match.score)[:most]]

    def _settled(self, scene: Array, rough: Array) -> Match:
        match = self.refine(scene, rough)
        if self.max_angle < 180 or abs(turn := self._best_turn(scene, match.matrix)) < _ANGLE_STEP / 2:
            return match
        turned = self.refine(scene, compose(match.matrix, self.placement(self.centre, turn)))
        return turned if turned.score > match.score else match

    def _least_turned(self, scene: Array, match: Match) -> Match:
        """Return the equivalent match nearest to angle 0, so that noise does not flip a symmetric part's angle."""
        turns = [turn for turn in self._symmetries if abs(wrapped(match.angle + turn)) < abs(match.angle)]
        if not turns:
            return match
        turn = min(turns, key=lambda turn: abs(wrapped(match.angle + turn)))
        rival = self.refine(scene, compose(match.matrix, self.placement(self.centre, turn)))
        return rival if rival.score > match.score - _SAME_SCORE else match

    @cached_property
    def _symmetries(self) -> list[float]:
        """The turns in degrees after which the template looks the same."""
        if self.max_angle < 180:
            return []
        turns = sorted({360 * step / order for order in _ORDERS for step in range(1, order)})
        matches = ((turn, self.refine(self.template, self.placement(self.centre, turn))) for turn in turns)
        return [turn for turn, match in matches if match.score > _SYMMETRIC and abs(wrapped(match.angle - turn)) < 2]

    def refine(self, scene: Array, matrix: Array) -> Match:
        """Return the best match near a placement, by inverse compositional alignment (Baker and Matthews, 2004)."""
        reach = max(self.template.shape) / 2
        for _ in range(_STEPS):
            error = _unit(pulled_back(scene, matrix, self.template.shape)[self.domain]) - self._values
            x, y, turn, growth = np.einsum("ij,j->i", self._solver, error).tolist()
            step = cv2.getRotationMatrix2D(self.centre, math.degrees(turn / reach), 1 + growth / reach)
            step[:, 2] += x, y
            matrix = self._within_ranges(compose(matrix, cv2.invertAffineTransform(step)))
            if max(abs(x), abs(y), abs(turn), abs(growth)) < _SETTLED:
                break
        seen = _unit(pulled_back(scene, matrix, self.template.shape)[self.domain])
        return Match(matrix, float((seen * self._values).sum()))

    def placement(self, place: Array, angle: float, scale: float = 1.0) -> Array:
        """Return the map that puts the template's centre at `place`, turned by `angle` degrees."""
        matrix = cv2.getRotationMatrix2D(self.centre, angle, scale)
        matrix[:, 2] += place - self.centre
        return matrix

    def _within_ranges(self, matrix: Array) -> Array:
        match = Match(matrix, 0)
        angle = min(max(match.angle, -self.max_angle), self.max_angle)
        scale = min(max(match.scale, 1 / (1 + self.max_scale)), 1 + self.max_scale)
        return self.placement(matrix @ (*self.centre, 1), angle, scale)

    def _overlap(self, one: Match, other: Match) -> bool:
        """Return whether over a third of one match's pixels lie on the other's."""
        onto_other = compose(cv2.invertAffineTransform(other.matrix), one.matrix)
        covered = cv2.warpAffine(self.domain.view(np.uint8), onto_other, self.domain.shape[::-1])
        return bool(covered[self.domain].mean() > 1 / 3)

    @cached_property
    def _of_outline(self) -> CorrelationLocator:
        return replace(self, template=cv2.GaussianBlur(self.template, (0, 0), _OUTLINE_BLUR))

    @cached_property
    def _values(self) -> Array:
        return _unit(self.template[self.domain])

    @cached_property
    def _solver(self) -> Array:
        """(4, N): from the pixels' errors to a shift, a turn and a growth, each in pixels at the template's end."""
        contrast = np.linalg.norm(self.template[self.domain] - self.template[self.domain].mean()) + 1e-6
        down, across = (slopes[self.domain] / contrast for slopes in np.gradient(self.template))
        x, y = ((np.argwhere(self.domain)[:, ::-1] - self.centre) / (max(self.template.shape) / 2)).T
        jacobian = np.column_stack([across, down, across * y - down * x, across * x + down * y])
        normal = jacobian.T @ jacobian
        damping = _DAMPING * (normal[0, 0] + normal[1, 1]) + 1e-12
        return np.ascontiguousarray(np.linalg.solve(normal + damping * np.eye(4), jacobian.T), np.float32)

    @cached_property
    def _turned_templates(self) -> list[tuple[float, Array, Array]]:
        """Each angle that is searched, with the template and its domain at that angle and the search's zoom."""
        side = math.ceil(math.hypot(*self.template.shape) * _SEARCH_ZOOM) | 1
        smooth = cv2.GaussianBlur(self.template, (0, 0), 0.5 / _SEARCH_ZOOM)
        steps = int(self.max_angle // _ANGLE_STEP)
        turned = []
        for angle in range(-min(steps * _ANGLE_STEP, 180 - _ANGLE_STEP), steps * _ANGLE_STEP + 1, _ANGLE_STEP):
            matrix = self.placement(np.full(2, side // 2), angle, _SEARCH_ZOOM)
            template = cv2.warpAffine(smooth, matrix, (side, side), borderMode=cv2.BORDER_REPLICATE)
            domain = cv2.warpAffine(self.domain.astype(np.float32), matrix, (side, side))
            turned.append((float(angle), template, domain))
        return turned

    def _search(self, scene: Array, min_score: float, most: int) -> Iterator[Match]:
        """Yield rough matches at the peaks of the correlation over all places and angles, best first."""
        small = cv2.warpAffine(
            cv2.GaussianBlur(scene, (0, 0), 0.5 / _SEARCH_ZOOM),
            zoom_matrix(_SEARCH_ZOOM),
            [math.ceil(side * _SEARCH_ZOOM) for side in scene.shape[::-1]],
            borderMode=cv2.BORDER_REPLICATE,
        )
        scores = self._correlations(small)
        best, angles = np.max(scores, 0), np.argmax(scores, 0)
        apart = max(3, int(min(self.template.shape) * _SEARCH_ZOOM / 2)) | 1
        peaks = np.argwhere((best >= min_score) & (best >= cv2.dilate(best, np.ones((apart, apart), np.uint8))))
        for y, x in peaks[np.argsort(-best[tuple(peaks.T)])][: most + 1]:
            angle = self._turned_templates[angles[y, x]][0]
            yield Match(self.placement(zoom_matrix(1 / _SEARCH_ZOOM) @ (x, y, 1), angle), float(best[y, x]))

    def _correlations(self, small: Array) -> Array:
        """Return the (angles, H, W) normalised correlations with a scene at the search's zoom, through its spectrum."""
        side, (height, width) = len(self._turned_templates[0][1]), small.shape
        shape = cv2.getOptimalDFTSize(height + side), cv2.getOptimalDFTSize(width + side)
        margins = side // 2, shape[0] - height - side // 2, side // 2, shape[1] - width - side // 2
        padded = cv2.copyMakeBorder(small - small.mean(), *margins, cv2.BORDER_REPLICATE)
        values, squares = cv2.dft(padded), cv2.dft(padded * padded)

        def correlated(spectrum: Array, kernel: Array) -> Array:
            product = cv2.mulSpectrums(spectrum, kernel, 0, conjB=True)
            return cv2.idft(product, flags=cv2.DFT_SCALE | cv2.DFT_REAL_OUTPUT)[:height, :width]

        # On a plain background the correlation would be noise over noise.
        least_variance = (0.1 * self.template[self.domain].std()) ** 2 + 1e-6
        scores = []
        for kernel, weights in self._spectra(shape):
            variance = correlated(squares, weights) - correlated(values, weights) ** 2
            scores.append(correlated(values, kernel) / np.sqrt(np.maximum(variance, least_variance)))
        return np.array(scores)

    @cached_property
    def _spectra(self) -> Callable[[tuple[int, int]], list[tuple[Array, Array]]]:
        """Gives for each angle the spectra of the normalised template and of its domain, padded to a shape."""

        @lru_cache(1)
        def spectra(shape: tuple[int, int]) -> list[tuple[Array, Array]]:
            pairs = []
            for _, template, domain in self._turned_templates:
                weights = domain / (domain.sum() + 1e-6)
                centred = template - (template * weights).sum()
                kernel = weights * centred / np.sqrt((weights * centred**2).sum() + 1e-6)
                padding = (0, shape[0] - len(kernel)), (0, shape[1] - len(kernel))
                pairs.append((cv2.dft(np.pad(kernel, padding)), cv2.dft(np.pad(weights, padding))))
            return pairs

        return spectra

    def _rings(self, picture: Array) -> Array:
        """Return the spectra of the rings about the centre, without their means, of the domain's pixels."""
        radius = max(picture.shape) // 2

        def polar(values: Array) -> Array:
            flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
            return cv2.warpPolar(values, (radius, _POLAR_ANGLES), self.centre, radius, flags)

        inside = polar(self.domain.astype(np.float32)) > 0.99
        rings = polar(picture)
        rings = (rings - (rings * inside).sum(0) / np.maximum(inside.sum(0), 1)) * inside
        spectra = np.fft.rfft(rings, axis=0)
        # Once round a ring is what light from one side gives, and a centre that is slightly off.
        spectra[1] = 0
        return spectra

    @cached_property
    def _template_rings(self) -> Array:
        return self._rings(self.template)

    def _best_turn(self, scene: Array, matrix: Array) -> float:
        """Return the turn in degrees at which small features agree: a round outline fits at any angle."""
        rings = self._rings(pulled_back(scene, matrix, self.template.shape))
        agreement = np.fft.irfft(
            (rings * self._template_rings.conj() * np.arange(rings.shape[1])).sum(1), _POLAR_ANGLES
        )
        return wrapped(-360 * float(agreement.argmax()) / _POLAR_ANGLES)
