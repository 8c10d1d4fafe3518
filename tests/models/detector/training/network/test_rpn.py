"""On one row of six square anchors of 16 px, 8 px apart: anchor n spans x from 8n - 4 to 8n + 12."""

from math import log

import pytest
import torch
from torch.testing import assert_close

from flawline.models.detector.training.network.rpn import ProposalNetwork, anchor_sides

ANCHOR_2 = [12.0, -4, 28, 12]


def network(sampled=None):
    return ProposalNetwork(4, 8, anchor_sides((16,), (1,)), 0.55, sampled)


def assignment(boxes, classes):
    rpn = network()
    assigned = rpn.assign(rpn.anchors(torch.arange(6), 6), torch.tensor([boxes]), torch.tensor([classes]))
    return [column[0].int().tolist() for column in assigned]


def test_anchors_go_by_shape_then_column_then_row():
    rpn = ProposalNetwork(4, 8, anchor_sides((8,), (0.25, 4)), 0.55, None)
    assert rpn.anchors(torch.tensor([0, 1, 2, 6]), 3).tolist() == [
        [-4, 2, 12, 6],
        [2, -4, 6, 12],
        [4, 2, 20, 6],
        [-4, 10, 12, 14],
    ]


def test_outputs_are_in_the_order_of_the_anchors():
    rpn = ProposalNetwork(1, 8, anchor_sides((8,), (0.25, 4)), 0.55, None)
    for layer, weights in ((rpn.hidden, [1]), (rpn.objectness, [1, -1]), (rpn.offsets, range(8))):
        layer.weight.data = torch.tensor(weights).float().view(-1, 1, 1, 1)
        layer.bias.data.zero_()
    logits, offsets = rpn(torch.tensor([[[[1.0, 2], [3, 4]]]]))
    assert logits.tolist() == [[1, -1, 2, -2, 3, -3, 4, -4]] and offsets[0, 3].tolist() == [8, 10, 12, 14]


def test_a_box_gets_its_three_best_anchors():
    assert assignment([ANCHOR_2], [1])[:2] == [[0, 1, 1, 1, 0, 0], [1, 0, 0, 0, 1, 1]]


def test_a_speck_gets_the_nearest_anchors_and_padding_gets_none():
    foreground, _, matches = assignment([[0.0, 0, 0, 0], [35, 3, 37, 5]], [0, 1])
    assert foreground == [0, 0, 0, 1, 1, 1] and matches[3:] == [1, 1, 1]


def test_a_shared_anchor_goes_to_the_box_that_it_fits():
    foreground, _, matches = assignment([ANCHOR_2, [20, -4, 36, 12]], [1, 2])
    assert foreground == [0, 1, 1, 1, 1, 0] and matches[1:5] == [0, 0, 1, 1]


def test_anchors_inside_an_ignored_box_learn_nothing():
    assert assignment([[-50.0, -50, 20, 50]], [-1])[:2] == [[0] * 6, [0, 0, 1, 1, 1, 1]]


@pytest.mark.parametrize(("sampled", "objectness"), [(None, 4 * 6 * 0.5 * 0.5**2 * log(2) / 8), (4, log(2))])
def test_the_loss_of_a_network_that_knows_nothing(sampled, objectness):
    # The two neighbours are half a side off, which encodes as 2.5 and costs 2 each.
    truth = torch.tensor([[ANCHOR_2]]), torch.tensor([[1]])
    loss = network(sampled).loss(torch.zeros(1, 6), torch.zeros(1, 6, 4), 6, *truth, torch.Generator())
    assert loss.item() == pytest.approx(objectness + 0.25 * (2 + 2) / 8)


def test_duplicate_proposals_are_suppressed_within_a_crop_only():
    logits = torch.tensor([[0, 1.0, 3], [0, 0, 2]])
    offsets = torch.zeros(2, 3, 4)
    offsets[0, 1, 0] = 2.5  # Onto anchor 2.
    proposals = network().propose(logits, offsets, torch.tensor([0, 0, 1]), torch.tensor([1, 2, 2]), 3)
    assert proposals.regions[proposals.distinct].tolist() == [[0, *ANCHOR_2], [1, *ANCHOR_2]]
    assert_close(proposals.objectness, torch.tensor([1.0, 3, 2]).sigmoid())
