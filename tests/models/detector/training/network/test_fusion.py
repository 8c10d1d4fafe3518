import torch
from torch import nn
from torch.testing import assert_close

from flawline.models.detector.training.network.fusion import Fusion


def test_the_coarse_level_is_enlarged_and_added_to_the_fine_one():
    fusion = Fusion([1, 1], 1).eval()
    for layer in fusion.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.dirac_(layer.weight)
    deconvolution = fusion.enlarge[0][0]
    deconvolution.weight.data = torch.tensor([[[[1.0, 2], [3, -1]]]])
    deconvolution.bias.data.zero_()
    fine = torch.tensor([[[[1.0, 1, 1, 1], [-9, 1, 1, 1]]]])
    # Enlarged and rectified, the coarse level is [[1, 2, 10, 20], [3, 0, 30, 0]].
    fused = fusion([fine, torch.tensor([[[[1.0, 10]]]])])
    assert_close(fused, torch.tensor([[[[2.0, 3, 11, 21], [0, 1, 31, 1]]]]), atol=1e-3, rtol=0)


def test_one_level_or_three_come_out_at_the_finest():
    levels = [torch.zeros(2, width, side, side) for width, side in ((3, 8), (5, 4), (7, 2))]
    assert Fusion([3, 5, 7], 6)(levels).shape == (2, 6, 8, 8)
    assert Fusion([7], 6)(levels[2:]).shape == (2, 6, 2, 2)
