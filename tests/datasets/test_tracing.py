import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline import Defects
from flawline.core.masks import Polyline, mask_box
from flawline.core.sample import Sample
from flawline.datasets.layout import choose_layout
from flawline.imaging.decode import write_image
from flawline.imaging.lines import trace
from flawline.metrology.sizes import measured
from flawline.samples.drawing import fill, photograph, stroke, wandering_line

SIZE = 400, 400


def scratched(seed, depth=25):
    """Return a scratch's light, its points, and a box with 5 px to spare."""
    points = wandering_line(np.random.default_rng(seed), np.array([200, 200]), 300, 0.1)
    return 150 - depth * stroke(SIZE, points, 2), points, np.add(mask_box(Polyline(points)), (-5, -5, 5, 5))


@pytest.mark.parametrize(("seed", "depth"), [(0, 25), (1, -25), (2, 25), (3, -25), (4, 25)])
def test_a_dark_or_bright_line_is_traced_although_a_stronger_one_crosses_it(seed, depth):
    light, points, box = scratched(seed, depth)
    across = 200 + np.outer((-1, 1), (points[-1] - points[0])[::-1] * (1, -1)) / 2
    image = photograph(np.random.default_rng(0), light - 3 * depth * stroke(SIZE, across, 2), 3)
    columns, rows = trace(image, box.tolist()).line.points[2:-2].astype(int).T
    assert (stroke(SIZE, points, 6)[rows, columns] > 0).all()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["faint", "fading"])
def test_a_hairline_is_measured_whole_and_not_by_its_darkest_piece(seed, kind):
    light, points, box = scratched(seed, 10 if kind == "faint" else 14)
    if kind == "fading":
        light -= 80 * stroke(SIZE, points[3:5], 2)
    (found,) = measured(photograph(np.random.default_rng(seed), light, 3), Defects([box], ["scratch"]))
    assert found.length_px == pytest.approx(300, rel=0.07) and 1.5 < found.width_px < 6


@given(
    st.integers(0, 59), st.integers(0, 39), st.integers(1, 60), st.integers(1, 40), st.sampled_from([(), (1,), (3,)])
)
def test_a_trace_stays_inside_any_box(x, y, width, height, channels):
    box = x, y, min(x + width, 60), min(y + height, 40)
    points = trace(np.random.default_rng(x).integers(256, size=(40, 60, *channels), dtype=np.uint8), box).line.points
    assert (points >= box[:2]).all() and (points <= box[2:]).all()


@pytest.mark.parametrize("kind", ["line", "patch", "edge"])
def test_only_a_class_whose_boxes_hold_lines_is_traced(tmp_path, kind):
    samples = []
    for seed in range(6):
        light, points, box = scratched(seed)
        if kind != "line":
            corners = box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
            light = 150 - 40 * fill(
                SIZE, corners if kind == "patch" else np.vstack([points, (points[-1] + points[0]) / 2 + 150])
            )
        write_image(path := tmp_path / f"{seed}.png", photograph(np.random.default_rng(seed), light, 3))
        samples.append(Sample(path, "defective", Defects([box], ["mark"])))
    layout = choose_layout(samples, scales=(1.0,))
    assert layout.traced == ({"mark": pytest.approx(3.5, abs=2)} if kind == "line" else {})
