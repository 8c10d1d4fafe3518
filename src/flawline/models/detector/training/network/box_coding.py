"""Boxes as offsets from other boxes, and their overlaps. Boxes are (..., 4) x0, y0, x1, y1 in pixels."""

import torch
from torch import Tensor

_CENTRE_STD = 0.2
_LOG_SIZE_STD = 0.4
"""The usual size of an offset in place, as a share of the side, and in log size. Dividing gives targets near 1."""
_MAX_LOG_SIZE = 4
"""Keeps the exponential of a wild prediction finite."""
_TINY_AREA = 1e-6
"""Square pixels. Keeps the empty boxes that pad a batch from dividing by zero."""


def centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., 2) centres, and the (..., 2) widths and heights."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def corners(centres: Tensor, sides: Tensor) -> Tensor:
    """Return the boxes with these (..., 2) centres and sides."""
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """Return the (..., 4) offsets dx, dy, dw, dh of R-CNN that lead from `references` to `boxes`."""
    centres, sides = centres_and_sides(boxes)
    reference_centres, reference_sides = centres_and_sides(references)
    shifts = (centres - reference_centres) / reference_sides / _CENTRE_STD
    return torch.cat([shifts, (sides / reference_sides).log() / _LOG_SIZE_STD], -1)


def decode(offsets: Tensor, references: Tensor) -> Tensor:
    """Return the boxes that `offsets` lead to from `references`: the inverse of `encode`."""
    centres, sides = centres_and_sides(references)
    shifts = offsets[..., :2] * _CENTRE_STD * sides
    growth = (offsets[..., 2:] * _LOG_SIZE_STD).clamp(-_MAX_LOG_SIZE, _MAX_LOG_SIZE).exp()
    return corners(centres + shifts, growth * sides)


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU of broadcast pairs of boxes, and the share of the first that lies in the second."""
    ax0, ay0, ax1, ay1 = first.unbind(-1)
    bx0, by0, bx1, by1 = second.unbind(-1)
    shared = (ax1.minimum(bx1) - ax0.maximum(bx0)).clamp_(min=0) * (ay1.minimum(by1) - ay0.maximum(by0)).clamp_(min=0)
    area = (ax1 - ax0) * (ay1 - ay0) + _TINY_AREA
    return shared / (area + (bx1 - bx0) * (by1 - by0) - shared), shared / area
