from math import log

import pytest
import torch

from flawline.models.detector.training.network.link_head import link_loss
from flawline.models.detector.training.network.roi_head import RoIHead
from flawline.models.detector.training.presets import Preset


def test_the_loss_of_a_head_that_calls_everything_background():
    head = RoIHead(Preset(channels=2, hidden=4), 2, classes=1)
    for weights in (head.classes.weight, head.offsets.weight, head.offsets.bias):
        weights.data.zero_()
    head.classes.bias.data = torch.tensor([0.8, 0.2]).log()
    boxes = torch.tensor([[[0.0, 0, 20, 20], [40, 0, 80, 40]]])
    defect, background, in_doubt, in_ignored = [2.0, 0, 22, 20], [0, 50, 9, 59], [9, 0, 29, 20], [50, 9, 55, 14]
    regions = torch.tensor([[0, *box] for box in (defect, background, in_doubt, in_ignored)])
    maps = torch.zeros(1, 2, 10, 10), torch.zeros(1, 2, 20, 20)
    loss, mistakes = head.loss(*maps, regions, boxes, torch.tensor([[1, -1]]))
    # The two smoothed labels add up to one of each class. The defect's dx of -0.5 is at the smooth-L1 loss's bend.
    assert loss.item() == pytest.approx((2 * -(log(0.2) + log(0.8)) + 0.5 * 0.25) / 2)
    assert mistakes.tolist() == [[0, *defect]]


def test_the_loss_of_links_that_are_all_in_doubt():
    links = torch.zeros(2, 1, 5, 5)
    links[0, 0, 0] = 1
    links[0, 0, 1] = -1
    loss, _ = link_loss(torch.zeros(2, 1, 5, 5), links)
    dice = 1 - 2 * 2.5 / (10 + 5)
    assert loss.item() == pytest.approx(2 * log(2) * 45 / 50 + (dice + 0.5 * log(2)) / 2, abs=1e-4)


def test_a_false_chain_is_reported_by_its_strongest_link():
    logits = torch.full((2, 1, 5, 5), -9.0)
    logits[1, 0, 3] = torch.tensor([3.0, 5, 3, 3, 3])
    assert link_loss(logits, torch.zeros(2, 1, 5, 5))[1].tolist() == [[1, 4, 12, 8, 16]]
