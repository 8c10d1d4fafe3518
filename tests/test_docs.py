"""The manual's `sh`, `python` and `toml` blocks, run as a user would, with training cut short."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

import flawline
from flawline.imaging.decode import write_image
from flawline.station.config import read_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = {
    page.name: re.findall(r"```(sh|python|toml)\n(.*?)```", page.read_text(encoding="utf-8"), re.S) for page in PAGES
}
SHORT_TRAINING = "--steps", 2, "--weights", "random"


@pytest.fixture
def readers_files(name, request, plate_file, plates, tmp_path, monkeypatch):
    """The files that a page takes for granted, in the current folder. The slow ones are made only if it names them."""
    monkeypatch.chdir(tmp_path)
    for path, angle in (("good/1.png", 0), ("today/1.png", 30), ("sorted/good/1.png", 60)):
        write_image(path, plates((319.5, 239.5, angle)))
    shutil.copy(plate_file, "part.flaw")
    examples = "".join(text for _, text in BLOCKS[name])
    if "labels" in examples:
        _, test_labels = request.getfixturevalue("ceramic")
        shutil.copytree(test_labels.parent, "labels")
    if "tiles.flaw" in examples and name != "train.md":
        shutil.copy(request.getfixturevalue("detector_file"), "tiles.flaw")


def check_commands(cli, text):
    for line in text.splitlines():
        _, command, *words = shlex.split(line, comments=True)
        outcome = cli(command, *words, *(SHORT_TRAINING if command == "train" else ()))
        inspects_plates_as_tiles = "tiles.flaw today" in " ".join(words)
        assert "Error" not in outcome.err and (outcome.status == 0 or inspects_plates_as_tiles), outcome


def check_toml(text):
    """A recipe passes a good part, and a station's settings hold each table that they show."""
    path = Path("example.toml").resolve()
    path.write_text(text, encoding="utf-8")
    document = tomllib.loads(text)
    if "models" in document:
        assert flawline.load(path).inspect("today/1.png").verdict == "ok"
    else:
        settings = read_settings(path)
        assert all(getattr(settings, key) for key, value in document.items() if isinstance(value, dict))


@pytest.mark.parametrize("name", [name for name, blocks in BLOCKS.items() if blocks])
def test_a_pages_examples_run(cli, name, readers_files):
    for language, text in BLOCKS[name]:
        if language == "python":
            exec(text, {})
        elif language == "toml":
            check_toml(text)
        else:
            check_commands(cli, text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text(encoding="utf-8")):
        target, _, anchor = link.partition("#")
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            heading = rf"^#+ {anchor.replace('-', '[- ]')}$"
            assert re.search(heading, path.read_text(encoding="utf-8"), re.I | re.M), anchor
