"""The segmenter, on a narrow random backbone: the defects are plain, so that any features show them."""

import pickle
from copy import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import flawline
from flawline import Defects, FlawlineError
from flawline.core.decide import decide
from flawline.core.limits import Limit
from flawline.core.masks import Bitmap, mask_box
from flawline.core.progress import MessageLog
from flawline.core.rules import Rules
from flawline.core.sample import Sample
from flawline.datasets.dataset import Dataset
from flawline.datasets.splits import class_of_folder, folds_of
from flawline.imaging.decode import write_image
from flawline.models import train as training
from flawline.models import train_choice
from flawline.models.advice import doubted_labels, predicted_rate, scarce_classes
from flawline.models.detector.training.presets import Preset
from flawline.models.foundation import PATCH, Tokens
from flawline.models.segmenter.novelty import with_anomalies
from flawline.models.segmenter.patches import patch_features
from flawline.models.segmenter.training import train as segmenter_training
from flawline.models.segmenter.training.reading import Foundation
from flawline.models.segmenter.training.resolution import choose_patches
from flawline.samples.drawing import photograph, smooth_noise

SIDE = 84


def render(number, kind=None):
    """A grainy surface, perhaps with a dark pit, a bright chip or a striped patch; and the defect's pixels."""
    random = np.random.default_rng(number)
    light = 140 + 6 * smooth_noise(random, (SIDE, SIDE), 5) + random.uniform(-25, 25) * np.linspace(-1, 1, SIDE)
    pixels = np.zeros((SIDE, SIDE), np.uint8)
    if kind:
        cv2.circle(pixels, random.integers(16, SIDE - 16, 2).tolist(), 8, 1, -1)
        stripes = np.broadcast_to(140 + 110 * (-1) ** (np.arange(SIDE) // 2), light.shape)
        light = np.where(pixels, {"pit": 30, "chip": 245, "stripes": stripes}[kind], light)
    return photograph(random, light, 2), pixels


def samples_of(folder, kinds, label, first=0):
    """`label` is how the defects are labelled: by mask, by box, or only by their folder."""
    samples = []
    for number, kind in enumerate(kinds, first):
        image, pixels = render(number, kind)
        write_image(path := folder / ((kind if label != "bad" else kind and "bad") or "good") / f"{number}.png", image)
        defects = Defects()
        if kind and label in ("mask", "box"):
            mask = Bitmap.from_pixels(pixels)
            defects = Defects([mask_box(mask)], [kind], masks=[mask if label == "mask" else None])
        samples.append(Sample(path, "defective" if kind else "good", defects, group=str(number)))
    return samples


@pytest.fixture(scope="module", autouse=True)
def quick_training(narrow_backbones):
    with narrow_backbones():
        foundation = Foundation.exported("random")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Foundation, "exported", lambda weights: foundation)
        patch.setattr(segmenter_training, "_HEAD_STEPS", 300)
        patch.setattr(segmenter_training, "_OUTLINER_STEPS", 80)
        yield


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Good images, pits by mask and by box, chips by folder only, and bad images with no class."""
    folder = tmp_path_factory.mktemp("mixed")
    samples = samples_of(folder, [None] * 24 + ["pit"] * 6, "mask") + samples_of(folder, ["pit"] * 2, "box", 40)
    samples += samples_of(folder, ["chip"] * 10, "class", 50) + samples_of(folder, ["pit", "chip"], "bad", 70)
    flawline.train(Dataset(folder, "rendered", samples), progress=(heard := MessageLog())).save(folder / "m.flaw")
    return flawline.load(folder / "m.flaw"), "\n".join(heard.messages)


def lies_on(defect, pixels):
    x0, y0, x1, y1 = map(round, defect.box)
    return pixels[y0:y1, x0:x1].sum() > 0.5 * pixels.sum() and (x1 - x0) * (y1 - y0) < 6 * pixels.sum()


def test_every_kind_of_label_teaches_and_masks_give_true_sizes(mixed):
    model, said = mixed
    assert "Chose the segmenter: most bad images have no box or mask" in said and model.classes == ("chip", "pit")
    assert [model.inspect(render(number)[0]).verdict for number in range(100, 110)].count("ok") >= 9
    for number, kind in enumerate(["pit", "chip"] * 3, 200):
        image, pixels = render(number, kind)
        defect = model.inspect(image).defects[0]
        assert defect.label == kind and lies_on(defect, pixels)
        assert kind == "chip" or defect.area_px == pytest.approx(pixels.sum(), rel=0.3)


def test_it_predicts_its_rates_and_names_the_classes_with_too_few_parts(mixed):
    model, said = mixed
    escapes = model.provenance["predicted"]["escapes"]
    assert escapes["parts"] == 20 and escapes["low"] <= escapes["rate"] < 0.2 and escapes["high"] > 0.15
    assert "95% bounds" in said and "under 10: pit (8)." in said


def test_a_kind_that_was_never_labelled_does_not_pass(mixed):
    model, _ = mixed
    assert [model.inspect(render(number, "stripes")[0]).verdict for number in range(300, 305)] == ["ng"] * 5
    deaf = model.contents()
    deaf.arrays["step"] = deaf.arrays["step"] * 1e6
    result = type(model).from_file(deaf).inspect(render(300, "stripes")[0], reference=None)
    assert result.verdict == "ng" and result.defects.labels[0] == "anomaly"


def test_what_it_does_not_cover_is_an_error_and_a_copy_gives_the_same_result(mixed):
    model, _ = mixed
    good = render(100)[0]
    rusty = np.dstack([good] * 3)
    rusty[30:50, 30:50] = 190, 120, 70
    frames = [good // 20, cv2.resize(good, None, fx=2, fy=2), good | 255, rusty]
    assert [model.inspect(frame).verdict for frame in frames] == ["error"] * 4
    assert pickle.loads(pickle.dumps(model)).inspect(good).score == pytest.approx(model.inspect(good).score, abs=1e-4)


def test_two_folders_are_enough_to_say_where_and_how_large(tmp_path, cli):
    samples_of(tmp_path / "sorted", [None] * 14 + ["pit"] * 10, "bad")
    model = tmp_path / "m.flaw"
    outcome = cli("train", tmp_path / "sorted", "-o", model, "--max-false-rejects", 0.2, "--report", tmp_path / "r")
    assert outcome.status == 0 and "Chose the segmenter" in outcome.err
    assert "Expected escapes" in (tmp_path / "r" / "index.html").read_text(encoding="utf-8")
    assert flawline.load(model).provenance["predicted"]["false rejects"]["rate"] <= 0.2
    image, pixels = render(400, "pit")
    defect = flawline.load(model).inspect(image).defects[0]
    assert defect.label == "defect" and lies_on(defect, pixels)
    assert defect.area_px == pytest.approx(pixels.sum(), rel=0.3)
    for words, complaint in {
        ("--max-escapes", 0.01): "needs 99 held-out defective parts, and there are 10",
        ("--max-ms", 0.001): "too little time",
        ("--preset", "segmenter", "--steps", 5): "is for the detector only",
        ("--preset", "fast"): "needs boxes or masks",
    }.items():
        assert complaint in cli("train", tmp_path / "sorted", "-o", model, *words).err
    assert "Add good images" in cli("train", tmp_path / "sorted" / "bad", "-o", model).err


@pytest.mark.parametrize("winner", ["segmenter", "detector"])
def test_auto_keeps_the_better_kind_and_a_detector_gets_a_guard(tmp_path, monkeypatch, winner):
    def brief_detector(dataset, options, *others):
        preset = Preset(crop=64, batch=6, scales=(1.0,), channels=16, hidden=32)
        detector = train_detector(dataset, replace(options, preset=preset, steps=2, weights="random"), *others)
        if winner == "detector":
            detector.provenance["validation"] |= {"map": 1.0, "auroc": 1.0}
        detector.rules = Rules(min_score=0.95)
        return detector

    train_detector = training.train_detector
    monkeypatch.setattr(training, "train_detector", brief_detector)
    dataset = Dataset(tmp_path, "rendered", samples_of(tmp_path, [None] * 14 + ["pit"] * 8, "box"))
    flawline.train(dataset).save(tmp_path / "m.flaw")
    model = flawline.load(tmp_path / "m.flaw")
    assert model.provenance["choice"].startswith(f"Chose the {winner}: on the same held-out parts it has mAP")
    assert winner == model.KIND and "anomaly" in model.labels
    assert [model.inspect(render(500, kind)[0]).verdict for kind in (None, "stripes")] == ["ok", "ng"]


def test_plentiful_or_tiny_defects_leave_the_detector_all_its_time(tmp_path):
    def chosen(boxes, side):
        samples = [Sample(Path("a.png"), "defective", Defects(boxes, ["pit"] * len(boxes)), size=(side, side))]
        ends, dataset = [], Dataset(tmp_path, "rendered", samples)
        choice = train_choice.Chooser(dataset, ends.append, None, None, None, 0, 1e9, MessageLog()).best()
        return ends, choice.reason

    assert chosen([(0, 0, 30, 30)] * 1000, 640) == (
        [1e9],
        "1000 labelled defects are plenty for it, and it is much the faster",
    )
    assert chosen([(0, 0, 64, 64)], 3200) == ([1e9], "the defects are too small for the segmenter's patches")


def test_a_detector_shrinks_its_images_for_max_ms_or_refuses_before_training(tmp_path):
    dataset = Dataset(tmp_path, "rendered", samples_of(tmp_path, ["pit"] * 3, "box"))
    with pytest.raises(FlawlineError, match="too short for the detector"):
        flawline.train(dataset, preset="fast", weights="random", max_ms=1e-4)


def test_the_resolution_follows_the_defects_the_minutes_and_max_ms():
    samples = [Sample(Path("a"), "defective", Defects([(0, 0, 20, 20)], ["pit"]), size=(1000, 1000))]
    limits = [(1e9, None), (110, None), (1, None), (1e9, 50), (1e9, 5)]
    assert [choose_patches(samples, lambda count: count / 10, *pair) for pair in limits] == [1600, 1024, 640, 300, None]


def test_tiles_give_each_patch_the_features_of_its_own_place():
    class Means:
        def tokens(self, tile, exposure):
            return Tokens(cv2.resize(tile, None, fx=1 / PATCH, fy=1 / PATCH, interpolation=cv2.INTER_AREA)[None], None)

    patches = np.random.default_rng(0).random((37, 71, 3), np.float32)
    assert patch_features(Means(), patches.repeat(PATCH, 0).repeat(PATCH, 1), 1)[0] == pytest.approx(patches, abs=1e-4)


def test_a_tolerated_defect_does_not_hide_the_anomaly_around_it():
    logits, pit = np.full((20, 20), -9, np.float32), Defects([(90, 90, 110, 110)], ["pit"], [0.9])
    logits[8:12, 8:12] = 5
    assert decide(with_anomalies(pit, logits, (200, 200), 0.5, 0.5), (), Rules()).reasons == ("pit",)
    logits[2:18, 2:18] = 5
    rules = Rules(limits=(Limit.model_validate({"class": "pit", "max_count": 3}),))
    assert decide(with_anomalies(pit, logits, (200, 200), 0.5, 0.5), (), rules).reasons == ("anomaly",)


def test_folds_keep_parts_whole_and_spread_each_class():
    samples = [
        Sample(Path(name, f"{part}-{shot}.png"), "good" if name == "good" else "defective", Defects(), f"{name}{part}")
        for name in ("good", "crack", "NG")
        for part in range(5)
        for shot in range(3)
    ]
    folds = folds_of(samples, 5)
    assert all(sorted(folds[f"{name}{part}"] for part in range(5)) == [*range(5)] for name in ("good", "crack", "NG"))
    assert set(map(class_of_folder, samples)) == {None, "crack"}


def test_advice_names_the_contradicted_labels_and_bounds_count_parts():
    def found(score):
        return decide(Defects([(0, 0, 10, 20)], ["pit"], [score]), (), Rules())

    statuses = {"a": "good", "b": "good", "c": "defective", "d": "defective"}
    samples = [Sample(Path(name), status, Defects(), name) for name, status in statuses.items()]
    results = [found(score) for score in (0.99, 0.6, 0.1, 0.9)]
    assert doubted_labels(samples * 2, results * 2) == [
        "Check a: it is labelled as good, but seems to show pit (0.99) at 5, 10.",
        "Check c: it is labelled as defective, but scores only 0.10.",
    ]
    assert predicted_rate(samples * 6, results * 6, "defective") == predicted_rate(samples, results, "defective")
    assert scarce_classes(samples)[0].endswith("bad (2).")
