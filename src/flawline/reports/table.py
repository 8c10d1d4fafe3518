"""Results as CSV: a row for each defect, and one for each image that has none."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flawline.core.defects import SIZE_NAMES
from flawline.core.errors import FlawlineError
from flawline.core.files import atomic_file, check_writable
from flawline.core.inspection import Inspection

REPORT_TABLE = "results.csv"
COLUMNS = ("image", "verdict", "image_score", "reasons", "label", "score", "x0", "y0", "x1", "y1", *SIZE_NAMES)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_line(cells: Iterable[object]) -> str:
    """Return one row, with an apostrophe before any text that a spreadsheet would take for a formula.

    >>> print(csv_line(["=1+1", -2, "a, b"]).strip())
    '=1+1,-2,"a, b"
    """
    line = io.StringIO()
    csv.writer(line).writerow(map(_as_text_cell, cells))
    return line.getvalue()


def _as_text_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def csv_header(*leading: str) -> str:
    """Return the headings, after any `leading` ones. A byte-order mark tells Excel that the file is UTF-8."""
    return "\ufeff" + csv_line((*leading, *COLUMNS))


def csv_lines(result: Mapping[str, Any], *leading: object) -> Iterator[str]:
    """Yield the rows of one result, given as `Inspection.to_dict` makes it, each after the `leading` cells."""
    image_cells = *leading, result["image"], result["verdict"], result["score"], "; ".join(result["reasons"])
    for defect in result["defects"] or [{"box": [None] * 4}]:
        yield csv_line(
            (*image_cells, defect.get("label"), defect.get("score"), *defect["box"], *map(defect.get, SIZE_NAMES))
        )


def check_table(path: Path) -> None:
    """Raise unless a table can be written at `path` and would replace nothing but an earlier table of results."""
    check_writable(path)
    header = csv_header().encode()
    try:
        with path.open("rb") as file:
            start = file.read(len(header))
    except FileNotFoundError:
        return
    except OSError as error:
        remedy = "Close it in the program that holds it, or name a new file"
        raise FlawlineError(path, f"exists and cannot be read ({error.strerror})", remedy) from error
    if start not in (header, b""):
        raise FlawlineError(path, "exists and is not a table that Flawline wrote", "Move it, or name a new place")


@contextmanager
def table_file(
    path: Path, diverted: Callable[[Path, Path], None] | None = None
) -> Iterator[Callable[[Inspection], object]]:
    """Yield a function that adds a result's rows to a table. The table is saved as `atomic_file` saves a file."""
    check_table(path)
    with atomic_file(path, diverted=diverted) as file:
        file.write(csv_header().encode())
        yield lambda result: file.write("".join(csv_lines(result.to_dict())).encode(errors="replace"))
