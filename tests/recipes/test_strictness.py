"""A rule tolerates no more than it says, and nothing that makes a recipe stricter lets a rejected part pass."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from flawline import Defects
from flawline.core.decide import decide
from flawline.core.limits import Limit
from flawline.core.rules import Rules
from flawline.recipes.combine import combined

CLASSES = "pit", "anomaly", "unknown object"
MANY = settings(max_examples=200)


def table(*rows):
    """Each row is a class, a score, the x of a square's centre, its side, its count and its share in the zone."""
    labels, scores, centres, sides, counts, shares = (list(column) for column in zip(*rows, strict=True))
    boxes = [(x - side / 2, -side / 2, x + side / 2, side / 2) for x, side in zip(centres, sides, strict=True)]
    sizes = np.outer(sides, np.ones(6))
    return Defects(boxes, labels, scores, sizes=sizes, zones=[{"face": share} for share in shares], counts=counts)


def limit(label=None, **keys):
    return Limit(**{"class": label}, **keys)


def verdict(tables, limits):
    rules = Rules(limits=tuple(limits))
    return decide(combined(tables, rules), (), rules).verdict


def one_of(*values):
    return st.sampled_from(values)


rows = st.tuples(
    one_of(*CLASSES), one_of(0.3, 0.6, 0.9), one_of(0, 3, 50), one_of(4, 6, 20), one_of(1, 1, 3), one_of(1, 1, 0.5, 0)
)
models = st.lists(st.lists(rows, min_size=1, max_size=3), min_size=1, max_size=2)
limits = st.lists(
    st.builds(
        limit,
        one_of(None, None, *CLASSES),
        zone=one_of(None, None, "face"),
        min_score=one_of(None, None, 0.2, 0.8),
        max_count=one_of(None, 1, 2, 4),
        max_length_px=one_of(5, 10, 30),
    ),
    min_size=1,
    max_size=3,
)


@MANY
@given(models, limits)
def test_one_more_model_never_turns_ng_into_ok(models, limits):
    tables = [table(*found) for found in models]
    if any(verdict([alone], limits) == "ng" for alone in tables):
        assert verdict(tables, limits) == verdict(tables[::-1], limits) == "ng"


@MANY
@given(models, limits, rows, st.integers(0, 1))
def test_one_more_defect_never_turns_ng_into_ok(models, limits, extra, model):
    before = verdict([table(*found) for found in models], limits)
    models[model % len(models)].append(extra)
    assert before == "ok" or verdict([table(*found) for found in models], limits) == "ng"


@MANY
@given(models, limits, one_of({"max_count": 1}, {"max_length_px": 5}, {"max_width_px": 5}, {"min_score": 0.2}))
def test_a_tighter_limit_never_turns_ng_into_ok(models, limits, tighter):
    tables = [table(*found) for found in models]
    tightened = [limits[0].model_copy(update=tighter), *limits[1:]]
    assert verdict(tables, limits) == "ok" or verdict(tables, tightened) == "ng"


def test_a_tolerated_defect_hides_no_other_that_rejects_and_a_double_counts_once():
    pit, anomaly = table(("pit", 0.9, 0, 6, 1, 1)), table(("anomaly", 0.7, 0, 6, 1, 1))
    assert verdict([pit, anomaly], [limit("pit", max_count=1)]) == "ng"
    assert verdict([pit, anomaly], [limit("pit", max_count=1), limit("anomaly", max_count=1)]) == "ok"
    assert verdict([pit, anomaly], [limit(max_count=1)]) == "ok"
    assert verdict([pit, table(("anomaly", 0.7, 0, 6, 2, 1))], [limit(max_count=1)]) == "ng"


def test_only_a_limit_that_names_it_covers_an_unknown_object():
    stray = table(("unknown object", 0.7, 0, 6, 1, 1))
    lenient = limit(max_count=2), limit(max_length_px=99), limit(min_score=0.9)
    assert [verdict([stray], [classless]) for classless in lenient] == ["ng"] * 3
    assert verdict([stray], [limit("unknown object", max_count=2)]) == "ok"
