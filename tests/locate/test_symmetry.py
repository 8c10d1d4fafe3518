import numpy as np
import pytest

import flawline
from flawline.core.boxes import turned
from flawline.samples.drawing import circle, fill, photograph

SIZE = 320, 280
CENTRE = np.array([159.5, 139.5])


def draw(rings, angle, seed, shift=(0, 0)):
    cover = fill(SIZE, *(turned(ring, -np.radians(angle)) + CENTRE + shift for ring in rings))
    return photograph(np.random.default_rng(seed), 220 - 170 * cover, 3)


@pytest.mark.parametrize("rings", [[circle(0, 0, 100, 360)], [circle(0, 0, 100, 360), circle(0, 0, 45, 360)]])
def test_a_plain_disc_or_ring_has_the_angle_0(rings):
    model = flawline.teach([draw(rings, 0, 0)])
    for seed in range(1, 9):
        shift = np.random.default_rng(seed).uniform(-15, 15, 2)
        result = model.inspect(draw(rings, 0, seed, shift))
        (part,) = result.parts
        assert (result.verdict, part.angle) == ("ok", 0)
        assert (part.x, part.y) == pytest.approx(CENTRE + shift, abs=0.1)


def test_a_speck_on_the_taught_disc_gives_it_no_angle():
    disc = [circle(0, 0, 100, 360)]
    model = flawline.teach([draw([*disc, circle(60, 0, 3)], 0, 0)])
    assert [model.locate(draw(disc, 0, seed))[0].angle for seed in range(1, 5)] == [0] * 4


@pytest.mark.parametrize(
    ("rings", "period"),
    [
        ([circle(0, 0, 100, 4)], 90),
        ([circle(0, 0, 100, 6), circle(0, 0, 40)], 60),
        ([circle(0, 0, np.tile([88.0, 88, 100, 100], 24))], 15),
        ([circle(0, 0, 100, 360), circle(-55, 0, 9), circle(55, 0, 9)], 180),
        ([circle(0, 0, 100, 6), circle(-55, 0, 5), circle(55, 0, 5)], 180),
        ([circle(0, 0, 100, 360), circle(55, 0, 4)], 360),
    ],
)
def test_a_symmetric_part_has_the_equivalent_angle_nearest_0(rings, period):
    model = flawline.teach([draw(rings, 0, 0)])
    for seed, angle in enumerate((0, 0, 2, -4, 40, 100, 200, 305), 1):
        result = model.inspect(draw(rings, angle, seed))
        assert result.verdict == "ok"
        assert result.parts[0].angle == pytest.approx((angle + period / 2) % period - period / 2, abs=0.5)
