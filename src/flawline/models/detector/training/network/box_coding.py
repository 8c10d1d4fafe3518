"""Boxes as offsets from other boxes, and their overlaps. Boxes are (..., 4) x0, y0, x1, y1."""

import torch
from torch import Tensor

_SPREAD = (0.2, 0.4)
"""The usual size of an offset in place and in log size; dividing by it gives targets near 1."""


def centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def corners(centres: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    (centres, sides), (origin, unit) = centres_and_sides(boxes), centres_and_sides(references)
    return torch.cat([(centres - origin) / unit / _SPREAD[0], (sides / unit).log() / _SPREAD[1]], -1)


def decode(offsets: Tensor, references: Tensor) -> Tensor:
    origin, unit = centres_and_sides(references)
    return corners(
        origin + offsets[..., :2] * _SPREAD[0] * unit, (offsets[..., 2:] * _SPREAD[1]).clamp(-4, 4).exp() * unit
    )


def overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU of broadcast pairs of boxes, and the share of the first that lies in the second."""
    (ax0, ay0, ax1, ay1), (bx0, by0, bx1, by1) = first.unbind(-1), second.unbind(-1)
    shared = (ax1.minimum(bx1) - ax0.maximum(bx0)).clamp_(min=0) * (ay1.minimum(by1) - ay0.maximum(by0)).clamp_(min=0)
    area = (ax1 - ax0) * (ay1 - ay0) + 1e-6
    return shared / (area + (bx1 - bx0) * (by1 - by0) - shared), shared / area
