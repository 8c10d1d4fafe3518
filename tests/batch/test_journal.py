import json
import os
from contextlib import closing

import numpy as np
import pytest

from flawline import Defects
from flawline.batch.journal import Journal
from flawline.batch.loop import inspect_images
from flawline.core.decide import decide
from flawline.core.records import to_record
from flawline.core.rules import Rules
from flawline.imaging.decode import read_image, write_image

GOOD, BAD = (np.full((20, 20), grey, np.uint8) for grey in (200, 20))


class ByBrightness:
    """Rejects an image if it or its twin is dark, and calls `meanwhile` after looking."""

    def __init__(self, meanwhile=lambda: None):
        self.calls, self._meanwhile = 0, meanwhile

    def inspect(self, image, *, reference=None):
        dark = any(read_image(path).max() < 100 for path in (image, reference) if path)
        self.calls += 1
        self._meanwhile()
        return decide(Defects([(0, 0, 9, 9)], ["dark"], [float(dark)]), (), Rules())


def run(model, folder, reference=None):
    with closing(Journal(folder / "journal", "model", Rules())) as journal:
        (result,) = inspect_images(model, [folder / "part.bmp"], reference, journal=journal)
    return result.verdict


def spoil(path):
    """Replace a file as a copying tool does, keeping its size and time."""
    facts = path.stat()
    write_image(path, BAD)
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert path.stat().st_size == facts.st_size


@pytest.mark.parametrize("replaced", ["part.bmp", "twin.bmp"])
def test_a_replaced_image_or_twin_is_inspected_again(tmp_path, replaced):
    for name in ("part.bmp", "twin.bmp"):
        write_image(tmp_path / name, GOOD)
    model = ByBrightness()
    assert [run(model, tmp_path, tmp_path / "twin.bmp") for _ in range(2)] == ["ok", "ok"] and model.calls == 1
    spoil(tmp_path / replaced)
    assert run(model, tmp_path, tmp_path / "twin.bmp") == "ng"


def test_a_file_replaced_during_its_inspection_does_not_inherit_the_verdict(tmp_path):
    write_image(part := tmp_path / "part.bmp", GOOD)
    assert run(ByBrightness(lambda: spoil(part)), tmp_path) == "ok"
    assert run(ByBrightness(), tmp_path) == "ng"


@pytest.mark.parametrize(("replaced", "expected"), [(False, ("ok", 0)), (True, ("ng", 1))])
def test_a_journal_of_format_1_keeps_the_results_of_untouched_files(tmp_path, replaced, expected):
    write_image(part := tmp_path / "part.bmp", GOOD)
    facts, record = part.stat(), to_record(ByBrightness().inspect(part))
    lines = {"journal": 1, "run_with": "model"}, [[str(part), facts.st_size, facts.st_mtime_ns], record]
    (journal := tmp_path / "journal").write_text("".join(f"{json.dumps(line)}\n" for line in lines), newline="")
    if replaced:
        spoil(part)
        os.utime(journal, ns=(0, part.stat().st_ctime_ns - 10**9))
    model = ByBrightness()
    assert (run(model, tmp_path), model.calls) == expected


def test_an_empty_file_starts_a_journal(tmp_path):
    write_image(tmp_path / "part.bmp", GOOD)
    (tmp_path / "journal").touch()
    model = ByBrightness()
    assert [run(model, tmp_path) for _ in range(2)] == ["ok", "ok"] and model.calls == 1
