"""The manual's `sh`, `python` and `toml` blocks, run as a user would, with training cut short."""

import re
import shlex
import shutil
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


@pytest.mark.parametrize("name", [name for name, blocks in BLOCKS.items() if blocks])
def test_a_pages_examples_run(cli, name, ceramic, detector_file, plate_file, plates, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, angle in (("good/1.png", 0), ("today/1.png", 30), ("sorted/good/1.png", 60)):
        write_image(path, plates((319.5, 239.5, angle)))
    shutil.copytree(ceramic[1].parent, "labels")
    shutil.copy(plate_file, "part.flaw")
    if name != "train.md":
        shutil.copy(detector_file, "tiles.flaw")
    for language, text in BLOCKS[name]:
        if language == "python":
            exec(text, {})
        elif language == "toml":
            (path := tmp_path / "example.toml").write_text(text)
            assert (
                read_settings(path).plc
                if name == "station.md"
                else flawline.load(path).inspect("today/1.png").verdict == "ok"
            )
        else:
            for words in (shlex.split(line, comments=True)[1:] for line in text.splitlines()):
                outcome = cli(*words, *(["--steps", 2, "--weights", "random"] if words[0] == "train" else []))
                assert "Error" not in outcome.err and (outcome.status == 0 or "tiles.flaw today" in " ".join(words)), (
                    outcome
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text(encoding="utf-8"))
    ):
        assert (path := page.parent / target if target else page).exists(), target
        assert not anchor or re.search(
            rf"^#+ {anchor.replace('-', '[- ]')}$", path.read_text(encoding="utf-8"), re.I | re.M
        ), anchor
