"""ImageNet backbones from timm, cut at stride 16."""

import logging
import os
from pathlib import Path
from typing import Any, override

import timm
import torch
from torch import Tensor, nn

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike

_WEIGHTS = "model.safetensors"


def fetch_weights(name: str) -> Path:
    """Return the backbone's ImageNet weights, asking the Hugging Face Hub only if they were never downloaded."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = f"timm/{name}"
    if isinstance(cached := try_to_load_from_cache(repository, _WEIGHTS), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, _WEIGHTS))
    except Exception as error:  # The Hub's client raises those of whichever HTTP library it uses.
        remedy = (
            f"Fetch {_WEIGHTS} from https://huggingface.co/{repository} on another machine, save it as "
            f"{name}.safetensors in a folder and pass that with --weights; or pass --weights random"
        )
        raise FlawlineError(name, "the backbone's weights could not be downloaded", remedy) from error


def create_model(name: str, channels: int, weights: PathLike | None) -> Any:
    if weights is None:
        return timm.create_model(name, in_chans=channels)
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        return timm.create_model(
            name, pretrained=True, in_chans=channels, pretrained_cfg_overlay={"file": str(weights)}
        )
    except Exception as error:  # Each file format fails in its own way.
        remedy = f"Save {_WEIGHTS} from https://huggingface.co/timm/{name} as {name}.safetensors, and pass its folder"
        raise FlawlineError(weights, f"is missing or does not hold weights of {name}", remedy) from error


class Backbone(nn.Module):
    """Maps an image to its features at strides 4, 8 and 16. With a `twin`, the last channel is the good twin."""

    def __init__(self, name: str, colours: int, twin: bool, weights: PathLike | None) -> None:
        super().__init__()
        model = create_model(name, colours, weights)
        if name.startswith("vgg"):
            stages = [model.features[:16], model.features[16:23], model.features[23:30]]
        else:
            stages = [nn.Sequential(model.conv_stem, model.bn1, model.blocks[0]), model.blocks[1], model.blocks[2]]
        self.widths = [
            [own for own in stage.modules() if isinstance(own, nn.Conv2d)][-1].out_channels for stage in stages
        ]
        if twin:
            first = stages[0][0]
            # The difference from the twin gets the same kinds of filter, each in another channel.
            filters = first.weight.detach()
            first.weight, first.in_channels = (
                nn.Parameter(torch.cat([filters, filters.sum(1, True).flip(0)], 1)),
                colours + 1,
            )
        self.stages, self.twin = nn.ModuleList(stages), twin
        self.licence = model.pretrained_cfg["license"] if weights else None

    @override
    def forward(self, image: Tensor) -> dict[int, Tensor]:
        if self.twin:
            own = image[:, :-1]
            image = torch.cat([own, own.mean(1, keepdim=True) - image[:, -1:]], 1)
            image = image.contiguous(memory_format=torch.channels_last) if self.training else image
        features = {}
        for stride, stage in zip((4, 8, 16), self.stages, strict=True):
            features[stride] = image = stage(image)
        return features
