"""From pixels to millimetres on the part's plane."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Self

import cv2
import numpy as np
from pydantic import Field, PositiveInt, model_validator

from flawline.core.errors import FlawlineError
from flawline.core.settings import Settings
from flawline.core.types import Array, Image
from flawline.imaging.light import displayable, to_grey

_MOST_ERROR_PX = 1.0
_FINEST_MM, _COARSEST_MM = 1e-7, 1000
_MAX_DOUBT = 0.012
"""The standard deviation, as a share, of a length at the view's worst place: 2.5 of them are still 3%."""
_MIN_CORNER_NOISE_PX = 0.02
"""No corner is found better than this, however well a few of them happen to fit."""
_EDGE_MARGIN = 0.04
"""The scale is tried this share of the view from its edge, about as near as a defect on a whole part comes."""
_REFITS = 30
_AS_GOOD = 1.1
"""A fit whose error is within this factor of another's differs from it by chance."""
_MILD_DISTORTION = 0.05
"""A lens that moves the view's corner by less than this share needs no second term, which goes with its square."""


class Scale(Settings):
    """Either `mm_per_px` everywhere, or a lens and a plane from a checkerboard, for which it is the mean."""

    mm_per_px: float = Field(ge=_FINEST_MM, le=_COARSEST_MM)
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The only size at which it holds."""
    lens: tuple[float, float, float] | None = None
    """The focal length in pixels, and two terms of radial distortion about the image's centre."""
    plane: Annotated[tuple[float, ...], Field(min_length=9, max_length=9)] | None = None
    """The homography from undistorted rays to millimetres."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.lens is None) != (self.plane is None) or (self.lens and not self.image_size):
            raise ValueError("lens, plane and image_size belong together")
        return self

    @classmethod
    def uniform(cls, mm_per_px: float, image_size: tuple[int, int] | None = None) -> Self:
        if not _FINEST_MM <= mm_per_px <= _COARSEST_MM:
            raise FlawlineError(f"mm_per_px {mm_per_px}", "is not the size of a pixel", "Give a number such as 0.05")
        return cls(mm_per_px=mm_per_px, image_size=image_size)

    def faults(self, size: tuple[int, int]) -> tuple[str, ...]:
        if self.image_size in (None, size):
            return ()
        sizes = ("x".join(map(str, own or ())) for own in (size, self.image_size))
        return ("the image is {}, but the scale was set for {}: set the scale again".format(*sizes),)

    def to_mm(self, points: Array) -> Array:
        """Return (N, 2) pixel positions in millimetres. The points are corrected, never the image."""
        if not (self.lens and self.plane and self.image_size):
            return points * self.mm_per_px
        return cv2.perspectiveTransform(_rays(points, self.lens, self.image_size), np.reshape(self.plane, (3, 3)))[:, 0]


def _camera(focal: float, size: tuple[int, int]) -> Array:
    return np.array([(focal, 0, (size[0] - 1) / 2), (0, focal, (size[1] - 1) / 2), (0, 0, 1)])


def _rays(points: Array, lens: tuple[float, float, float], size: tuple[int, int]) -> Array:
    camera, bend = _camera(lens[0], size), np.array([lens[1], lens[2], 0, 0])
    rays = np.zeros((len(points), 1, 2))
    target = points.reshape(-1, 1, 2).astype(float)
    # OpenCV's own inverse stops after five rounds, too soon for a wide lens.
    for _ in range(25):
        squared = np.square(rays).sum(2, keepdims=True)
        rays = (target - camera[:2, 2]) / lens[0] / (1 + bend[0] * squared + bend[1] * squared**2)
    return rays


def calibrate(image: Image, square_mm: float, name: object = "the image") -> tuple[Scale, float]:
    """Return the scale from a photograph of a checkerboard on the parts' plane, and its RMS error in pixels.

    Raises FlawlineError if there is no flat board, or if it is too small to fix the scale up to the view's edge.
    """
    if not 0.001 <= square_mm <= 1000:
        raise FlawlineError(f"a square of {square_mm} mm", "is not a size", "Give a number such as 5")
    grey = to_grey(displayable(image))
    size = grey.shape[1], grey.shape[0]
    flags = cv2.CALIB_CB_LARGER | cv2.CALIB_CB_ACCURACY | cv2.CALIB_CB_EXHAUSTIVE
    found, corners, grid = cv2.findChessboardCornersSBWithMeta(grey, (4, 4), flags)
    remedy = "Photograph a flat checkerboard of at least 5x5 squares, in focus and filling the view"
    if not found:
        raise FlawlineError(name, "shows no checkerboard", remedy)
    corners = corners.reshape(-1, 2)
    board = np.argwhere(np.ones(grid.shape))[:, ::-1] * square_mm
    fits = {terms: _fitted(corners, board, size, terms) for terms in (1, 2)}
    errors = {terms: _rms_error_px(fit, corners, board) for terms, fit in fits.items()}
    # A second term that the corners do not call for only fits their noise, and runs wild beyond the board.
    one_will_do = _corner_distortion(fits[1], size) < _MILD_DISTORTION and errors[1] < _AS_GOOD * errors[2]
    terms = 1 if one_will_do else 2
    scale, error = fits[terms], errors[terms]
    if not error < _MOST_ERROR_PX:
        raise FlawlineError(name, f"its corners fit a flat board only to {error:.1f} px", remedy)
    if not _doubt(scale, partial(_fitted, board=board, size=size, terms=terms), corners, error) <= _MAX_DOUBT:
        share = cv2.contourArea(cv2.convexHull(corners)) / (size[0] * size[1])
        cause = f"its board's corners span {share:.0%} of the view, too little to give sizes near the view's edge"
        raise FlawlineError(name, cause, remedy)
    return scale, error


def _rms_error_px(scale: Scale, corners: Array, board: Array) -> float:
    return float(np.sqrt(np.square(scale.to_mm(corners) - board).sum(1).mean()) / scale.mm_per_px)


def _corner_distortion(scale: Scale, size: tuple[int, int]) -> float:
    """Return the share by which the first term of a fitted lens moves the view's corner."""
    assert scale.lens
    focal, first_term, _ = scale.lens
    return float(abs(first_term) * (np.hypot(*size) / 2 / focal) ** 2)


def _fitted(corners: Array, board: Array, size: tuple[int, int], terms: int) -> Scale:
    """Return the plane and the lens, with 1 or 2 `terms`, that take float32 corners to the board's millimetres."""
    fixed = cv2.CALIB_FIX_PRINCIPAL_POINT | cv2.CALIB_FIX_ASPECT_RATIO | cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K3
    fixed |= cv2.CALIB_FIX_K2 if terms == 1 else 0
    points = [np.pad(board, ((0, 0), (0, 1))).astype(np.float32)]
    _, camera, bend, _, _ = cv2.calibrateCamera(
        points, [corners], size, _camera(size[0], size), None, flags=fixed | cv2.CALIB_USE_INTRINSIC_GUESS
    )
    lens = float(camera[0, 0]), float(bend.flat[0]), float(bend.flat[1])
    plane = cv2.findHomography(_rays(corners, lens, size), board)[0]
    mm_per_px = np.sqrt(np.prod(np.ptp(board, axis=0)) / cv2.contourArea(cv2.convexHull(corners)))
    return Scale(mm_per_px=float(mm_per_px), image_size=size, lens=lens, plane=tuple(plane.ravel().tolist()))


def _doubt(scale: Scale, refit: Callable[[Array], Scale], corners: Array, error_px: float) -> float:
    """Return by what share a length at the view's worst place changes when the corners move by their own error.

    Beyond the board the lens's curve is extrapolated, so a close fit to the corners says nothing of the view's edge.
    This is a parametric bootstrap: the fit is repeated with noise on the corners.
    """
    assert scale.image_size
    shares = _EDGE_MARGIN + np.argwhere(np.ones((3, 3))) * (0.5 - _EDGE_MARGIN)
    places = shares * np.subtract(scale.image_size, 1)

    def pixel_sides(fit: Scale) -> Array:
        return np.hstack([np.hypot(*(fit.to_mm(places + step) - fit.to_mm(places)).T) for step in np.eye(2)])

    noise_px = max(error_px / np.sqrt(2), _MIN_CORNER_NOISE_PX)
    shifts = np.random.default_rng(0).normal(0, noise_px, (_REFITS, *corners.shape)).astype(np.float32)
    changes = np.array([pixel_sides(refit(corners + shift)) for shift in shifts]) / pixel_sides(scale) - 1
    return float(np.sqrt(np.square(changes).mean(0)).max())
