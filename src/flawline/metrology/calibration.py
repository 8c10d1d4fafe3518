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

_MAX_ERROR_PX = 1.0
"""Corners that fit worse than this RMS error show a bent or blurred board."""
_FINEST_MM, _COARSEST_MM = 1e-7, 1000
"""A pixel outside these sizes is a typing mistake."""
_MIN_SQUARE_MM, _MAX_SQUARE_MM = 0.001, 1000
"""So is a checkerboard's square outside these."""
_MIN_INNER_CORNERS = 4, 4
_UNDISTORT_ROUNDS = 25
"""OpenCV's own inverse of the distortion stops after five rounds, too soon for a wide lens."""
_MAX_UNCERTAINTY = 0.012
"""The standard deviation, as a share, of a length at the view's worst place: 2.5 of them are still 3%."""
_MIN_CORNER_NOISE_PX = 0.02
"""No corner is found better than this, however well a few of them happen to fit."""
_EDGE_MARGIN = 0.04
"""The scale is tried this share of the view from its edge, about as near as a defect on a whole part comes."""
_REFITS = 30
"""The samples of the bootstrap, enough to give a standard deviation to about an eighth."""
_CHANCE_ERROR_RATIO = 1.1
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
        """Return one scale for the whole view. Raises `FlawlineError` if `mm_per_px` cannot be a pixel's size.

        >>> Scale.uniform(0.05).to_mm(np.array([(100, 40)])).tolist()
        [[5.0, 2.0]]
        """
        if not _FINEST_MM <= mm_per_px <= _COARSEST_MM:
            raise FlawlineError(f"mm_per_px {mm_per_px}", "is not the size of a pixel", "Give a number such as 0.05")
        return cls(mm_per_px=mm_per_px, image_size=image_size)

    def faults(self, size: tuple[int, int]) -> tuple[str, ...]:
        """Return in words that the scale does not hold for an image of this width and height; else nothing."""
        if self.image_size is None or self.image_size == size:
            return ()
        width, height = self.image_size
        return (f"the image is {size[0]}x{size[1]}, but the scale was set for {width}x{height}: set the scale again",)

    def to_mm(self, points: Array) -> Array:
        """Return (N, 2) pixel positions in millimetres. The points are corrected, never the image."""
        if not (self.lens and self.plane and self.image_size):
            return points * self.mm_per_px
        return cv2.perspectiveTransform(_rays(points, self.lens, self.image_size), np.reshape(self.plane, (3, 3)))[:, 0]


def _camera_matrix(focal: float, size: tuple[int, int]) -> Array:
    return np.array([(focal, 0, (size[0] - 1) / 2), (0, focal, (size[1] - 1) / 2), (0, 0, 1)])


def _rays(points: Array, lens: tuple[float, float, float], size: tuple[int, int]) -> Array:
    """Return (N, 1, 2) undistorted and normalised image coordinates."""
    focal, k1, k2 = lens
    centre = _camera_matrix(focal, size)[:2, 2]
    distorted = (points.reshape(-1, 1, 2).astype(float) - centre) / focal
    rays = np.zeros((len(points), 1, 2))
    for _ in range(_UNDISTORT_ROUNDS):
        radius_squared = np.square(rays).sum(2, keepdims=True)
        rays = distorted / (1 + k1 * radius_squared + k2 * radius_squared**2)
    return rays


def calibrate(image: Image, square_mm: float, name: object = "the image") -> tuple[Scale, float]:
    """Return the scale from a photograph of a checkerboard on the parts' plane, and its RMS error in pixels.

    `square_mm` is the side of its squares, and `name` is for messages.
    Raises FlawlineError if there is no flat board, or if it is too small to fix the scale up to the view's edge.
    """
    if not _MIN_SQUARE_MM <= square_mm <= _MAX_SQUARE_MM:
        raise FlawlineError(f"a square of {square_mm} mm", "is not a size", "Give a number such as 5")
    grey = to_grey(displayable(image))
    size = grey.shape[1], grey.shape[0]
    flags = cv2.CALIB_CB_LARGER | cv2.CALIB_CB_ACCURACY | cv2.CALIB_CB_EXHAUSTIVE
    found, corners, grid = cv2.findChessboardCornersSBWithMeta(grey, _MIN_INNER_CORNERS, flags)
    remedy = "Photograph a flat checkerboard of at least 5x5 squares, in focus and filling the view"
    if not found:
        raise FlawlineError(name, "shows no checkerboard", remedy)
    corners = corners.reshape(-1, 2)
    board = np.argwhere(np.ones(grid.shape))[:, ::-1] * square_mm
    fit = partial(_fitted, board=board, size=size, terms=_distortion_terms(corners, board, size))
    scale = fit(corners)
    error = _rms_error_px(scale, corners, board)
    if not error < _MAX_ERROR_PX:
        raise FlawlineError(name, f"its corners fit a flat board only to {error:.1f} px", remedy)
    if not _length_uncertainty(scale, fit, corners, error) <= _MAX_UNCERTAINTY:
        share = cv2.contourArea(cv2.convexHull(corners)) / (size[0] * size[1])
        cause = f"its board's corners span {share:.0%} of the view, too little to give sizes near the view's edge"
        raise FlawlineError(name, cause, remedy)
    return scale, error


def _distortion_terms(corners: Array, board: Array, size: tuple[int, int]) -> int:
    """Return 1 or 2. A second term that the corners do not call for fits their noise, and runs wild off the board."""
    fits = {terms: _fitted(corners, board, size, terms) for terms in (1, 2)}
    errors = {terms: _rms_error_px(fit, corners, board) for terms, fit in fits.items()}
    mild = _corner_distortion(fits[1], size) < _MILD_DISTORTION
    return 1 if mild and errors[1] < _CHANCE_ERROR_RATIO * errors[2] else 2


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
    _, camera, distortion, _, _ = cv2.calibrateCamera(
        points, [corners], size, _camera_matrix(size[0], size), None, flags=fixed | cv2.CALIB_USE_INTRINSIC_GUESS
    )
    lens = float(camera[0, 0]), float(distortion.flat[0]), float(distortion.flat[1])
    plane = cv2.findHomography(_rays(corners, lens, size), board)[0]
    mm_per_px = np.sqrt(np.prod(np.ptp(board, axis=0)) / cv2.contourArea(cv2.convexHull(corners)))
    return Scale(mm_per_px=float(mm_per_px), image_size=size, lens=lens, plane=tuple(plane.ravel().tolist()))


def _length_uncertainty(scale: Scale, refit: Callable[[Array], Scale], corners: Array, error_px: float) -> float:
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
