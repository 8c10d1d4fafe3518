"""A recipe with no golden model passes on the parts of its other models, and its zones stay in the frame."""

from types import SimpleNamespace

import numpy as np
import pytest

from flawline import Defects, FlawlineError, Part
from flawline.core.inspection import Findings
from flawline.core.records import from_record, to_record
from flawline.core.rules import Rules
from flawline.models.base import BaseInspector
from flawline.recipes.read import read_recipe

FRAME = np.full((100, 300), 128, np.uint8)


class Scripted(BaseInspector):
    """Stands for a model that finds square parts at the given columns, with a spot on those that are `spotted`."""

    scale = None
    labels = ("anomaly",)

    def __init__(self, *columns, spotted=(), min_parts=1, max_parts=None, whole=True):
        self.rules = Rules(min_parts=min_parts, max_parts=max_parts)
        square = np.array([(-30, -30), (30, -30), (30, 30), (-30, 30)])
        parts = tuple(Part(x, 50, 0, 1, whole, outline=np.add(square, (x, 50))) for x in columns)
        boxes = [(x - 3, 47, x + 3, 53) for x in spotted]
        spots = Defects(boxes, ["anomaly"] * len(boxes), parts=[columns.index(x) for x in spotted])
        self._findings = Findings(spots, parts)

    def find(self, image, reference=None, least_score=None):
        return self._findings

    def contents(self):
        return SimpleNamespace(arrays={})


@pytest.fixture
def recipe(tmp_path):
    def load(*models, text=""):
        (tmp_path / "r.toml").write_text(f"models = {[str(number) for number in range(len(models))]}\n{text}")
        return read_recipe(tmp_path / "r.toml", lambda path: models[int(path.name)])

    return load


def test_the_parts_are_those_of_the_first_model_that_gives_any(recipe):
    result = recipe(Scripted(min_parts=0), Scripted(50, 200), Scripted(201, 51, spotted=[201])).inspect(FRAME)
    assert [(part.x, part.verdict) for part in result.parts] == [(50, "ok"), (200, "ng")]


@pytest.mark.parametrize(
    ("model", "text", "reasons"),
    [
        (Scripted(50), "", ()),
        (Scripted(), "", ("no part found",)),
        (Scripted(50, 200, max_parts=1), "", ("2 parts found, 1 expected",)),
        (Scripted(50, 200, max_parts=1), "parts = 2", ()),
        (Scripted(50, 200), "parts = 1", ("2 parts found, 1 expected",)),
        (Scripted(50), "parts = 2", ("1 of 2 parts found",)),
    ],
)
def test_the_number_of_parts_holds(recipe, model, text, reasons):
    assert recipe(model, text=text).inspect(FRAME).reasons == reasons


def test_a_number_of_parts_needs_a_model_that_locates_them(recipe):
    with pytest.raises(FlawlineError, match="needs a model that locates"):
        recipe(Scripted(min_parts=0), text="parts = 1")


@pytest.mark.parametrize("failing", [Scripted(), Scripted(50, whole=False)])
def test_a_part_that_one_model_did_not_inspect_does_not_pass(recipe, failing):
    for models in ((Scripted(50), failing), (failing, Scripted(50))):
        assert recipe(*models).inspect(FRAME).verdict == "error"


def test_zones_stay_in_the_frame_also_for_a_stored_result(recipe):
    text = "[[zone]]\nname = 'left'\nrect = [40, 40, 20, 20]\n[[limit]]\nzone = 'left'\nmax_count = 1"
    for x, verdict in ((50, "ok"), (200, "ng")):
        model = Scripted(x, spotted=[x])
        zoned = recipe(model, text=text)
        stored = from_record(to_record(recipe(model).inspect(FRAME)), zoned.rules)
        assert zoned.inspect(FRAME).verdict == zoned.rezoned(stored).verdict == verdict


def test_a_part_outside_the_inspected_zone_is_an_error_that_only_its_image_tells(recipe):
    zoned = recipe(Scripted(200), text="[[zone]]\nname = 'left'\nrect = [0, 0, 99, 99]\nignore = 'outside'")
    assert "nothing of the part at 200, 50" in zoned.inspect(FRAME).reasons[0]
    assert zoned.rezoned(from_record(to_record(recipe(Scripted(200)).inspect(FRAME)), zoned.rules)) is None
