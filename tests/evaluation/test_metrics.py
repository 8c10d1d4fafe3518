from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from flawline import Defects, FlawlineError
from flawline.core.decide import decide, not_inspected
from flawline.core.rules import Rules
from flawline.core.sample import Sample
from flawline.evaluation.metrics import measure
from flawline.evaluation.statistics import auroc, wilson_interval
from flawline.evaluation.thresholds import ThresholdTarget


def sample(defects, name="a"):
    return Sample(Path(name), "defective" if len(defects) else "good", defects)


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_agrees_with_pycocotools(seed):
    random, truths, founds = np.random.default_rng(seed), [], []
    for count in random.integers(6, size=40):
        corners = random.uniform(0, 150, (count, 2))
        truths.append(Defects(np.hstack([corners, corners + 30]), random.choice(["1", "2"], count)))
        copies = Defects.concatenate([truths[-1]] * 2 + [Defects([(0, 0, 30, 30)], ["1"])])
        shifts = np.tile(random.normal(0, 9, (len(copies), 2)), 2)
        founds.append(copies.replace(boxes=copies.boxes + shifts, scores=random.random(len(copies))))

    def coco(tables):
        rows = [(image, defect) for image, table in enumerate(tables) for defect in table]
        labels = COCO()
        labels.dataset = {"images": [{"id": n} for n in range(40)], "categories": [{"id": 1}, {"id": 2}]}
        labels.dataset["annotations"] = [
            {"id": n, "image_id": image, "category_id": int(d.label), "bbox": [*d.box[:2], 30, 30], "score": d.score}
            | {"area": 900, "iscrowd": 0}
            for n, (image, d) in enumerate(rows, 1)
        ]
        labels.createIndex()
        return labels

    theirs = COCOeval(coco(truths), coco(founds), "bbox")
    theirs.params.iouThrs, theirs.params.recThrs = np.array([0.33]), np.linspace(0, 1, 20001)
    theirs.evaluate()
    theirs.accumulate()
    ours = measure(list(map(sample, truths)), [decide(found, (), Rules(min_score=0)) for found in founds])
    assert [figures.ap for figures in ours.classes.values()] == pytest.approx(
        theirs.eval["precision"][0, :, :, 0, -1].mean(0), abs=2e-4
    )
    assert [figures.recall for figures in ours.classes.values()] == pytest.approx(theirs.eval["recall"][0, :, 0, -1])
    standard = COCOeval(coco(truths), coco(founds), "bbox")
    standard.evaluate()
    standard.accumulate()
    standard.summarize()
    assert [ours.map_50_95, ours.map_50] == pytest.approx(standard.stats[:2])


def test_a_line_labelled_in_pieces_and_found_whole_counts_once_for_each_piece():
    def scored(truth, *boxes, label="crack"):
        found = Defects(boxes, [label] * len(boxes), [0.9, 0.8][: len(boxes)])
        return measure([sample(Defects(truth, ["crack"] * len(truth)))], [decide(found, (), Rules())])

    pieces, whole = [(x, 0, x + 90, 10) for x in range(0, 400, 100)], (0, 0, 390, 10)
    figures = scored(pieces, whole)
    assert (figures.map, figures.f, figures.map_50) == (1, 1, 0) and figures.confusion == {"crack": {"crack": 4}}
    assert scored(pieces, whole, whole).precision == 4 / 5
    assert scored(pieces, (0, 0, 290, 10)).recall == 3 / 4
    assert scored(pieces, whole, label="pit").recall == 0
    assert scored(pieces, (0, 0, 390, 60)).recall == 0
    assert scored([(x, 0, x + 10, 10) for x in range(0, 400, 95)], whole).recall == 0
    assert scored([(x, y, x + 10, y + 10) for x in (0, 10) for y in (0, 10)], (0, 0, 20, 20)).recall == 0


def test_figures_of_a_small_case_worked_by_hand():
    boxes = [(0, 0, 10, 10), (50, 50, 90, 90)]
    truths = [Defects(boxes, ["pit", "crack"]), Defects(boxes[:1], ["pit"]), Defects(), Defects()]
    results = [
        decide(found, (), Rules()) for found in (Defects(boxes, ["pit", "pit"], [0.9, 0.8]), Defects(), Defects())
    ]
    figures = measure(list(map(sample, truths)), [*results, not_inspected("black")])
    assert (figures.precision, figures.recall, figures.f, figures.map) == (0.5, 1 / 3, 0.4, 0.25)
    assert figures.confusion == {"crack": {"pit": 1}, "pit": {"(none)": 1, "pit": 1}}
    assert {size: rate.rate for size, rate in figures.recall_by_size.items()} == {"8-16 px": 0.5, "32-64 px": 0}
    assert (figures.escapes.count, figures.false_rejects.count, figures.errors) == (1, 1, 1)
    assert str(measure([sample(truths[0])], results[:1]).false_rejects) == "unmeasured"


def test_intervals_and_auroc_have_their_known_values():
    assert wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert auroc(np.array([0.1, 0.4]), np.array([0.4, 0.8])) == 0.875


def test_a_threshold_falls_in_the_gap_or_meets_the_rate_that_was_asked_for():
    pit = Defects([(0, 0, 9, 9)], ["pit"])
    scores = [*np.linspace(0.1, 0.28, 19), *np.linspace(0.72, 0.9, 19)]
    samples = [sample(pit if score > 0.5 else Defects(), str(score)) for score in scores]
    found = [pit.replace(scores=[score]) for score in scores]
    assert 0.4 < ThresholdTarget().threshold(samples, found) < 0.6
    assert ThresholdTarget(false_rejects=0.1).threshold(samples, found) == pytest.approx(0.27, abs=1e-4)
    found[-1] = pit.replace(scores=[0.05])
    assert ThresholdTarget(escapes=0.05).threshold(samples, found) == 0.05
    with pytest.raises(FlawlineError, match="needs 99 held-out defective parts, and there are 19"):
        ThresholdTarget(escapes=0.01).check(samples)
