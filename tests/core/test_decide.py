import numpy as np
import pytest

from flawline.core.decide import decide
from flawline.core.defects import Defects
from flawline.core.inspection import Part
from flawline.core.rules import Rules


def marks(*scores, parts=None):
    return Defects([(10 * n, 0, 10 * n + 5, 5) for n in range(len(scores))], ["pit"] * len(scores), scores, parts=parts)


@pytest.mark.parametrize(("score", "verdict"), [(0.49, "ok"), (0.5, "ng")])
def test_the_threshold_itself_rejects_and_a_near_miss_keeps_its_score(score, verdict):
    result = decide(marks(0.1, score), (), Rules())
    assert (result.verdict, result.score, len(result.candidates)) == (verdict, score, 2)


def test_a_fault_or_a_score_that_is_no_number_is_an_error():
    assert decide(marks(), (), Rules(), ["black"]).verdict == "error"
    assert decide(marks(np.nan), (), Rules()).verdict == "error"


def test_a_missing_part_rejects():
    result = decide(marks(), [Part(0, 0, 0, 1)], Rules(min_parts=2))
    assert (result.verdict, result.reasons) == ("ng", ("1 of 2 parts found",))


def test_each_part_has_its_own_verdict_and_a_cut_one_is_never_ok():
    parts = [Part(0, 0, 0, 1), Part(9, 9, 0, 1), Part(5, 5, 0, 1, whole=False)]
    assert [part.verdict for part in decide(marks(0.9, parts=[1]), parts, Rules()).parts] == ["ok", "ng", "error"]
    assert decide(marks(), parts, Rules()).verdict == "error"


@pytest.mark.parametrize("label", ["unknown object", "misplaced part", "wrong size"])
def test_only_a_limit_that_names_it_tolerates_what_is_no_blemish(label):
    found = Defects([[0, 0, 5, 5]], [label], [0.9])
    for limit, verdict in (({}, "ng"), ({"class": label}, "ok")):
        assert decide(found, (), Rules(limits=[{"max_count": 3, **limit}])).verdict == verdict
