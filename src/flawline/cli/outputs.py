"""The files that `inspect` writes while its results stream past."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from flawline.cli.terminal import say
from flawline.core.files import atomic_file
from flawline.core.inspection import Inspection


def with_outputs(
    results: Iterable[Inspection], title: str, report: Path | None, csv: Path | None, export: tuple[str, Path] | None
) -> Iterator[Inspection]:
    """Pass results on. Each output checks its place before the first image is inspected."""
    if export:
        results = _exporting(results, *export)
    if csv:
        results = _tabulating(results, csv)
    if report:
        from flawline.reports.lot import reporting

        results = reporting(results, report, title)
    yield from results
    if report:
        say(f"Report: {report / 'index.html'}")


def _tabulating(results: Iterable[Inspection], path: Path) -> Iterator[Inspection]:
    from flawline.reports.table import csv_header, csv_lines

    with atomic_file(path) as file:
        file.write(csv_header().encode())
        for result in results:
            file.write("".join(csv_lines(result.to_dict())).encode(errors="replace"))
            yield result


def _exporting(results: Iterable[Inspection], format: str, folder: Path) -> Iterator[Inspection]:
    from flawline.datasets.export import as_sample, check_export, export

    check_export(format.lower(), folder)
    samples = []
    for result in results:
        samples.append(as_sample(result))
        yield result
    export(filter(None, samples), format.lower(), folder)
    if left_out := samples.count(None):
        say(f"{left_out} images are not exported: they were not inspected, or were rejected with no box.")
