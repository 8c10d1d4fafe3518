"""The foundation model DINOv2 (Oquab et al., 2024) as an ONNX graph in 8-bit integers.

N patches; D features.
"""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, override

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from flawline.core.types import PathLike
from flawline.nn.backbone import create_model
from flawline.nn.export import to_onnx

DINOV2 = "vit_small_patch14_reg4_dinov2.lvd142m"
_POSITIONS = 28
"""The table of positions is smoothed to this many a side, near the grids in use, so that the graph can resize it."""


def _linear(layer: nn.Linear, values: Tensor) -> Tensor:
    """Apply a layer as a MatMul, which ONNX Runtime runs in integers; it would be exported as a Gemm."""
    return values @ layer.weight.T + layer.bias


class _Tokens(nn.Module):
    """A timm vision transformer up to the last of `blocks`, counted from 1, for an image of any whole patches."""

    positions: Tensor

    def __init__(self, model: Any, blocks: Sequence[int]) -> None:
        super().__init__()
        self.model, self.blocks = model, blocks
        table = resample_abs_pos_embed(model.pos_embed.detach(), [_POSITIONS, _POSITIONS], num_prefix_tokens=0)
        self.register_buffer("positions", table.reshape(1, _POSITIONS, _POSITIONS, -1).permute(0, 3, 1, 2))

    @override
    def forward(self, image: Tensor) -> Tensor:
        """Return the normalised (blocks, 1 + N, D) tokens: the class token, and the patches row by row."""
        model, prefix = self.model, self.model.num_prefix_tokens
        patches = model.patch_embed.proj(image)
        patches = patches + functional.interpolate(self.positions, size=patches.shape[2:], mode="bilinear")
        tokens = torch.cat([model.cls_token[0], model.reg_token[0], patches.flatten(2)[0].T])
        outputs = []
        for number, block in enumerate(model.blocks[: max(self.blocks)], 1):
            tokens = self._block(block, tokens, is_first=number == 1)
            if number in self.blocks:
                outputs.append(functional.layer_norm(torch.cat([tokens[:1], tokens[prefix:]]), (model.embed_dim,)))
        return torch.stack(outputs)

    def _block(self, block: Any, tokens: Tensor, is_first: bool) -> Tensor:
        attention, mlp = block.attn, block.mlp
        normed = block.norm1(tokens)
        project = partial(_linear, attention.qkv)
        packed = self._apart(project, normed) if is_first else project(normed)
        query, key, value = packed.reshape(-1, 3, attention.num_heads, attention.head_dim).permute(1, 2, 0, 3).unbind()
        attended = ((query * attention.scale) @ key.transpose(1, 2)).softmax(-1) @ value
        tokens = tokens + block.ls1(_linear(attention.proj, attended.transpose(0, 1).flatten(1)))
        hidden = self._apart(lambda part: _linear(mlp.fc2, mlp.act(_linear(mlp.fc1, part))), block.norm2(tokens))
        return tokens + block.ls2(hidden)

    def _apart(self, layers: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
        """Run the registers apart from the patches. Their huge values would leave the patches few of 256 steps."""
        prefix = self.model.num_prefix_tokens
        return torch.cat([layers(tokens[:prefix]), layers(tokens[prefix:])])


def foundation_graph(weights: PathLike | None, blocks: Sequence[int]) -> tuple[bytes, str | None]:
    """Return the graph that `FoundationFeatures` runs, and its weights' licence. Without `weights` they are random.

    Raise FlawlineError if the file does not hold DINOv2-S/14 with registers.
    """
    torch.manual_seed(0)
    model = create_model(DINOV2, 3, weights)
    example = {"image": torch.zeros(1, 3, 56, 56)}
    graph = to_onnx(_Tokens(model, blocks), example, {"tokens": {1: "tokens"}})
    return _in_integers(graph), model.pretrained_cfg["license"] if weights else None


def _in_integers(graph: bytes) -> bytes:
    """Return the graph with 7-bit weights, whose sums cannot overflow on a processor without VNNI."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        # It advises, on the root logger, a preprocessing step that gains nothing here.
        logging.disable(logging.WARNING)
        try:
            quantize_dynamic(onnx.load_from_string(graph), path, ["MatMul"], per_channel=True, reduce_range=True)
        finally:
            logging.disable(logging.NOTSET)
        return path.read_bytes()
