import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from flawline.imaging.decode import write_image
from flawline.samples.metal import HOLES


class Station(httpx.Client):
    """A real `flawline serve` on loopback, and a client of it."""

    def __init__(self, words, port, wait_for, env):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
        self.words = [sys.executable, "-m", "flawline", *map(str, words), "--port", str(port)]
        self.wait_for = wait_for
        self.env = env
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.words, stderr=subprocess.PIPE, text=True, env=self.env)

        def alive():
            assert self.process.poll() is None, self.process.stderr.read()
            with suppress(httpx.TransportError):
                return self.get("/health").is_success

        self.wait_for(alive, 120)

    def stop(self):
        self.process.terminate()
        errors = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0 and "Traceback" not in errors, errors

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def inspect(self, path, **fields):
        return self.post("/api/inspect", files={"image": (path.name, path.read_bytes())}, data=fields)

    def results(self, **filters):
        return self.get("/api/results", params={"count": 500, **filters}).json()[::-1]

    def wait_for_results(self, count):
        self.wait_for(lambda: len(self.results()) >= count)
        return self.results()


@pytest.fixture
def station(plate_file, tmp_path, free_port, wait_for):
    started = []

    def start(config="", model=plate_file, words=None, env=None):
        (tmp_path / "station.toml").write_text(config)
        words = words or ["serve", model, "--config", tmp_path / "station.toml"]
        started.append(Station(words, free_port(), wait_for, env))
        return started[-1]

    yield start
    for server in started:
        server.close()
        if server.process.poll() is None:
            server.stop()


@pytest.fixture
def files(plates, tmp_path):
    """A good plate, one with a small hole too many, and its mirror image."""
    changes = {"good": {}, "pierced": {"holes": (*HOLES, (0, 0, 3))}, "mirrored": {"mirror": True}}
    for name, change in changes.items():
        write_image(tmp_path / f"{name}.png", plates((330, 240, 25), **change))
    return tuple(tmp_path / f"{name}.png" for name in changes)
