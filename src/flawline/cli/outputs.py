"""The files that `inspect` writes while its results stream past."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flawline.cli.terminal import say
from flawline.core.errors import FlawlineError
from flawline.core.inspection import Inspection
from flawline.core.report_files import check_report_folder, report_pictures
from flawline.imaging.decode import LISTED_SUFFIXES
from flawline.reports.table import REPORT_TABLE, check_table, table_file

_INPUT_SUFFIXES = (*LISTED_SUFFIXES, ".flaw", ".toml")


@dataclass
class Outputs:
    """Where one run writes. `export` is a label format and a folder."""

    report: Path | None = None
    csv: Path | None = None
    export: tuple[str, Path] | None = None
    journal: Path | None = None
    diverted: list[Path] = field(default_factory=list, init=False)
    """The tables that were saved under another name, because their own files were held open."""

    def check(self, images: Sequence[str]) -> None:
        """Raise now if an output would replace a file of the user's, one of the `images`, or another output."""
        self._check_apart()  # This comes first, since the other checks make the outputs' folders.
        for file in filter(None, (self.csv, self.journal)):
            if file.name.lower().endswith(_INPUT_SUFFIXES):
                raise FlawlineError(file, "is named like an image, a model or a recipe", "Name a new file to write")
        if self.csv:
            check_table(self.csv)
        if self.report:
            check_report_folder(self.report)
            check_table(self.report / REPORT_TABLE)
            for image in map(Path, images):
                if report_pictures(image.parent, [image.name]) and image.parent.parent.samefile(self.report):
                    raise FlawlineError(
                        image, "is a picture of the report that would be replaced", "Name the parts only"
                    )
        if self.export:
            from flawline.datasets.export import check_export

            check_export(self.export[0].lower(), self.export[1])

    def _check_apart(self) -> None:
        files = self._files()
        for file in files:
            if files.count(file) > 1:
                raise FlawlineError(file, "is named for two outputs", "Give each output a file of its own")
        if self.export:
            _, folder = self.export
            for option, path in {"--csv": self.csv, "--report": self.report, "--resume": self.journal}.items():
                if path and path.resolve().is_relative_to(folder.resolve()):
                    remedy = f"Name a place outside it for {option}"
                    raise FlawlineError(path, f"lies in {folder}, which must hold only the exported labels", remedy)

    def _files(self) -> list[Path]:
        """Return the full path of each page, table and journal, once for each output that writes it."""
        files = []
        if self.report:
            files += [self.report.resolve() / name for name in ("index.html", "stages.html", REPORT_TABLE)]
        # Both tables hold the same rows, so one file may serve for the two.
        if self.csv and not (self.report and self.csv.resolve() == self.report.resolve() / REPORT_TABLE):
            files.append(self.csv.resolve())
        if self.journal:
            files.append(self.journal.resolve())
        return files

    def written(self, results: Iterable[Inspection], title: str) -> Iterator[Inspection]:
        """Pass results on, and finish each output when they end."""
        if self.csv:
            results = self._tabulating(results, self.csv)
        if self.report:
            from flawline.reports.lot import reporting

            results = reporting(results, self.report, title, self._note_diverted)
        if self.export:
            results = _exporting(results, *self.export)
        yield from results
        if self.report:
            say(f"Report: {self.report / 'index.html'}")

    def _tabulating(self, results: Iterable[Inspection], path: Path) -> Iterator[Inspection]:
        with table_file(path, self._note_diverted) as add_rows:
            for result in results:
                add_rows(result)
                yield result

    def _note_diverted(self, path: Path, saved_as: Path) -> None:
        self.diverted.append(saved_as)
        say(f"Error: {path}: cannot be replaced, perhaps because it is open in Excel. This run's table is {saved_as}.")


def _exporting(results: Iterable[Inspection], format: str, folder: Path) -> Iterator[Inspection]:
    from flawline.datasets.export import as_sample, export

    samples = []
    for result in results:
        samples.append(as_sample(result))
        yield result
    export(filter(None, samples), format.lower(), folder)
    if left_out := samples.count(None):
        say(f"{left_out} images are not exported: they were not inspected, or were rejected with no box.")
