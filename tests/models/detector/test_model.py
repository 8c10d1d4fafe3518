import subprocess
import sys

import cv2
import numpy as np
import pytest

import flawline
from flawline.core.boxes import box_iou
from flawline.imaging.frame_likeness import likeness_limit
from flawline.models.detector import model as detector_module
from flawline.models.detector.candidates import LinkMap, candidates_of, chains_of
from flawline.samples.ceramic import render_ceramic
from flawline.samples.metal import render_bracket

IMAGE, TRUTH = render_ceramic(np.random.default_rng(99), 6)


@pytest.fixture(scope="module")
def model(detector_file):
    return flawline.load(detector_file)


def test_it_has_learned_from_random_weights(cli, detector_file, ceramic):
    (figures,) = cli("evaluate", detector_file, ceramic[1], "--json").lines
    assert figures["map"] > 0.8 and figures["escapes"]["count"] == 0 and figures["errors"] == 0


def test_boxes_are_in_the_images_own_pixels(model):
    assert (box_iou(TRUTH.boxes, model.inspect(IMAGE).defects.boxes).max(1) > 0.33).sum() >= 5


@pytest.mark.parametrize(
    "copy",
    [IMAGE.astype(np.uint16) * 257, IMAGE.astype(np.uint16) * 16, IMAGE / 255, np.dstack([IMAGE] * 3), IMAGE // 2],
    ids=["16 bits", "12 bits", "float", "rgb", "half the light"],
)
def test_depth_channels_and_gain_do_not_matter(model, copy):
    assert sorted(model.inspect(copy).defects.labels) == sorted(model.inspect(IMAGE).defects.labels)


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (IMAGE // 30, "black"),
        (cv2.multiply(IMAGE, 4), "blown out"),
        (cv2.GaussianBlur(IMAGE, (0, 0), 6), "blurred"),
        (np.full_like(IMAGE, 150), "blank"),
        (IMAGE[:400], "is 640x400"),
        (cv2.resize(IMAGE, None, fx=0.5, fy=0.5), "is 320x240"),
        (cv2.circle(np.dstack([IMAGE] * 3), (99, 99), 6, (200, 140, 90), -1), "there is colour"),
        (
            np.kron(np.random.default_rng(0).integers(256, size=(120, 160), dtype=np.uint8), np.ones((4, 4), np.uint8)),
            "unlike",
        ),
        (render_bracket(np.random.default_rng(0)).image, "unlike"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_frame_is_an_error(model, frame, reason):
    result = model.inspect(frame)
    assert result.verdict == "error" and reason in result.reasons[0]


@pytest.mark.parametrize("array", [np.zeros((0, 5)), np.zeros((9, 9, 2)), np.full((9, 9), np.nan), IMAGE[:1, :1], None])
def test_a_bad_array_is_an_error(model, array):
    assert model.inspect(array).verdict == "error"


@pytest.mark.parametrize("tile", [352, 448])
def test_results_do_not_depend_on_where_tiles_fall(model, monkeypatch, tile):
    whole = model.inspect(IMAGE).defects
    monkeypatch.setattr(detector_module, "TILE", tile)
    tiled = model.inspect(IMAGE).defects
    assert len(tiled) == len(whole) and (box_iou(whole.boxes, tiled.boxes).max(1) > 0.9).all()


def test_a_thousand_specks_do_not_hide_a_crack(model):
    cracks = [render_ceramic(np.random.default_rng(seed), 1) for seed in range(30)]
    image, truth = next(pair for pair in cracks if pair[1].labels[0] == "hard crack")
    specks = np.tile(render_ceramic(np.random.default_rng(0), 0)[0], (1, 6))
    for n in range(1000):
        cv2.circle(specks, (20 + 40 * (n % 95), 20 + 42 * (n // 95)), 3, 50, -1)
    found, _ = model.scan(np.hstack([image, specks]), 170)
    found = found[found.scores > 0.3]
    assert len(found) > 500 and box_iou(truth.boxes, found.boxes).max() > 0.33


def test_links_join_across_a_small_gap_and_a_short_chain_counts_less():
    links = np.zeros((1, 20, 60), np.float32)
    links[0, 5, 2:20] = links[0, 5, 22:42] = links[0, 15, 50:55] = 0.8
    boxes, scores = chains_of([LinkMap(links, np.full(4, 4.0))], 0, None)
    assert boxes.tolist() == [[8, 20, 168, 24], [200, 60, 220, 64]] and scores == pytest.approx([0.8, 0.2])


def test_links_join_across_a_slanting_gap():
    links = np.zeros((1, 30, 30), np.float32)
    links[0, :10, 10] = links[0, 11:, 9] = 0.8
    assert chains_of([LinkMap(links, np.ones(4))], 0, None)[0].tolist() == [[9, 0, 11, 30]]


def test_a_broad_class_needs_the_fine_and_the_coarse_level_and_its_usual_size():
    fine, coarse = np.zeros((1, 30, 60), np.float32), np.zeros((1, 10, 20), np.float32)
    fine[0, 6:24, 6:24] = fine[0, 6:24, 36:54] = coarse[0, 1:9, 1:9] = 0.6
    maps = [LinkMap(fine, np.full(4, 4.0)), LinkMap(coarse, np.full(4, 12.0))]
    for breadth, score in ((72, 0.6), (144, 0.3)):
        boxes, scores = chains_of(maps, 0, breadth)
        assert boxes.tolist() == [[24, 24, 96, 96]] and scores == pytest.approx([score])


def test_a_line_gives_way_neither_to_a_stronger_piece_of_it_nor_to_a_line_around_it():
    boxes, scores = np.array([(0, 0, 400, 400), (200, 20, 380, 90), (0, 0, 60, 60.0)]), np.array([[0.8], [0.7], [0.95]])
    found = candidates_of(boxes, scores, np.array(["crack"], object), 0.5, lines=2)
    assert found.boxes.tolist() == boxes[:2].tolist() and found.scores == pytest.approx([0.95, 0.7])


def test_doubt_about_the_class_does_not_let_a_defect_pass():
    found = candidates_of(np.array([(0, 0, 9, 9.0)]), np.array([(0.45, 0.44)]), np.array(["pit", "spot"], object), 0.5)
    assert found.labels.tolist() == ["pit", "spot"] and found.scores[0] > 0.6 > 0.25 > found.scores[1]


def test_inspecting_needs_no_pytorch(detector_file, plate_file):
    script = f"""
import sys; sys.modules["torch"] = None
import flawline, numpy
from flawline.imaging.frame_likeness import likeness_limit
from flawline.samples.ceramic import render_ceramic
image = render_ceramic(numpy.random.default_rng(99), 6)[0]
print(*(flawline.load(path).inspect(image).verdict for path in {[str(detector_file), str(plate_file)]}))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "ng ng\n"


@pytest.mark.parametrize(("reach", "limit"), [(0.5, 1.0), (3.0, 1.66)])
def test_frames_that_vary_widely_leave_a_new_one_more_room(reach, limit):
    known = np.zeros((200, 9), np.float32)
    known[:, 0], known[:, 1] = 1, 0.42 * np.linspace(0, reach, 200)
    assert likeness_limit(known, np.arange(200)) == pytest.approx(limit, abs=0.02)
