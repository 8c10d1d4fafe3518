"""Fusing feature levels by deconvolution (the micro-defects paper, section 2.2.2)."""

from collections.abc import Sequence
from typing import override

from torch import Tensor, nn


def _conv_norm(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Fusion(nn.Module):
    """From the coarsest level down: deconvolution, 3x3, add the finer level; then a last 3x3 against aliasing.

    The paper does not say whether levels are added or concatenated. Adding is the cheaper.
    """

    def __init__(self, widths: Sequence[int], channels: int) -> None:
        """`widths` are the levels' channel counts, finest first."""
        super().__init__()
        *finer, coarsest = widths
        self.enlarge = nn.ModuleList(
            nn.Sequential(
                nn.ConvTranspose2d(channels if step else coarsest, channels, 2, 2),
                nn.ReLU(inplace=True),
                _conv_norm(channels, channels, 3),
            )
            for step in range(len(finer))
        )
        self.lateral = nn.ModuleList(_conv_norm(width, channels, 1) for width in reversed(finer))
        self.smooth = _conv_norm(channels if finer else coarsest, channels, 3)

    @override
    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Return one map of `channels` at the finest of the `levels`, each of which is twice the next in size."""
        *finer, fused = levels
        for level, enlarge, lateral in zip(reversed(finer), self.enlarge, self.lateral, strict=True):
            fused = (enlarge(fused) + lateral(level)).relu()
        return self.smooth(fused)
