"""The reports of `check` and `train`: what a data set holds, its anchors, and how training went."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from flawline.core.boxes import box_sides
from flawline.core.defects import Defects
from flawline.core.parallel import map_in_order
from flawline.core.report_files import check_report_folder
from flawline.core.sample import Sample
from flawline.core.types import Image
from flawline.datasets.anchors import bwp_by_clusters
from flawline.datasets.dataset import Dataset, problem_lines
from flawline.imaging.decode import read_picture
from flawline.reports.page import ZOOM, write_page, write_picture, zoomed
from flawline.reports.plots import Charts

_SHEET_COLUMNS = 8
_SHEET_ROWS = 3
_MAX_POINTS = 1500
"""The chart of sizes shows a sample of this many defects, so that its SVG file stays small."""
_MAX_PROBLEMS = 50
"""The page lists this many problems of each kind."""
_MAX_CLUSTERS = 8
"""The fit of the anchors is drawn for up to this many clusters."""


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
        _chart_anchors(charts, defects, (training or {}).get("layout") or summary["layout"])
    if training and "losses" in training:
        _chart_losses(charts, training)
    sheets = {
        label: write_picture(folder, f"sheets/{number}.jpg", sheet)
        for number, (label, sheet) in enumerate(_contact_sheets(dataset).items())
    }
    return write_page(
        folder,
        "data.html",
        title=dataset.source.name,
        problems=problem_lines(dataset.problems, _MAX_PROBLEMS),
        summary=summary,
        charts=charts.files,
        sheets=sheets,
        training=training,
    )


def _chart_losses(charts: Charts, training: Mapping[str, Any]) -> None:
    steps, losses = np.reshape(training["losses"], (-1, 2)).T
    with charts.axes("Loss", "step", "loss") as axes:
        axes.plot(steps, losses)
        axes.set_ylim(0)
    if curve := training.get("validations"):
        with charts.axes("Loss on held-out parts", "step", "loss") as axes:
            axes.plot(*np.transpose(curve), marker="o")


def _chart_anchors(charts: Charts, defects: Defects, layout: Mapping[str, Any]) -> None:
    shown = defects[np.random.default_rng(0).permutation(len(defects))[:_MAX_POINTS]]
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
            scores = bwp_by_clusters(values.round(9), _MAX_CLUSTERS)
            axes.plot(list(scores), list(scores.values()), marker="o", label=name)


def _contact_sheets(dataset: Dataset) -> dict[str, Image]:
    """Return a contact sheet of each class, from images spread over the data set."""
    tiles = defaultdict(list)
    for close_ups in map_in_order(_close_ups, _samples_to_show(dataset.samples)):
        for label, tile in close_ups:
            tiles[label].append(tile)
    return {label: _tiled(tiles[label]) for label in sorted(tiles)}


def _samples_to_show(samples: Sequence[Sample]) -> list[Sample]:
    """Return random samples, with only as many defects of each class as fill its sheet."""
    counts = Counter[str]()
    shown = []
    for index in np.random.default_rng(0).permutation(len(samples)):
        sample = samples[index]
        rows = []
        for row, label in enumerate(sample.defects.labels):
            counts[label] += 1
            if counts[label] <= _SHEET_COLUMNS * _SHEET_ROWS:
                rows.append(row)
        if rows:
            shown.append(replace(sample, defects=sample.defects[np.array(rows)]))
    return shown


def _close_ups(sample: Sample) -> list[tuple[str, Image]]:
    image = read_picture(sample.image)
    return [(defect.label, zoomed(image, np.array(defect.box))) for defect in sample.defects]


def _tiled(tiles: list[Image]) -> Image:
    blank = np.full((ZOOM, ZOOM, 3), 255, np.uint8)
    padded = tiles + [blank] * (-len(tiles) % _SHEET_COLUMNS)
    return np.vstack([np.hstack(row) for row in batched(padded, _SHEET_COLUMNS, strict=True)])
