"""Telling a usable frame from one that is black, blown out, blank, badly blurred or of another size."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from pydantic import PositiveInt

from flawline.core.settings import Settings
from flawline.core.types import Image
from flawline.imaging.light import exposure, sparse, to_grey

DARK = "the frame is black or far too dark: check the light and the exposure"
BLOWN_OUT = "the frame is blown out: check the light and the exposure"
BLURRED = "the frame is badly blurred: check the focus and the exposure time"
BLANK = "the frame is blank: check the camera and that a part is in view"
_LINES = 48
"""Sharpness is measured on about so many rows, and as many columns."""
_MIN_LINE_PX = 16
"""A shorter line has no room for the coarse differences."""
_COARSE_LAG_PX = 6
"""Differences over this distance outlast a blur that removes those between neighbours."""
_CLIPPED_GREY = 250
"""From this grey a pixel counts as white, since noise and compression scatter the clipped ones."""
_OUTLIER_PERCENT = 1
"""So many of the frames learned from may be bad themselves, and yet cannot switch a check off."""

# A usable frame keeps these shares of what the poorest frame learned from had. They are low, so that a drifting light
# or focus is still inspected, and only a frame in which defects would be lost is refused.
_MIN_EXPOSURE_SHARE = 0.25
_MIN_CONTRAST_SHARE = 0.15
_MIN_DETAIL_SHARE = 0.4
_MIN_EDGES_SHARE = 0.55
_MIN_STRUCTURE_SHARE = 0.2

_MAX_NEWLY_CLIPPED_SHARE = 0.75
"""A frame is blown out if more than this share of the pixels that were not white has turned white."""
_STRUCTURED_SHARE = 0.4
"""A surface with less of its contrast in structure looks like noise itself, and has no structure to ask for."""
_MIN_SIZE_SLACK, _MAX_SIZE_SLACK = 0.02, 0.25
"""By what share a side may lie beyond those learned from: a few pixels for one camera, and more if frames varied."""


class FrameStats(NamedTuple):
    """What tells a usable frame from a bad one. `exposure` is in grey levels, and the size in pixels."""

    exposure: float
    clipped: float
    """The share of pixels at white."""
    contrast: float
    """The standard deviation over the exposure."""
    detail: float
    """Curvature over 1 px, as a share of that over 6 px. Blur lowers it; gain does not change it."""
    edges: float
    """The same for the strongest slopes, which noise added after the blur does not restore."""
    noise: float
    """The curvature over 1 px, over the exposure."""
    structure: float
    """The contrast that is left when white noise is taken out."""
    width: int
    height: int


def frame_stats(image: Image) -> FrameStats:
    """Measure a working image on a few rows and columns, so that the cost hardly grows with its size."""
    values = to_grey(sparse(image))
    level = exposure(image)
    rows = image[:: max(1, image.shape[0] // _LINES)]
    columns = image[:, :: max(1, image.shape[1] // _LINES)].swapaxes(0, 1)
    greys = [to_grey(np.ascontiguousarray(lines)).astype(np.float32) for lines in (rows, columns)]
    # Motion blurs one direction only, so the worse direction counts.
    detail, edges, noise = np.min([_sharpness(lines) for lines in greys], axis=0).tolist()
    scale = max(level, 1.0)
    return FrameStats(
        exposure=level,
        clipped=float(np.mean(values >= _CLIPPED_GREY)),
        contrast=float(values.std()) / scale,
        detail=detail,
        edges=edges,
        noise=noise / scale,
        structure=max(map(_structure, greys)) / scale,
        width=image.shape[1],
        height=image.shape[0],
    )


def _structure(lines: Image) -> float:
    """Return the root of the covariance of neighbouring pixels, to which white noise adds nothing."""
    if lines.shape[1] < 2:
        return 0.0
    centred = lines - lines.mean()
    return float(np.sqrt(abs(np.mean(centred[:, 1:] * centred[:, :-1]))))


def _sharpness(lines: Image) -> tuple[float, float, float]:
    """Return the `detail`, the `edges` and the unscaled `noise` of `FrameStats`, along these rows."""
    if lines.shape[1] < _MIN_LINE_PX:
        return 0.0, 0.0, 0.0
    fine, coarse = (lines[:, lag:] - lines[:, :-lag] for lag in (1, _COARSE_LAG_PX))
    curvature = cv2.norm(fine[:, 1:], fine[:, :-1], cv2.NORM_L1) / fine.size
    coarse_curvature = cv2.norm(coarse[:, _COARSE_LAG_PX:], coarse[:, :-_COARSE_LAG_PX], cv2.NORM_L1) / coarse.size
    detail = curvature / (coarse_curvature + 1e-3)
    edges = (cv2.norm(fine * fine, cv2.NORM_L2) / (cv2.norm(coarse * coarse, cv2.NORM_L2) + 1e-3)) ** 0.5
    return detail, edges, curvature


def usual_sharpness(frames: Sequence[FrameStats]) -> float:
    """Return the frames' median `edges`, which is never zero."""
    return max(float(np.median([frame.edges for frame in frames])), 1e-3)


class FrameSizes(Settings):
    """The least and the greatest short and long side of the frames learned from. A frame may stand or lie."""

    least: tuple[PositiveInt, PositiveInt]
    greatest: tuple[PositiveInt, PositiveInt]

    @classmethod
    def learn(cls, sizes: Sequence[tuple[int, int]]) -> Self:
        """Return the range of these widths and heights in pixels."""
        sides = np.sort(sizes, axis=1)
        return cls(least=sides.min(0).tolist(), greatest=sides.max(0).tolist())

    def faults(self, size: tuple[int, int], may_be_larger: bool = False) -> list[str]:
        """Return in words that a frame of this width and height is a scrap or another camera's; else nothing."""
        spread = np.max(np.divide(self.greatest, self.least)) - 1
        room = 1 + np.clip(spread, _MIN_SIZE_SLACK, _MAX_SIZE_SLACK)
        sides = np.sort(size)
        if (sides * room >= self.least).all() and (may_be_larger or (sides / room <= self.greatest).all()):
            return []
        known = " to ".join(dict.fromkeys(f"{long}x{short}" for short, long in (self.least, self.greatest)))
        return [f"the frame is {size[0]}x{size[1]}, but the model learned from {known}: check the camera's settings"]


class FrameLimits(Settings):
    """The bounds of a usable frame, set well outside the frames a model learned from."""

    min_exposure: float
    max_clipped: float
    min_contrast: float
    min_detail: float
    min_edges: float
    min_structure: float = 0.0
    sizes: FrameSizes | None = None
    """None in a model of format 1, which does not hold them."""

    @classmethod
    def learn(cls, frames: Sequence[FrameStats]) -> Self:
        """Return the limits for a model that learns from these frames."""
        poorest = FrameStats(*np.percentile(frames, _OUTLIER_PERCENT, axis=0, method="lower").tolist())
        clipped = float(np.percentile([frame.clipped for frame in frames], 100 - _OUTLIER_PERCENT, method="higher"))
        structured = all(frame.structure > _STRUCTURED_SHARE * frame.contrast for frame in frames)
        return cls(
            min_exposure=_MIN_EXPOSURE_SHARE * poorest.exposure,
            max_clipped=clipped + _MAX_NEWLY_CLIPPED_SHARE * (1 - clipped),
            min_contrast=_MIN_CONTRAST_SHARE * poorest.contrast,
            min_detail=_MIN_DETAIL_SHARE * poorest.detail,
            min_edges=_MIN_EDGES_SHARE * poorest.edges,
            min_structure=_MIN_STRUCTURE_SHARE * poorest.structure if structured else 0,
            sizes=FrameSizes.learn([(frame.width, frame.height) for frame in frames]),
        )

    def faults(self, frame: FrameStats) -> list[str]:
        """Return what is wrong with a frame, in words; nothing if it can be inspected."""
        if self.sizes and (faults := self.sizes.faults((frame.width, frame.height))):
            return faults
        if frame.exposure <= self.min_exposure:
            return [DARK]
        if frame.clipped > self.max_clipped:
            return [BLOWN_OUT]
        if frame.contrast <= self.min_contrast or frame.structure < self.min_structure:
            return [BLANK]
        if frame.detail < self.min_detail or frame.edges < self.min_edges:
            return [BLURRED]
        return []
