from math import exp, log

import torch
from torch.testing import assert_close

from flawline.models.detector.training.network.box_coding import decode, encode, overlaps

REFERENCE = torch.tensor([0.0, 0, 10, 20])


def test_offsets_of_a_box_that_moved_and_grew():
    # The centre goes from (5, 10) to (7, 6), the width doubles and the height halves.
    box = torch.tensor([-3.0, 1, 17, 11])
    offsets = torch.tensor([2 / 10 / 0.2, -4 / 20 / 0.2, log(2) / 0.4, -log(2) / 0.4])
    assert_close(encode(box, REFERENCE), offsets)
    assert_close(decode(offsets, REFERENCE), box)


def test_a_wild_offset_gives_a_finite_box():
    box = decode(torch.tensor([0, 0, 1e6, -1e6]), REFERENCE)
    assert_close(box[2:] - box[:2], torch.tensor([10 * exp(4), 20 * exp(-4)]))


def test_overlaps_with_a_shifted_a_larger_a_distant_and_an_empty_box():
    others = torch.tensor([[5.0, 0, 15, 20], [0, 0, 20, 40], [30, 30, 40, 40], [0, 0, 0, 0]])
    iou, inside = overlaps(REFERENCE, others)
    assert_close(iou, torch.tensor([100 / 300, 200 / 800, 0, 0]))
    assert_close(inside, torch.tensor([0.5, 1, 0, 0]))
