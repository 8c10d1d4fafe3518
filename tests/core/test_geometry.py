import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from flawline.core.boxes import box_iou
from flawline.core.masks import Bitmap, Polyline, mask_box, mask_pixels
from flawline.core.merge import cluster_boxes


def test_iou_of_half_open_boxes():
    assert box_iou(np.array([[0, 0, 2, 2.0]]), np.array([[1, 0, 3, 2.0], [2, 0, 4, 2]])).tolist() == [[1 / 3, 0]]


def test_merging_keeps_a_pit_inside_a_stain_but_not_a_piece_of_the_stain():
    boxes = [(0, 0, 100, 100), (10, 10, 20, 20), (50, 50, 60, 60), (2, 2, 100, 100)]
    assert cluster_boxes(np.array(boxes, float), np.array(["stain", "pit", "stain", "pit"])).tolist() == [0, 1, 0, 0]


@given(st.integers(0, 1000), st.integers(0, 400))
def test_merged_boxes_do_not_overlap_and_merging_again_changes_nothing(seed, count):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 300, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 40, (count, 2))])
    kept = np.unique(cluster_boxes(boxes, classes := random.integers(2, size=count)))
    assert np.triu(box_iou(boxes[kept], boxes[kept]), 1).max(initial=0) <= 0.3
    assert cluster_boxes(boxes[kept], classes[kept]).tolist() == list(range(len(kept)))


@given(arrays(bool, (7, 40)))
def test_a_bitmap_returns_its_pixels_and_passes_its_own_check(pixels):
    mask = Bitmap.from_pixels(pixels, 3, 5)
    assert (mask_pixels(mask, 3, 5, 43, 12) == pixels).all()
    assert Bitmap.checked(mask.counts, 40, 7).counts == mask.counts
    with pytest.raises(ValueError, match="do not fill"):
        Bitmap.checked(mask.counts, 40, 6)


def test_a_level_line_has_a_box():
    assert mask_box(Polyline(np.array([(1.0, 5), (9, 5)]))) == (1, 4.5, 9, 5.5)
