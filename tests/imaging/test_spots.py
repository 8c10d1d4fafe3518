import numpy as np
import pytest

from flawline import Defects
from flawline.metrology.sizes import measured
from flawline.samples.drawing import circle, fill, photograph, stroke

SIZE = 100, 100


def line(x0, y0, x1, y1):
    return stroke(SIZE, np.array([(x0, y0), (x1, y1)], float), 2.5)


SHAPES = {
    "pits": (fill(SIZE, *(circle(30 + 8 * x, 30 + 8 * y, 2) for x in range(4) for y in range(3))), 12),
    "scratches side by side": (sum(line(25, y, 75, y + 5) for y in (30, 38, 46)), 3),
    "a broken scratch": (sum(line(x, x, x + 10, x + 10) for x in (24, 42, 60)), 1),
    "a stain": (fill(SIZE, circle(50, 50, 15)), 1),
}


def count(cover, contrast):
    image = photograph(np.random.default_rng(0), 150 + contrast * cover, 2)
    return measured(image, Defects([(20, 20, 80, 80)], ["mark"]))[0].count


@pytest.mark.parametrize("contrast", [-60, 60])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_separate_marks_in_one_box_are_counted(shape, contrast):
    cover, marks = SHAPES[shape]
    assert count(cover, contrast) == marks


@pytest.mark.parametrize("contrast", [0, -3, -5, -8, -12])
def test_noise_does_not_break_a_faint_defect_into_many(contrast):
    assert [count(cover, contrast) for cover in (line(25, 30, 75, 60), SHAPES["a stain"][0])] == [1, 1]
