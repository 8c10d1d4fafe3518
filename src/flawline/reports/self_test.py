"""The report of `teach`: what was taken for the part, how sensitive the model is where, and what it missed."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from flawline.core.overlay import COLOURS
from flawline.core.types import Image
from flawline.evaluation.self_test import NINE_IN_TEN, SelfTest
from flawline.reports.page import write_page, write_picture
from flawline.reports.plots import Charts

_MOST_MISSES = 60
"""The largest are shown."""
_TINT = 0.4
"""How much of the sensitivity map's colour is laid over the part."""


def write_self_test_report(folder: Path, test: SelfTest, messages: Sequence[str]) -> Path:
    """Write the report and return its page. `messages` say what was taught, and why by this method."""
    charts = Charts(folder)
    with charts.axes("Planted defects found, by size", "px across", "share found") as axes:
        sizes = list(test.found_by_size)
        axes.plot(sizes, list(test.found_by_size.values()), marker="o")
        axes.axhline(NINE_IN_TEN, color="grey", linestyle=":")
        axes.set(xscale="log", ylim=(0, 1.03))
        axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
        axes.minorticks_off()
    missed = sorted((trial for trial in (*test.gross, *test.graded) if not trial.found), key=lambda trial: -trial.size)
    close_ups = {
        write_picture(folder, f"missed/{number}.png", trial.close_up): trial
        for number, trial in enumerate(missed[:_MOST_MISSES], 1)
        if trial.close_up is not None
    }
    return write_page(
        folder,
        "self_test.html",
        title="Self-test",
        charts=charts.files,
        test=test,
        messages=messages,
        part=write_picture(folder, "teaching/part.jpg", _part_outlined(test)),
        sensitivity=write_picture(folder, "teaching/sensitivity.jpg", _sensitivity_map(test)),
        spots=sorted({trial.size for trial in test.survey}),
        missed=len(missed),
        close_ups=close_ups,
    )


def _in_colour(picture: Image) -> Image:
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB) if picture.ndim == 2 else picture.copy()


def _part_outlined(test: SelfTest) -> Image:
    canvas = _in_colour(test.picture)
    canvas[~test.body] = canvas[~test.body] // 2 + 32
    outlines = cv2.findContours(test.body.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.polylines(canvas, outlines, True, COLOURS["ok"], max(2, max(canvas.shape) // 400))


def _sensitivity_map(test: SelfTest) -> Image:
    """Return the part with each pixel coloured by what was found of the spots planted nearest to it."""
    found_at: dict[tuple[int, int], list[bool]] = {}
    for trial in test.survey:
        found_at.setdefault((round(trial.y), round(trial.x)), []).append(trial.found)
    places = sorted(found_at)
    away = np.ones(test.body.shape, np.uint8)
    away[tuple(np.transpose(places))] = 0
    # OpenCV numbers the zero pixels from 1, row by row.
    nearest = cv2.distanceTransformWithLabels(away, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)[1] - 1
    grades = ["ok" if all(found_at[place]) else "error" if any(found_at[place]) else "ng" for place in places]
    colours = np.array([COLOURS[grade] for grade in grades], np.uint8)[nearest]
    canvas = _in_colour(test.picture)
    canvas[test.body] = cv2.addWeighted(canvas, 1 - _TINT, colours, _TINT, 0)[test.body]
    return canvas
