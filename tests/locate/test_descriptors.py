import numpy as np
import pytest

from flawline.core.boxes import turned
from flawline.locate.descriptors import (
    best_window,
    centroid_distance_descriptor,
    code_distance,
    describe,
    evenly_spaced,
    ring_code,
    turns_between,
    two_way_matches,
)
from flawline.samples.metal import OUTLINE


def test_the_descriptor_divides_the_largest_distance_in_four():
    assert centroid_distance_descriptor(np.array([1, 3, 3, 5, 7, 7, 7, 8.0])).tolist() == [1 / 8, 2 / 8, 1 / 8, 4 / 8]


def test_a_squares_descriptor_is_the_one_that_geometry_gives():
    near = np.sqrt(0.75**2 * 2 - 1)
    square = evenly_spaced(np.array([(0, 0), (90, 0), (90, 90), (0, 90.0)]), 360)
    assert describe(square).descriptor == pytest.approx([0, 0, near, 1 - near], abs=0.02)


def test_a_turned_and_enlarged_contour_has_the_same_descriptor_and_gives_its_turn():
    contour = evenly_spaced(OUTLINE, 900)
    taught = describe(contour)
    seen = describe(np.roll(2 * turned(contour, 0.7), 100, 0) + 50)
    assert taught.descriptor == pytest.approx(seen.descriptor, abs=0.01)
    assert turns_between(taught, seen)[0] == pytest.approx(0.7, abs=0.03)


def test_the_ratio_test_holds_both_ways_and_fails_on_repeated_shapes_unless_ties_are_allowed():
    first, second = np.array([[0.0], [1], [1.1]]), np.array([[0.0], [1.05]])
    assert two_way_matches(first, second) == [(0, 0)]
    assert two_way_matches(first, second, ties=0.01) == [(0, 0), (1, 1), (2, 1)]
    assert two_way_matches(first[:1], second[:1]) == [(0, 0)]


@pytest.mark.parametrize("quarters", range(4))
def test_a_ring_code_does_not_change_with_a_turn(quarters):
    image = np.zeros((21, 21), np.uint8)
    image[10, 10], image[:, 13:] = 100, 200
    assert ring_code(np.ascontiguousarray(np.rot90(image, quarters)), np.array([10, 10]), 6) == 0b111


def test_codes_differ_by_their_bits_at_the_best_turn():
    assert code_distance((0b00000111, 1), (0b10000011, 1)) == 0
    assert code_distance((0b00000111, 1), (0b00011111, 1)) == 2


def test_the_window_takes_different_contours_over_many_of_one():
    centroids = np.array([(0, 0), (1, 1), (2, 2), (100, 50), (108, 45.0)])
    assert best_window(centroids, np.array([0, 0, 0, 0, 1]), (10, 10)).tolist() == [False] * 3 + [True] * 2
