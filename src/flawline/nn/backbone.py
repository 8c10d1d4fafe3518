"""ImageNet backbones from timm, as feature extractors that end at stride 16."""

import logging
import os
from pathlib import Path
from typing import Any, override

import timm
import torch
from torch import Tensor, nn

from flawline.core.errors import FlawlineError
from flawline.core.types import PathLike

STRIDES = 4, 8, 16
"""The image's pixels to a cell of each feature map that a `Backbone` returns."""
_WEIGHTS_FILE = "model.safetensors"


def _repository(name: str) -> str:
    """Return where the Hub keeps a backbone's weights. A name without a tag stands for timm's default weights."""
    try:
        return timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id or f"timm/{name}"
    except RuntimeError as error:
        raise FlawlineError(name, "is not a backbone that timm knows", "Name one such as resnet18") from error


def fetch_weights(name: str) -> Path:
    """Return the file of the timm model's weights, asking the Hugging Face Hub only if they were never downloaded.

    Raises FlawlineError if the name is unknown or the download fails.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = _repository(name)
    if isinstance(cached := try_to_load_from_cache(repository, _WEIGHTS_FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # The Hub's client raises those of whichever HTTP library it uses.
        remedy = (
            f"Fetch {_WEIGHTS_FILE} from https://huggingface.co/{repository} on another machine, save it as "
            f"{name}.safetensors in a folder and pass that with --weights; or pass --weights random"
        )
        raise FlawlineError(name, "the backbone's weights could not be downloaded", remedy) from error


def create_model(name: str, channels: int, weights: PathLike | None) -> Any:
    """Return the timm model `name` for images of `channels`, with the file's `weights`, or random ones for None.

    Raises FlawlineError if the file does not hold this model's weights.
    """
    repository = _repository(name)
    if weights is None:
        return timm.create_model(name, in_chans=channels)
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        return timm.create_model(
            name, pretrained=True, in_chans=channels, pretrained_cfg_overlay={"file": str(weights)}
        )
    except Exception as error:  # Each file format fails in its own way.
        remedy = (
            f"Save {_WEIGHTS_FILE} from https://huggingface.co/{repository} as {name}.safetensors, and pass its folder"
        )
        raise FlawlineError(weights, f"is missing or does not hold weights of {name}", remedy) from error


def _feature_extractor(name: str, channels: int, weights: PathLike | None) -> Any:
    """Return timm's extractor of the model's feature maps at the `STRIDES`, without the layers beyond them."""
    # With `features_only`, timm would take another network's file without a word, and keep its random weights.
    classifier = create_model(name, channels, weights)
    reductions = [level["reduction"] for level in classifier.feature_info]
    if not set(STRIDES) <= set(reductions):
        raise FlawlineError(name, "has no feature maps at strides 4, 8 and 16", "Name a backbone such as resnet18")
    indices = tuple(reductions.index(stride) for stride in STRIDES)
    with torch.random.fork_rng(devices=[]):  # These weights are replaced at once, and need not use up the seed.
        # The default extractor of MobileNet and EfficientNet runs on to stride 32. The getter drops those layers.
        extractor = timm.create_model(
            name, in_chans=channels, features_only=True, feature_cls="getter", out_indices=indices
        )
    loaded = classifier.state_dict()
    extractor.model.load_state_dict({key: loaded[key] for key in extractor.model.state_dict()})
    return extractor


def _add_twin_channel(stem: nn.Conv2d) -> None:
    """Give the difference from the twin the same kinds of filter as the image, each in another output channel."""
    filters = stem.weight.detach()
    stem.weight = nn.Parameter(torch.cat([filters, filters.sum(1, keepdim=True).flip(0)], 1))
    stem.in_channels += 1


class Backbone(nn.Module):
    """The timm model `name`, from images of `colours` channels to their feature maps at the `STRIDES`.

    With a `twin`, images have one more channel, which is the good twin. `weights` is a file, or None for random ones.
    `widths` holds each stride's channel count, and `licence` that of the weights.
    Raises FlawlineError if the model is unknown, lacks one of the strides, or does not fit the file.
    """

    def __init__(self, name: str, colours: int, twin: bool, weights: PathLike | None) -> None:
        super().__init__()
        self.features = _feature_extractor(name, colours, weights)
        levels = self.features.feature_info
        configuration = self.features.pretrained_cfg
        self.widths: dict[int, int] = dict(zip(levels.reduction(), levels.channels(), strict=True))
        self.licence = configuration["license"] if weights else None
        self.twin = twin
        if twin:
            _add_twin_channel(self.features.model.get_submodule(configuration["first_conv"]))

    @override
    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """Return the feature maps of (B, C, H, W) images, by stride."""
        if self.twin:
            parts, twins = images[:, :-1], images[:, -1:]
            images = torch.cat([parts, parts.mean(1, keepdim=True) - twins], 1)
            if self.training:
                images = images.contiguous(memory_format=torch.channels_last)
        return dict(zip(STRIDES, self.features(images), strict=True))
