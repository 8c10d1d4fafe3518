"""The reports of `check` and `train`: what a data set holds, its anchors, and how training went."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flawline.core.boxes import box_sides
from flawline.core.defects import Defects
from flawline.core.parallel import map_in_order
from flawline.core.report_files import check_report_folder
from flawline.core.sample import Sample
from flawline.core.types import Array, Image
from flawline.datasets.anchors import bwp_by_clusters
from flawline.datasets.dataset import Dataset, problem_lines
from flawline.imaging.decode import read_picture
from flawline.reports.page import ZOOM, write_page, write_picture, zoomed
from flawline.reports.plots import Charts

_SHEET_COLUMNS, _SHEET_ROWS = 8, 3
_MOST_POINTS = 1500


def write_data_report(
    folder: Path, dataset: Dataset, summary: Mapping[str, Any], training: Mapping[str, Any] | None = None
) -> Path:
    """Write the report and return its page.

    `dataset` has been checked; `training` is the provenance of a model that was trained on it. Raises FlawlineError if
    the report would replace a file of the user's.
    """
    check_report_folder(folder)
    defects = Defects.concatenate([Defects(), *(sample.defects for sample in dataset.samples)])
    charts = Charts(folder)
    if len(defects):
        charts.pareto("Defects by class", summary["defects"])
        _anchors(charts, defects, training["layout"] if training else summary["layout"])
    if training:
        steps, losses = np.reshape(training["losses"], (-1, 2)).T
        with charts.axes("Loss", "step", "loss") as axes:
            axes.plot(steps, losses)
            axes.set_ylim(0)
        if curve := training.get("validations"):
            with charts.axes("Loss on held-out parts", "step", "loss") as axes:
                axes.plot(*np.transpose(curve), marker="o")
    sheets = {
        label: write_picture(folder, f"sheets/{n}.jpg", sheet)
        for n, (label, sheet) in enumerate(_sheets(dataset).items())
    }
    values: dict[str, Any] = {"s": summary, "charts": charts.files, "sheets": sheets, "training": training}
    return write_page(
        folder, "data.html", title=dataset.source.name, problems=problem_lines(dataset.problems, 50), **values
    )


def _anchors(charts: Charts, defects: Defects, layout: Mapping[str, Any]) -> None:
    shown = defects[np.random.default_rng(0).permutation(len(defects))[:_MOST_POINTS]]
    with charts.axes("Defect sizes, and the anchors", "width, px", "height, px") as axes:
        for label in sorted(set(shown.labels)):
            widths, heights = box_sides(shown.boxes[shown.labels == label]).T
            axes.scatter(widths, heights, s=6, alpha=0.6, label=f" {label}")
        sizes = np.outer(layout["sizes"], np.reciprocal(layout["scales"])).reshape(-1, 1)
        roots = np.sqrt(layout["ratios"])
        axes.scatter(sizes / roots, sizes * roots, marker="+", color="black", label="anchors")
        axes.set(xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
    sides = np.log(box_sides(defects.boxes))
    with charts.axes("How well k clusters fit", "k", "mean BWP") as axes:
        for name, values in (("aspect ratios", sides[:, 1] - sides[:, 0]), ("sizes", sides.mean(1))):
            scores = bwp_by_clusters(values.round(9), 8)
            axes.plot(list(scores), list(scores.values()), marker="o", label=name)


def _sheets(dataset: Dataset) -> dict[str, Image]:
    """Return a contact sheet of each class, from images spread over the data set."""
    counts: defaultdict[str, int] = defaultdict(int)
    picks = []
    for index in np.random.default_rng(0).permutation(len(dataset.samples)):
        sample, wanted = dataset.samples[index], []
        for row, label in enumerate(sample.defects.labels):
            counts[label] += 1
            wanted += [row] if counts[label] <= _SHEET_COLUMNS * _SHEET_ROWS else []
        picks += [(sample, np.array(wanted))] if wanted else []

    def close_ups(pick: tuple[Sample, Array]) -> list[tuple[str, Image]]:
        image = read_picture(pick[0].image)
        return [(defect.label, zoomed(image, np.array(defect.box))) for defect in pick[0].defects[pick[1]]]

    tiles = defaultdict(list)
    for label, tile in (one for own in map_in_order(close_ups, picks) for one in own):
        tiles[label].append(tile)
    blank = np.full((ZOOM, ZOOM, 3), 255, np.uint8)
    rows = {
        label: np.reshape(own + [blank] * (-len(own) % _SHEET_COLUMNS), (-1, _SHEET_COLUMNS, *blank.shape))
        for label, own in tiles.items()
    }
    return {label: np.vstack([np.hstack(row) for row in rows[label]]) for label in sorted(rows)}
