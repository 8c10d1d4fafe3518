import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import flawline
from flawline import Defects, FlawlineError
from flawline.core import extras
from flawline.core.boxes import box_iou, turned
from flawline.core.masks import Polyline, mask_box
from flawline.core.progress import MessageLog, Progress
from flawline.core.sample import Sample
from flawline.datasets.dataset import Dataset
from flawline.datasets.layout import Layout
from flawline.imaging.decode import write_image
from flawline.models.detector.training import loop
from flawline.models.detector.training.augmentation import copy_paste
from flawline.models.detector.training.crops import CropSampler
from flawline.models.detector.training.presets import PAPER, Preset
from flawline.samples.drawing import circle, fill, photograph, smooth_noise, stroke, wandering_line
from flawline.samples.metal import HOLES

SMALL = {"weights": "random", "preset": Preset(crop=96, batch=12, scales=(1.0,))}


def learned(model):
    return np.concatenate([array.ravel() for name, array in model.arrays.items() if name.startswith("learned")])


def test_crops_show_the_pixels_that_their_boxes_and_links_name():
    image = np.full((300, 400), 50, np.uint8)
    image[100:120, 150:190] = 250
    mask = flawline.core.masks.Bitmap.from_pixels(image > 100)
    sampler = CropSampler(Layout((1.0,), (1.0,), (20.0,), True, chained=("pit",)), ["pit"])
    sampler.add(image, 100, Defects([(150, 100, 190, 120)], ["pit"], masks=[mask]))
    crops = [crop for crop in sampler.draw(np.random.default_rng(0), 60) if (crop.classes > 0).any()]
    sampler.close()
    assert len(crops) > 30
    for crop in crops:
        for pixels, step in ((crop.planes[..., 0] > 0.5, 1), (crop.links[0] > 0, 4)):
            rows, columns = np.nonzero(pixels)
            box = step * np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert box == pytest.approx(crop.boxes[0], abs=step + 0.6)


def test_an_interrupted_training_resumes_as_the_same_run(ceramic, tmp_path, monkeypatch):
    class Interrupt(Progress):
        def advance(self, stage, done):
            if stage.startswith("Training") and done > 0.5:
                raise KeyboardInterrupt

    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # A GPU adds up in no fixed order.
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    options = SMALL | {"steps": 12, "seed": 3, "checkpoint": tmp_path / "m.checkpoint"}
    straight = flawline.train(ceramic[1], **options)
    with pytest.raises(KeyboardInterrupt):
        flawline.train(ceramic[1], progress=Interrupt(), **options)
    with pytest.raises(FlawlineError, match="other data or settings"):
        flawline.train(ceramic[1], resume=True, **options | {"seed": 4})
    assert (learned(flawline.train(ceramic[1], resume=True, **options)) == learned(straight)).all()


def test_starting_from_an_earlier_model_keeps_what_it_knew(cli, ceramic, detector_file, tmp_path):
    flawline.train(ceramic[0], start_from=detector_file, steps=1, preset=Preset(scales=(1.0,))).save(
        tmp_path / "m.flaw"
    )
    assert cli("evaluate", tmp_path / "m.flaw", ceramic[1], "--json").lines[0]["map"] > 0.5


def test_training_winds_down_once_validation_has_stalled():
    assert not loop.has_stalled([3, 2, 1.5, 1.4, 1.3, 1.2])
    assert loop.has_stalled([3, 1.0, 1.1, 0.995, 1.2, 1.0])


def test_a_training_that_learns_nothing_ends_early_by_itself(ceramic, monkeypatch):
    monkeypatch.setattr(loop, "_VALIDATE_EVERY", 4)
    preset = Preset(crop=64, batch=4, scales=(1.0,), rate=0, steps=2000)
    model = flawline.train(ceramic[1], weights="random", preset=preset, progress=(heard := MessageLog()))
    assert any("winding down" in line for line in heard.messages) and model.provenance["steps"] < 400


def test_a_transplanted_defect_keeps_its_contrast_on_the_new_ground():
    planes, ground = np.full((96, 96, 1), 1, np.float32), np.full((96, 96, 1), -1, np.float32)
    planes[40:50, 40:50] = 0
    moved = copy_paste(np.random.default_rng(0), planes, planes[..., 0] == 0, ground)
    assert -2.15 < moved[45, 45, 0] < -1.7 and np.abs(moved[planes == 1] + 1).max() < 0.05


def dataset(folder, render, count):
    samples = []
    for number in range(count):
        image, defects, twin = render(np.random.default_rng(number))
        write_image(path := folder / "images" / f"{number}.png", image)
        write_image(folder / "twins" / f"{number}.png", twin)
        samples.append(Sample(path, "defective", defects))
    return Dataset(folder, "rendered", samples)


@pytest.mark.parametrize("drawn", [True, False], ids=["by its line", "by its box"])
def test_a_long_crack_is_learned_as_a_chain_and_comes_out_whole(tmp_path, drawn):
    def render(random):
        line = Polyline(wandering_line(random, np.array([200, 200]), 330, 0.2))
        ground = 150 + 5 * smooth_noise(random, (400, 400), 9)
        image = photograph(random, ground - 70 * stroke((400, 400), line.points, 2), 2)
        return image, Defects([mask_box(line)], ["crack"], masks=[line if drawn else None]), image

    model = flawline.train(dataset(tmp_path, render, 14), steps=120, **SMALL)
    image, truth, _ = render(np.random.default_rng(50))
    (overlap,) = box_iou(truth.boxes, model.inspect(image).defects.boxes)[0]
    assert model.settings.chained == ("crack",) and overlap > 0.8


def test_twins_show_what_one_image_cannot(cli, tmp_path):
    def render(random):
        places = np.argwhere(random.permutation(16).reshape(4, 4) < 8)[random.permutation(8)] * 40 + random.uniform(
            16, 24, (8, 2)
        )
        image, twin = (
            photograph(random, 200 - 120 * fill((160, 160), *(circle(*p, 7) for p in dots)), 2)
            for dots in (places, places[1:])
        )
        return image, Defects([(*places[0] - 8, *places[0] + 8)], ["extra dot"]), twin

    model = flawline.train(dataset(tmp_path, render, 40), reference=tmp_path / "twins", steps=150, **SMALL)
    image, truth, twin = render(np.random.default_rng(50))
    (overlap,) = box_iou(truth.boxes, model.inspect(image, reference=twin).defects.boxes)[0]
    assert overlap > 0.5 and model.inspect(twin, reference=twin).verdict == "ok"
    assert model.inspect(image).verdict == model.inspect(image, reference=twin[1:]).verdict == "error"
    model.save(tmp_path / "m.flaw")
    (tmp_path / "twins/1.png").unlink()
    lines = cli("inspect", tmp_path / "m.flaw", tmp_path / "images", "--reference", tmp_path / "twins", "--json").lines
    assert [Path(line["image"]).name for line in lines if line["verdict"] == "error"] == ["1.png"]


def test_a_golden_image_is_stored_and_laid_over_each_image(plates, tmp_path):
    def render(random):
        pose = 320, 240, random.uniform(0, 360)
        x, y = turned(np.array(HOLES[2][:2]), -np.radians(pose[2])) + pose[:2]
        return (
            plates(pose, holes=HOLES[:2]),
            Defects([(x - 12, y - 12, x + 12, y + 12)], ["no hole"]),
            np.ones((9, 9), np.uint8),
        )

    write_image(tmp_path / "golden.png", plates((319.5, 239.5, 0)))
    flawline.train(dataset(tmp_path, render, 14), reference=tmp_path / "golden.png", steps=100, **SMALL).save(
        tmp_path / "m.flaw"
    )
    model = flawline.load(tmp_path / "m.flaw")
    assert [model.inspect(plates((300, 250, 33), holes=holes)).verdict for holes in (HOLES, HOLES[:2])] == ["ok", "ng"]
    assert model.inspect(plates((300, 250, 33), scale=0.7)).verdict == "error"


def test_the_paper_preset_runs_through_the_same_code(ceramic):
    model = flawline.train(
        ceramic[1],
        weights="random",
        steps=2,
        preset=PAPER.model_copy(update={"crop": 96, "hidden": 64, "channels": 16}),
    )
    assert (model.rules.min_score, model.provenance["layout"]["sizes"]) == (0.5, (64, 128, 256))


def test_two_processes_train_one_model_through_torchrun(ceramic, tmp_path, free_port):
    port = free_port()
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    words = ["-m", "flawline", "train", ceramic[1], "-o", tmp_path / "m.flaw", "--steps", "4", "--weights", "random"]
    done = subprocess.run([sys.executable, *torchrun, *words], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0 and done.stderr.count("Saved") == 1, done.stderr
    assert flawline.load(tmp_path / "m.flaw").provenance["steps"] == 4


def test_a_report_folder_in_use_is_refused_before_anything_is_read(tmp_path):
    (tmp_path / "index.html").write_text("the user's page")
    with pytest.raises(FlawlineError, match="is not from an earlier report"):
        flawline.train(tmp_path / "no data", report=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the user's page"]


def test_another_timm_backbone_trains_and_exports(ceramic):
    preset = Preset(backbone="resnet18", crop=64, batch=2, scales=(0.5,))
    model = flawline.train(ceramic[1], weights="random", steps=1, preset=preset)
    assert model.arrays["signatures"].shape[1] >= 128 and "learned.backbone.features.model.conv1.weight" in model.arrays


def test_what_is_missing_is_named_and_an_earlier_model_stays(cli, ceramic, tmp_path, monkeypatch):
    (model := tmp_path / "m.flaw").write_text("earlier")
    assert "does not hold weights" in cli("train", ceramic[1], "-o", model, "--weights", tmp_path / "none").err
    assert "held-out defective parts" in cli("train", ceramic[1], "-o", model, "--max-escapes", 0.001).err
    assert "is not a .flaw file" in cli("train", ceramic[1], "-o", ceramic[1]).err
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    outcome = cli("train", ceramic[1], "-o", model)
    assert (outcome.status, model.read_text()) == (2, "earlier") and "flawline[train]" in outcome.err
