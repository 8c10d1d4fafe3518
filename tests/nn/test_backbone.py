import pytest
import timm
import torch
from torch import nn

from flawline import FlawlineError
from flawline.nn.backbone import Backbone
from flawline.nn.weights import MOBILENET, VGG16, backbone_weights


@pytest.mark.parametrize(
    ("name", "widths"),
    [
        (MOBILENET, (32, 64, 96)),
        ("efficientnet_b0.ra_in1k", (24, 40, 112)),
        ("resnet18", (64, 128, 256)),
        (VGG16, (256, 512, 512)),
    ],
)
def test_a_backbone_has_its_true_strides_and_no_layer_beyond_them(name, widths):
    with torch.device("meta"):
        backbone = Backbone(name, 1, True, None)
    heights = []
    convolutions = [layer for layer in backbone.modules() if isinstance(layer, nn.Conv2d)]
    for layer in convolutions:
        layer.register_forward_hook(lambda layer, inputs, output: heights.append(output.shape[2]))
    maps = backbone.to_empty(device="cpu")(torch.zeros(2, 2, 64, 96))
    assert backbone.widths == dict(zip((4, 8, 16), widths, strict=True))
    assert {stride: tuple(features.shape) for stride, features in maps.items()} == {
        stride: (2, width, 64 // stride, 96 // stride) for stride, width in backbone.widths.items()
    }
    assert len(heights) == len(convolutions) and 64 // 32 not in heights


def test_pretrained_weights_come_from_the_hub_and_give_timms_own_features():
    backbone = Backbone("resnet18", 3, False, backbone_weights("resnet18", None)).eval()
    published = timm.create_model("resnet18", pretrained=True, features_only=True, out_indices=(1, 2, 3)).eval()
    images = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(list(backbone(images).values()), published(images))
    assert backbone.licence == "apache-2.0"


def test_a_twin_that_equals_the_image_adds_nothing():
    images = torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(0)
    single = Backbone("resnet18", 1, False, None).eval()
    torch.manual_seed(0)
    paired = Backbone("resnet18", 1, True, None).eval()
    torch.testing.assert_close(paired(images.repeat(1, 2, 1, 1)), single(images), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(paired(torch.cat([images, -images], 1))[4], single(images)[4], atol=0.01)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("resnet17", "timm knows"), ("resnet18.none", "timm knows"), ("vit_tiny_patch16_224", "strides 4, 8 and 16")],
)
def test_an_unfit_backbone_is_named(name, cause):
    with pytest.raises(FlawlineError, match=cause):
        Backbone(name, 1, False, None)


def test_another_networks_weights_are_refused(tmp_path):
    torch.save({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "other.pth")
    with pytest.raises(FlawlineError, match="does not hold weights of"):
        Backbone(MOBILENET, 1, False, tmp_path / "other.pth")
