import json
from pathlib import Path

import numpy as np
import pytest

from flawline import Defects
from flawline.core.masks import Polygons, Polyline
from flawline.core.sample import Sample
from flawline.datasets.anchors import cluster_aspect_ratios, kmeans, mean_bwp
from flawline.datasets.checks import checked
from flawline.datasets.layout import choose_layout
from flawline.datasets.read import read_dataset
from flawline.datasets.splits import for_evaluation, for_training
from flawline.imaging.decode import write_image
from flawline.samples.drawing import smooth_noise


def surface(seed):
    return np.clip(120 + 30 * smooth_noise(np.random.default_rng(seed), (96, 96), 8), 0, 255).astype(np.uint8)


def test_check_counts_what_was_read_and_names_what_is_wrong(cli, tmp_path):
    for name in "abcd":
        write_image(tmp_path / f"{name}.png", surface(ord(name)))
    (tmp_path / "e.png").write_bytes(b"")
    images = [{"id": n, "file_name": f"{n}.png", "width": 96, "height": 50 if n == "b" else 96} for n in "abcdef"]
    boxes = [
        ("a", 1, [5, 5, 0, 0]),
        ("a", 1, [90, 5, 30, 9]),
        ("b", 1, [5, 5, 9, 9]),
        ("c", 2, [5, 5, 9, 9]),
        ("z", 1, [5, 5, 9, 9]),
    ]
    annotations = [{"image_id": image, "category_id": kind, "bbox": box} for image, kind, box in boxes]
    categories = [{"id": 1, "name": "pit"}, {"id": 2, "name": "Pit"}]
    (tmp_path / "x.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    (summary,) = cli("check", tmp_path / "x.json", "--json").lines
    assert [summary[key] for key in ("images", "clean", "unlabelled", "defects")] == [6, 3, 0, {"Pit": 1, "pit": 3}]
    assert summary["usable"]["defects"] == {"Pit": 1, "pit": 1}
    assert {problem["kind"] for problem in summary["problems"]} == {
        *("missing image", "unreadable image", "box outside", "box of no size"),
        *("size mismatch", "class case", "rare class", "lost label"),
    }
    assert "differ only in case" in cli("check", tmp_path / "x.json").out


def test_other_exposures_flips_and_neighbouring_frames_are_one_part(tmp_path):
    images = {f"train/good/{n}": surface(n) for n in range(20)}
    images |= {"train/good/dim": surface(0) // 2, "test/good/turned": np.rot90(surface(1))[::-1]}
    images |= {
        "train/good/mov-0135": surface(30),
        "train/good/mov-0136": surface(31),
        "train/good/mov-0200": surface(32),
    }
    for name, image in images.items():
        write_image(tmp_path / f"{name}.png", image)
    dataset = checked(read_dataset(tmp_path))
    groups = {}
    for sample in dataset.samples:
        groups.setdefault(sample.group, set()).add(sample.image.stem)
    assert sorted(sorted(names) for names in groups.values() if len(names) > 1) == [
        ["0", "dim"],
        ["1", "turned"],
        ["mov-0135", "mov-0136"],
    ]
    assert [problem.kind for problem in dataset.problems] == ["copies across splits"]


def sample(number, split=None):
    defects = Defects([(0, 0, 9, 9)], ["pit"]) if number // 3 % 2 else Defects()
    return Sample(
        Path(f"{number}.png"), "defective" if len(defects) else "good", defects, f"part {number // 3}", split=split
    )


def test_held_out_images_share_no_part_with_training_and_hold_both_kinds():
    training, held = for_training([sample(number) for number in range(120)])
    assert not {s.group for s in training} & {s.group for s in held}
    assert len(held) == 18 and {s.status for s in held} == {"good", "defective"}


def test_a_data_sets_own_splits_are_kept():
    samples = [sample(number, ("train", "val", "test")[number // 12]) for number in range(36)]
    assert for_training(samples) == (samples[:12], samples[12:24])
    assert for_evaluation(samples) == samples[24:]


def test_bwp_equals_the_papers_sum_over_all_pairs():
    values = np.random.default_rng(0).normal(size=60)
    labels = kmeans(values, 3)
    terms = []
    for value, label in zip(values, labels, strict=True):
        within = np.square(values[labels == label] - value).sum() / ((labels == label).sum() - 1)
        between = min(np.square(values[labels == other] - value).mean() for other in {0, 1, 2} - {label})
        terms.append((between - within) / (between + within))
    assert mean_bwp(values, labels) == pytest.approx(np.mean(terms))


def test_bwp_finds_three_aspect_ratios():
    heights = 20 * np.repeat([0.25, 1, 4], 50) * np.random.default_rng(0).uniform(0.95, 1.05, 150)
    boxes = np.column_stack([np.zeros((150, 2)), np.full(150, 20), heights])
    assert cluster_aspect_ratios(boxes) == pytest.approx([0.25, 1, 4], rel=0.03)


def layout_of(defects):
    return choose_layout([Sample(Path("missing.png"), "defective", defects)])


@pytest.mark.parametrize(("side", "scale"), [(3, 2), (10, 1), (30, 0.5), (200, 0.125)])
def test_an_image_is_shrunk_only_as_far_as_its_defects_allow(side, scale):
    assert layout_of(Defects([(0, 0, side, side)] * 9, ["pit"] * 9)).scales == (scale,)


def test_long_defects_are_chains_if_their_shape_is_known_and_else_get_coarser_levels():
    def layout(mask):
        return layout_of(Defects([(0, 0, 9, 9), (0, 0, 600, 500)], ["pit", "crack"], masks=[None, mask]))

    assert layout(Polyline(np.array([(0, 0), (600, 500.0)]))).chained == ("crack",)
    boxed = layout(Polygons((np.array([(0, 0), (600, 0), (600, 500), (0, 500.0)]),)))
    assert (boxed.chained, len(boxed.scales)) == ((), 3)
