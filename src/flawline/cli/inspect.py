"""The commands that run a model: `inspect` and `evaluate`."""

import json
from collections import Counter
from contextlib import closing, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from flawline.cli import options
from flawline.cli.terminal import ERROR, plain, print_table, progress_shown, say
from flawline.core.errors import FlawlineError

if TYPE_CHECKING:
    from flawline.evaluation.metrics import Evaluation

NG = 1
"""The exit status if some part was rejected and none was an error."""
SOME_REJECTED = 101
"""Leaves a command in place of `NG`, because Typer itself exits with 1 on a broken pipe."""


class Split(StrEnum):
    """The choices of `evaluate --split`."""

    train = "train"
    val = "val"
    test = "test"
    all = "all"


def inspect(
    model: options.Model,
    images: Annotated[list[str], Argument(metavar="IMAGES...", description="Image files or folders.")],
    as_json: options.Json = False,
    min_score: options.MinScore = None,
    reference: options.Reference = None,
    mm_per_px: options.MmPerPx = None,
    report: options.Report = None,
    stages: Annotated[
        bool, Option("--stages", description="With --report: show each stage of the contour method.")
    ] = False,
    csv: Annotated[Path | None, Option(metavar="FILE", description="Write the results as CSV.")] = None,
    export: Annotated[
        tuple[str, Path] | None,
        Option(metavar="FORMAT DIR", description="Write the results as coco, yolo or labelme labels."),
    ] = None,
    resume: Annotated[Path | None, Option(metavar="FILE", description="Keep a journal, and go on from it.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", description="Inspect on this Dask cluster.")] = None,
) -> None:
    """Inspect images, and print a line for each."""
    from flawline.batch.journal import Journal
    from flawline.batch.loop import inspect_images
    from flawline.cli.outputs import Outputs
    from flawline.core.parallel import usable_cores
    from flawline.imaging.decode import list_images
    from flawline.recipes.load import load

    if stages and not report:
        raise FlawlineError("--stages", "needs a report", "Pass --report DIR as well")
    files = list_images(images)
    outputs = Outputs(report, csv, export, resume)
    outputs.check(files)
    inspector = load(model, min_score=min_score, mm_per_px=mm_per_px, threads=max(1, usable_cores() // len(files)))
    verdicts = Counter[str]()
    run_with = f"{inspector.identity} {min_score} {mm_per_px} {reference and reference.resolve()}"
    journal = Journal(resume, run_with, inspector.rules) if resume else None
    with progress_shown() as progress, closing(journal) if journal else nullcontext():
        results = inspect_images(inspector, files, reference, progress, journal=journal, scheduler=scheduler)
        for result in outputs.written(results, model.name):
            verdicts[result.verdict] += 1
            line = f"{result.verdict:5} {result.score:.2f}  {result.image}  {'; '.join(result.reasons)}".rstrip()
            print(json.dumps(result.to_dict()) if as_json else plain(line), flush=True)
    if stages and report:
        from flawline.reports.stages import write_stages

        say(f"Stages: {write_stages(report, files)}")
    say(f"{verdicts['ok']} ok, {verdicts['ng']} ng, {verdicts['error']} error")
    if verdicts["error"] or outputs.diverted:
        raise Exit(ERROR)
    raise Exit(SOME_REJECTED if verdicts["ng"] else 0)


def evaluate(
    model: options.Model,
    data: options.Data,
    as_json: options.Json = False,
    min_score: options.MinScore = None,
    reference: options.Reference = None,
    mm_per_px: options.MmPerPx = None,
    report: options.Report = None,
    split: Annotated[Split | None, Option(description="By default test, else val, else all that is not train.")] = None,
    good: options.Good = None,
    images: options.Images = None,
    unlabelled_are_good: options.UnlabelledAreGood = False,
) -> None:
    """Score a model on labelled images. The exit status is 2 if any could not be inspected."""
    from flawline.batch.loop import inspect_images
    from flawline.core.report_files import check_report_folder
    from flawline.datasets.checks import as_inspected
    from flawline.datasets.dataset import problem_lines
    from flawline.datasets.read import read_dataset
    from flawline.datasets.splits import for_evaluation
    from flawline.evaluation.metrics import measure
    from flawline.recipes.load import load

    if report:
        check_report_folder(report)
    inspector = load(model, min_score=min_score, mm_per_px=mm_per_px, threads=1)
    dataset = read_dataset(data, good=good or (), images=images, unlabelled_are_good=unlabelled_are_good)
    if not (samples := for_evaluation(dataset.samples, split)):
        remedy = "Give labels, or folders named good and bad; `flawline check` shows the splits"
        raise FlawlineError(data, f"has no labelled image{f' in the split {split}' if split else ''}", remedy)
    with progress_shown() as progress:
        results = list(inspect_images(inspector, [sample.image for sample in samples], reference, progress))
    problems = list(dataset.problems)
    samples = as_inspected(samples, results, inspector.classes, problems)
    for line in problem_lines(problems):
        say(line)
    figures = measure(samples, results)
    if as_json:
        print(json.dumps(figures.to_dict()))
    else:
        print_evaluation(figures)
    if report:
        from flawline.reports.scoring import write_evaluation

        title = f"{model.name} on {data.name}"
        say(f"Report: {write_evaluation(report, title, samples, results, figures, inspector.rules.min_score)}")
    raise Exit(ERROR if figures.errors else 0)


def print_evaluation(figures: Evaluation) -> None:
    """Print a detector's tables by class, and then the figures by image that every model has."""
    if figures.classes:
        _print_classes(figures)
        _print_confusion(figures)
    for size, rate in figures.recall_by_size.items():
        print(f"recall, {size}: {rate}")
    print(f"{figures.images} images, {figures.errors} not inspected")
    print(f"escapes: {figures.escapes}\nfalse rejects: {figures.false_rejects}")
    if figures.auroc is not None:
        print(f"AUROC of good against bad: {figures.auroc:.3f}")


def _print_classes(figures: Evaluation) -> None:
    rows: list[tuple[object, ...]] = [("class", "true", "found", "precision", "recall", "F", "AP")]
    for name, scored in figures.classes.items():
        rows.append((name, scored.truths, scored.found, scored.precision, scored.recall, scored.f, scored.ap))
    truths = sum(scored.truths for scored in figures.classes.values())
    found = sum(scored.found for scored in figures.classes.values())
    rows.append(("all", truths, found, figures.precision, figures.recall, figures.f, figures.map))
    print_table(rows)
    coco = f"{figures.map_50:.3f} at 0.5, {figures.map_50_95:.3f} at 0.5:0.95"
    print(f"mAP by IoU: {figures.map:.3f} at {figures.min_iou:g}, {coco}\n")


def _print_confusion(figures: Evaluation) -> None:
    from flawline.evaluation.metrics import NOTHING

    names = [*figures.classes, NOTHING]
    rows = [(true, *(figures.confusion.get(true, {}).get(called, 0) for called in names)) for true in names]
    print_table([("true \\ called", *names), *rows])
    print()
