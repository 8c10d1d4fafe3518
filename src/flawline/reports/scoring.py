"""The report of `evaluate`: curves, the confusion matrix, and every mistake as a picture."""

from collections.abc import Sequence
from contextlib import suppress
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
from flawline.evaluation.pieces import in_labelled_pieces
from flawline.reports.page import write_page, write_picture, zoomed
from flawline.reports.plots import Charts

_ERROR_SCORE = 2.0
"""Above any threshold: an image that was not inspected passes at none."""
_CARD_REASONS = 3
"""A mistake's card gives this many reasons."""


def write_evaluation(
    folder: Path,
    title: str,
    samples: Sequence[Sample],
    results: Sequence[Inspection],
    figures: Evaluation,
    threshold: float,
) -> Path:
    """Write the report of the samples' results, and return its page. `threshold` is the model's, from 0 to 1.

    Raises FlawlineError if the report would replace a file of the user's.
    """
    check_report_folder(folder)
    pairs = [
        (sample, in_labelled_pieces(result, sample.defects)) for sample, result in zip(samples, results, strict=True)
    ]
    charts = Charts(folder)
    if figures.classes:
        _precision_and_recall(charts, [pair for pair in pairs if pair[0].fully_labelled], figures)
    _escapes_and_false_rejects(charts, pairs, threshold)
    by_image = map_in_order(
        lambda item: _mistakes(folder, item[0], *item[1], bool(figures.classes)), enumerate(pairs, 1)
    )
    mistakes = [mistake for cards in by_image for mistake in cards]
    names = [*figures.classes, NOTHING]
    return write_page(
        folder, "evaluation.html", title=title, figures=figures, names=names, charts=charts.files, mistakes=mistakes
    )


def _precision_and_recall(charts: Charts, pairs: Sequence[tuple[Sample, Inspection]], figures: Evaluation) -> None:
    scores = np.concatenate([result.candidates.scores for _, result in pairs])
    labels = np.concatenate([result.candidates.labels for _, result in pairs])
    is_correct = np.concatenate(
        [match_defects(result.candidates, sample.defects) != UNMATCHED for sample, result in pairs]
    )
    with charts.axes("Precision and recall", "recall", "precision") as axes:
        for label, scored in figures.classes.items():
            if scored.truths:
                hits = is_correct[labels == label][np.argsort(-scores[labels == label], kind="stable")].cumsum()
                axes.plot(
                    hits / scored.truths, hits / np.arange(1, len(hits) + 1), label=f" {label}: AP {scored.ap:.3f}"
                )
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))


def _escapes_and_false_rejects(charts: Charts, pairs: Sequence[tuple[Sample, Inspection]], threshold: float) -> None:
    thresholds = np.linspace(0, 1, 201)
    with charts.axes("Escapes and false rejects", "threshold (dotted: the model's own)", "% of parts") as axes:
        for status, name in (("defective", "escapes"), ("good", "false rejects")):
            results = [result for sample, result in pairs if sample.status == status]
            if scores := [_ERROR_SCORE if result.verdict == "error" else result.score for result in results]:
                passed = 100 * np.searchsorted(np.sort(scores), thresholds) / len(scores)
                axes.plot(thresholds, passed if status == "defective" else 100 - passed, label=name)
        axes.axvline(threshold, color="grey", linestyle=":")


def _mistakes(folder: Path, number: int, sample: Sample, result: Inspection, has_classes: bool) -> list[dict[str, Any]]:
    """Save a picture of each mistake made on an image, and return their cards."""
    cards = []
    if kind := _wrong_verdict(sample, result):
        cards.append(_verdict_card(folder, number, kind, result))
    if has_classes and sample.fully_labelled:
        cards += _box_cards(folder, number, sample, result)
    return [card | {"image": sample.image.name} for card in cards]


def _wrong_verdict(sample: Sample, result: Inspection) -> str | None:
    if result.verdict == "error":
        return "error"
    if sample.status == "good":
        return "false reject" if result.verdict == "ng" else None
    return "escape" if result.verdict == "ok" else None


def _verdict_card(folder: Path, number: int, kind: str, result: Inspection) -> dict[str, Any]:
    picture = None
    if result.picture:
        with suppress(FlawlineError):  # The file may have gone since it was inspected.
            picture = write_picture(folder, f"mistakes/{number:06}.jpg", result.overlay())
    return {"kind": kind, "what": "; ".join(result.reasons[:_CARD_REASONS]), "picture": picture}


def _box_cards(folder: Path, number: int, sample: Sample, result: Inspection) -> list[dict[str, Any]]:
    matches = match_defects(result.defects, sample.defects)
    missed = np.delete(np.arange(len(sample.defects)), matches[matches != UNMATCHED])
    wrong_boxes = [("miss", defect.label, defect.box) for defect in sample.defects[missed]]
    for defect in result.defects[matches == UNMATCHED]:
        wrong_boxes.append(("false alarm", f"{defect.label} {defect.score:.2f}", defect.box))
    image = None
    if wrong_boxes and result.picture:
        with suppress(FlawlineError):
            image = result.picture()
    cards = []
    for index, (kind, what, box) in enumerate(wrong_boxes):
        name = f"mistakes/{number:06}-{index}.jpg"
        picture = None if image is None else write_picture(folder, name, zoomed(image, np.array(box)))
        cards.append({"kind": kind, "what": what, "picture": picture})
    return cards
