import json
import os
import shutil
import socket
import time
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

import flawline
from flawline.cli import run
from flawline.imaging.decode import write_image
from flawline.models.detector.training.presets import Preset
from flawline.samples.drawing import circle, fill, photograph
from flawline.samples.metal import HOLES, OUTLINE
from flawline.samples.sets import write_ceramic_set

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.register_profile("fuzz", max_examples=5000, deadline=5000, database=None)
settings.load_profile("quick")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys):
    def call(*words):
        capsys.readouterr()
        status = run([str(word) for word in words])
        outcome = Outcome(status, *capsys.readouterr())
        assert "Traceback" not in outcome.err and "Flawline failed" not in outcome.err, outcome.err
        return outcome

    return call


@pytest.fixture(scope="session")
def ceramic(tmp_path_factory):
    """The label files of a rendered training set and test set."""
    folder = tmp_path_factory.mktemp("ceramic")
    return write_ceramic_set(folder / "a", 48, seed=1), write_ceramic_set(folder / "b", 12, seed=2)


@pytest.fixture(scope="session")
def detector_file(ceramic, tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "ceramic.flaw"
    flawline.train(ceramic[0], weights="random", steps=400, preset=Preset(crop=128, batch=12, scales=(1.0,))).save(path)
    return path


@pytest.fixture(scope="session")
def narrow_backbones():
    """A context in which `weights="random"` gives a foundation model of a twelfth of the width, on few patches."""

    @contextmanager
    def narrowed():
        import timm

        from flawline.models.appearance.training.teach import Resolution
        from flawline.nn.foundation import DINOV2

        create = timm.create_model

        def create_narrow(name, **options):
            return create(name, **options, **({"embed_dim": 32, "num_heads": 1} if name == DINOV2 else {}))

        few_patches = mock.patch("flawline.models.teaching.choice.RESOLUTIONS", [Resolution(220, 1)])
        with mock.patch.object(timm, "create_model", create_narrow), few_patches:
            yield

    return narrowed


def draw_plates(*poses, holes=HOLES, scale=1.0, mirror=False, size=(640, 480), edit=None, gain=1.0, seed=0):
    """Dark plates on a bright ground, each at x, y and degrees counter-clockwise. `edit` changes the coverage."""
    cover = np.zeros(size[::-1], np.float32)
    for x, y, angle in poses:
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        matrix = scale * np.diag([-1 if mirror else 1, 1]) @ [[cos, -sin], [sin, cos]]
        rings = [OUTLINE, *(circle(*hole) for hole in holes)]
        cover = np.maximum(cover, fill(size, *(ring @ matrix + (x, y) for ring in rings)))
    return photograph(np.random.default_rng(seed), gain * (220 - 170 * (edit(cover) if edit else cover)), 1.5)


@pytest.fixture(scope="session")
def plates():
    return draw_plates


@pytest.fixture(scope="session")
def plate_model():
    return flawline.teach([draw_plates((319.5, 239.5, 0))])


@pytest.fixture(scope="session")
def plate_file(plate_model, tmp_path_factory):
    plate_model.save(path := tmp_path_factory.mktemp("plate") / "plate.flaw")
    return path


@pytest.fixture
def plate_lot(tmp_path):
    """A folder with a good plate, one with a blocked hole, and a file that is cut off."""
    write_image(tmp_path / "lot" / "1.png", draw_plates((300, 250, 40), seed=1))
    write_image(tmp_path / "lot" / "2.png", draw_plates((300, 250, 40), holes=HOLES[:2], seed=2))
    (tmp_path / "lot" / "3.png").write_bytes((tmp_path / "lot" / "1.png").read_bytes()[:5000])
    return tmp_path / "lot"


@pytest.fixture(scope="session")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (outcome := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.02)
        return outcome

    return wait


@pytest.fixture(scope="session")
def program():
    """The path of a program that a test needs; .ci/run installs them all."""

    def find(name):
        path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if path is None:
            pytest.skip(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def page(program):
    """A page in Chromium, which must end with no script error, no dialog and no request to elsewhere."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        tab = browser.new_page(viewport={"width": 1280, "height": 800})
        troubles = []
        tab.on("pageerror", lambda error: troubles.append(error))
        tab.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        local = ("file:", "data:", "blob:", "http://127.0.0.1")
        tab.on("request", lambda request: request.url.startswith(local) or troubles.append(request.url))
        yield tab
        browser.close()
    assert not troubles
