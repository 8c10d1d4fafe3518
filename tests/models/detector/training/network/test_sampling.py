import pytest
import torch

from flawline.models.detector.training.network.box_coding import overlaps
from flawline.models.detector.training.network.sampling import (
    draw_by_lot,
    jittered_truth,
    sample_anchors,
    sample_proposals,
)


@pytest.fixture
def random():
    return torch.Generator().manual_seed(0)


def test_the_lowest_eligible_lots_are_drawn():
    eligible = torch.tensor([[1, 0, 1, 1], [0, 0, 1, 0]]).bool()
    lots = torch.tensor([[0.9, 0.1, 0.5, 0.3], [0.1, 0.2, 0.9, 0.3]])
    assert draw_by_lot(eligible, lots, 2).int().tolist() == [[0, 0, 1, 1], [0, 0, 1, 0]]


def test_anchors_are_half_foreground_and_background_fills_up(random):
    foreground = torch.arange(40) < torch.tensor([[10], [1], [0]])
    background = (torch.arange(40) >= 20).expand(3, 40)
    sampled = sample_anchors(foreground, background, 8, random)
    assert (sampled & foreground).sum(1).tolist() == [4, 1, 0]
    assert (sampled & background).sum(1).tolist() == [4, 7, 8]
    assert sampled.sum(1).tolist() == [8, 8, 8]


def test_the_best_proposals_are_always_taken_and_the_next_by_lot(random):
    distinct = torch.tensor([1, 0, 1, 1, 0, 1, 1, 1, 1]).bool().expand(2000, 9)
    sampled = sample_proposals(distinct, best=6, count=4, random=random)
    assert (sampled.sum(1) == 4).all()
    assert sampled.float().mean(0).tolist() == pytest.approx([1, 0, 1, 0.5, 0, 0.5, 0.5, 0.5, 0], abs=0.05)


def test_only_targets_are_jittered(random):
    boxes = torch.tensor([[[50.0, 50, 60, 60], [0, 0, 0, 0]], [[50, 50, 60, 60], [10, 10, 30, 30]]])
    regions = jittered_truth(boxes, torch.tensor([[-1, 0], [-1, 2]]), random)
    iou, _ = overlaps(regions[:, 1:], boxes[1, 1])
    assert regions[:, 0].tolist() == [1, 1, 1] and ((iou > 0.3) & (iou < 1)).all()
