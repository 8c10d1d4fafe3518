"""Counting the separate spots in what a method reports as one defect, such as a patch of pits."""

import cv2
import numpy as np

from flawline.core.types import Array

MIN_CONTRAST = 6.0
"""In standard deviations of the background. Noise alone breaks a fainter defect into pieces, so it counts as one."""
_CONTRAST_PERCENTILE = 80
"""A defect's usual contrast is this percentile of its pixels', above those of its blurred edge."""
_GAP_SHARE = 0.3
"""Pieces are apart if the difference between them falls below this share of the defect's usual contrast."""
_PEAK_SHARE = 0.6
"""A piece whose peak is below this share of the usual contrast is a crumb of its neighbour."""
_MIN_DASH_ASPECT = 2.5
"""From this many widths a piece has a direction, and may be a dash of a broken line."""
_MAX_JOINED = 200
"""More pieces than this are no broken line, and joining them would take long."""


def count_spots(difference: Array, pixels: Array, noise: float) -> int:
    """Return how many separate marks a defect's boolean `pixels` show; at least 1.

    `difference` from the background is positive on the defect, and `noise` is its standard deviation elsewhere.
    The dashes of a broken scratch are one mark. Scratches side by side, and pits, are one each.
    """
    if not pixels.any():
        return 1
    contrast = float(np.percentile(difference[pixels], _CONTRAST_PERCENTILE))
    if contrast < MIN_CONTRAST * noise:
        return 1
    _, labels = cv2.connectedComponents((pixels | (difference >= _GAP_SHARE * contrast)).view(np.uint8))
    marked = np.unique(labels[pixels & (difference >= _PEAK_SHARE * contrast)])
    if not 1 < len(marked) <= _MAX_JOINED:
        return max(len(marked), 1)
    points = np.argwhere(pixels)
    point_labels = labels[pixels]
    pieces = [points[point_labels == label] for label in marked]
    lines = np.arange(len(pieces))
    for index in range(len(pieces)):
        for following in _continuations(index, pieces):
            lines[lines == lines[following]] = lines[index]
    return len(np.unique(lines))


def _continuations(index: int, pieces: list[Array]) -> list[int]:
    """Return the nearest piece that lies ahead of each end of a dash, within 45 degrees. A squat piece has none."""
    centre = pieces[index].mean(0)
    offsets = pieces[index] - centre
    # A pixel's own variance is a twelfth; without it, any two pixels in a row would be endlessly slender.
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets) + np.eye(2) / 12)
    if variances[1] < _MIN_DASH_ASPECT**2 * variances[0]:
        return []
    centres = np.array([piece.mean(0) for piece in pieces])
    found = []
    for heading in (axes[:, 1], -axes[:, 1]):
        from_tip = centres - pieces[index][(offsets @ heading).argmax()]
        ahead = np.flatnonzero(from_tip @ heading > np.abs(from_tip @ axes[:, 0]))
        if len(ahead):
            found.append(int(ahead[np.hypot(*from_tip[ahead].T).argmin()]))
    return found
