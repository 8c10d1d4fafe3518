"""The report of `inspect`: yield, a Pareto chart, a map of defects, a gallery and a CSV file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from flawline.core.boxes import box_centres
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.overlay import draw_overlay
from flawline.core.parallel import map_in_order
from flawline.core.report_files import check_report_folder
from flawline.reports.page import write_page, write_picture, zoomed
from flawline.reports.plots import Charts
from flawline.reports.table import REPORT_TABLE, table_file

_OK_PICTURES = 200
"""Every rejected image gets a picture, and so do the good ones among the first this many."""
_CLOSE_UPS = 3
"""A card in the gallery shows close-ups of this many defects."""
_MAP_CELLS = 24
"""The map of defects divides each side of the frame into this many cells."""
_MAP_ASPECT_RANGE = 0.3, 2.0
"""The map has the frame's height over its width within this range, so that a strip stays readable."""
_CARD_REASONS = 6
"""A card in the gallery gives this many reasons."""


class _DefectMap:
    """How many defects fell in each cell of the frame."""

    def __init__(self) -> None:
        self._counts = np.zeros((_MAP_CELLS, _MAP_CELLS), int)
        self._aspect = 1.0

    def add(self, result: Inspection) -> None:
        if not (result.size and len(result.defects)):
            return
        centres = box_centres(result.defects.boxes) / result.size
        columns, rows = np.clip(centres * _MAP_CELLS, 0, _MAP_CELLS - 1).astype(int).T
        np.add.at(self._counts, (rows, columns), 1)
        self._aspect = float(np.clip(result.size[1] / result.size[0], *_MAP_ASPECT_RANGE))

    def draw(self, charts: Charts) -> None:
        with charts.axes("Where defects fall", "% of the width", "% of the height") as axes:
            cells = axes.imshow(self._counts, cmap="Reds", extent=(0, 100, 100, 0), aspect=self._aspect)
            axes.figure.colorbar(cells, label="defects")


def _pictured(folder: Path, number: int, result: Inspection) -> tuple[Inspection, dict[str, Any]]:
    """Save a result's overlay and close-ups, and return it with its card in the gallery."""
    card: dict[str, Any] = {
        "name": result.image,
        "verdict": result.verdict,
        "why": "; ".join(result.reasons[:_CARD_REASONS]),
    }
    card["classes"] = sorted(set(result.defects.labels))
    if result.picture is None or (result.verdict == "ok" and number > _OK_PICTURES):
        return result, card
    try:
        image = result.picture()
    except FlawlineError:
        return result, card
    card["overlay"] = write_picture(folder, f"overlays/{number:06}.jpg", draw_overlay(image, result))
    if len(result.defects):
        strip = np.hstack([zoomed(image, box) for box in result.defects.boxes[:_CLOSE_UPS]])
        card["zoom"] = write_picture(folder, f"overlays/{number:06}-zoom.jpg", strip)
    return result, card


def reporting(
    results: Iterable[Inspection], folder: Path, title: str, diverted: Callable[[Path, Path], None] | None = None
) -> Iterator[Inspection]:
    """Pass results on, and write their report, index.html in `folder`, when they end.

    Raises FlawlineError before the first result if the report would replace a file of the user's. If the earlier table
    is held open, the page links to a new one beside it, and both paths are passed to `diverted`.
    """
    check_report_folder(folder)
    table_name = REPORT_TABLE

    def link_to(path: Path, saved_as: Path) -> None:
        nonlocal table_name
        table_name = saved_as.name
        if diverted:
            diverted(path, saved_as)

    cards = []
    classes = Counter[str]()
    defect_map = _DefectMap()
    with table_file(folder / REPORT_TABLE, link_to) as add_rows:
        for result, card in map_in_order(lambda item: _pictured(folder, *item), enumerate(results, 1)):
            cards.append(card)
            add_rows(result)
            classes.update(result.defects.labels)
            defect_map.add(result)
            yield result
    charts = Charts(folder)
    if classes:
        charts.pareto("Defects by class", classes)
        defect_map.draw(charts)
    verdicts = Counter(card["verdict"] for card in cards)
    write_page(
        folder,
        "lot.html",
        title=title,
        cards=cards,
        verdicts=verdicts,
        classes=sorted(classes),
        charts=charts.files,
        table=table_name,
    )
