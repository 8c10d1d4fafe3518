"""The report of `evaluate`: curves, the confusion matrix, and every mistake as a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.parallel import map_in_order
from flawline.core.report_files import check_report_folder
from flawline.core.sample import Sample
from flawline.evaluation.matching import UNMATCHED, match_defects
from flawline.evaluation.metrics import NOTHING, Evaluation
from flawline.reports.page import write_page, write_picture, zoomed
from flawline.reports.plots import Charts


def write_evaluation(
    folder: Path,
    title: str,
    samples: Sequence[Sample],
    results: Sequence[Inspection],
    figures: Evaluation,
    threshold: float,
) -> Path:
    """Write the report and return its page. Raises FlawlineError if it would replace a file of the user's."""
    check_report_folder(folder)
    pairs = list(zip(samples, results, strict=True))
    charts = Charts(folder)
    if figures.classes:
        _precision_and_recall(charts, [pair for pair in pairs if pair[0].fully_labelled], figures)
    _escapes_and_false_rejects(charts, pairs, threshold)
    found = map_in_order(lambda item: _mistakes(folder, item[0], *item[1], bool(figures.classes)), enumerate(pairs, 1))
    mistakes = [mistake for own in found for mistake in own]
    names = [*figures.classes, NOTHING]
    return write_page(
        folder, "evaluation.html", title=title, e=figures, names=names, charts=charts.files, mistakes=mistakes
    )


def _precision_and_recall(charts: Charts, pairs: Sequence[tuple[Sample, Inspection]], figures: Evaluation) -> None:
    scores = np.concatenate([result.candidates.scores for _, result in pairs])
    labels = np.concatenate([result.candidates.labels for _, result in pairs])
    right = np.concatenate([match_defects(result.candidates, sample.defects) != UNMATCHED for sample, result in pairs])
    with charts.axes("Precision and recall", "recall", "precision") as axes:
        for label, own in figures.classes.items():
            if own.truths:
                hits = right[labels == label][np.argsort(-scores[labels == label], kind="stable")].cumsum()
                axes.plot(hits / own.truths, hits / np.arange(1, len(hits) + 1), label=f" {label}: AP {own.ap:.3f}")
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))


def _escapes_and_false_rejects(charts: Charts, pairs: Sequence[tuple[Sample, Inspection]], threshold: float) -> None:
    thresholds = np.linspace(0, 1, 201)
    with charts.axes("Escapes and false rejects", "threshold (dotted: the model's own)", "% of parts") as axes:
        for status, name in (("defective", "escapes"), ("good", "false rejects")):
            if scores := [2 if r.verdict == "error" else r.score for sample, r in pairs if sample.status == status]:
                passed = 100 * np.searchsorted(np.sort(scores), thresholds) / len(scores)
                axes.plot(thresholds, passed if status == "defective" else 100 - passed, label=name)
        axes.axvline(threshold, color="grey", linestyle=":")


def _mistakes(folder: Path, number: int, sample: Sample, result: Inspection, boxes: bool) -> list[dict[str, Any]]:
    wrong = []
    if boxes and sample.fully_labelled:
        matches = match_defects(result.defects, sample.defects)
        missed = np.delete(np.arange(len(sample.defects)), matches[matches != UNMATCHED])
        wrong += [("miss", defect.label, defect.box) for defect in sample.defects[missed]]
        wrong += [("false alarm", f"{d.label} {d.score:.2f}", d.box) for d in result.defects[matches == UNMATCHED]]
    whole = result.verdict == "error" or (result.verdict == "ok") != (sample.status == "good")
    kind = "error" if result.verdict == "error" else "escape" if result.verdict == "ok" else "false reject"
    cards = [{"kind": kind, "what": "; ".join(result.reasons[:3]), "picture": None}] if whole else []
    try:
        if result.picture and whole:
            cards[0]["picture"] = write_picture(folder, f"mistakes/{number:06}.jpg", result.overlay())
        image = result.picture() if result.picture and wrong else None
    except FlawlineError:
        image = None
    for index, (kind, what, box) in enumerate(wrong):
        name = f"mistakes/{number:06}-{index}.jpg"
        picture = None if image is None else write_picture(folder, name, zoomed(image, np.array(box)))
        cards.append({"kind": kind, "what": what, "picture": picture})
    return [card | {"image": sample.image.name} for card in cards]
