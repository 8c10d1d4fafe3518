from pathlib import Path

import numpy as np
import pytest
import timm

import flawline
from flawline.models.detector.training.presets import Preset
from flawline.models.detector.training.weight_names import learned_weights
from flawline.nn.weights import VGG16

FORMAT_1 = Path(__file__).parents[3] / "fixtures/format1/detector.flaw"


def test_training_from_a_format_1_model_takes_over_every_weight(ceramic, monkeypatch):
    create = timm.create_model  # The fixture was made with a narrower backbone, to keep it small.
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create("mobilenetv4_conv_small_035", **options))
    preset = Preset(channels=16, scales=(1.0,), crop=96, roi_side=3, detail_side=0, hidden=32, batch=4, rate=0)
    earlier = flawline.load(FORMAT_1)
    layout = earlier.provenance["layout"]
    preset = preset.model_copy(
        update={"anchor_ratios": tuple(layout["ratios"]), "anchor_sizes": tuple(layout["sizes"])}
    )
    model = flawline.train(ceramic[1], start_from=FORMAT_1, preset=preset, steps=1)

    # Layers are stored in the network's order, whatever their names. Only batch statistics move at a rate of 0.
    before, after = (
        [array for name, array in detector.arrays.items() if name.endswith(("weight", "bias"))]
        for detector in (earlier, model)
    )
    assert len(before) == len(after) > 80 and all(map(np.array_equal, before, after, strict=True))
    assert list(learned_weights(earlier.arrays, preset.backbone)) == list(
        learned_weights(model.arrays, preset.backbone)
    )


@pytest.mark.parametrize(("stage", "layer"), [(0, 0), (0, 2), (1, 17), (2, 28)])
def test_format_1_layers_of_vgg_keep_their_numbers(stage, layer):
    arrays = {f"learned.backbone.stages.{stage}.{layer}.weight": np.ones(1), "signatures": np.ones(1)}
    assert list(learned_weights(arrays, VGG16)) == [f"backbone.features.model.features.{layer}.weight"]
