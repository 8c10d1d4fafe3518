"""Results as CSV: a row for each defect, and one for each image that has none."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flawline.core.defects import SIZE_NAMES

COLUMNS = ("image", "verdict", "image_score", "reasons", "label", "score", "x0", "y0", "x1", "y1", *SIZE_NAMES)


def csv_line(cells: Iterable[object]) -> str:
    """Return one row, with an apostrophe before any text that a spreadsheet would take for a formula."""
    line = io.StringIO()
    formula = ("=", "+", "-", "@", "\t", "\r")
    csv.writer(line).writerow(f"'{c}" if isinstance(c, str) and c.lstrip(" ").startswith(formula) else c for c in cells)
    return line.getvalue()


def csv_header(*more: str) -> str:
    """The byte-order mark tells Excel that the file is UTF-8."""
    return "\ufeff" + csv_line((*more, *COLUMNS))


def csv_lines(result: Mapping[str, Any], *more: object) -> Iterator[str]:
    """Yield the rows of one result, given as `Inspection.to_dict` makes it."""
    own = *more, result["image"], result["verdict"], result["score"], "; ".join(result["reasons"])
    for defect in result["defects"] or [{"box": [None] * 4}]:
        yield csv_line((*own, defect.get("label"), defect.get("score"), *defect["box"], *map(defect.get, SIZE_NAMES)))
