"""The `check` command."""

import json
from collections.abc import Mapping
from typing import Any

from flawline.cli import options
from flawline.cli.terminal import plain, print_table, progress_shown, say


def check(
    data: options.Data,
    as_json: options.Json = False,
    report: options.Report = None,
    good: options.Good = None,
    images: options.Images = None,
    unlabelled_are_good: options.UnlabelledAreGood = False,
) -> None:
    """Say what a data set holds and what is wrong with it."""
    from flawline.datasets.checks import checked
    from flawline.datasets.dataset import problem_lines
    from flawline.datasets.read import read_dataset
    from flawline.datasets.summary import summarise

    with progress_shown() as progress:
        dataset = read_dataset(data, good=good or (), images=images, unlabelled_are_good=unlabelled_are_good)
        usable = checked(dataset, progress)
    summary = summarise(dataset, usable)
    if as_json:
        print(json.dumps(summary))
    else:
        _print_summary(summary)
        print("\nProblems:" if usable.problems else "\nNo problem was found.")
        for line in problem_lines(usable.problems):
            print("-", plain(line))
    if report:
        from flawline.reports.data import write_data_report

        say(f"Report: {write_data_report(report, usable, summary)}")


def _print_summary(summary: Mapping[str, Any]) -> None:
    from flawline.datasets.layout import Layout

    columns = {"all": summary, **summary["splits"], "usable": summary["usable"]}
    rows: list[list[object]] = [[summary["format"], *columns, "size in px: least, median, most"]]
    for name, key in (
        ("images", "images"),
        ("  good", "clean"),
        ("  defective", "defective"),
        ("  unlabelled", "unlabelled"),
    ):
        rows.append([name, *(column[key] for column in columns.values()), ""])
    for label in summary["defects"]:
        sizes = ", ".join(f"{size:.0f}" for size in summary["sizes_px"].get(label, ()))
        rows.append([label, *(column["defects"].get(label, 0) for column in columns.values()), sizes])
    print_table(rows)
    print(f"\nThe usable images show {summary['usable']['parts']} physical parts.")
    if summary["layout"]:
        print(f"A detector would use {Layout(**summary['layout']).describe()}.")
