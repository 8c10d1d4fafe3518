"""Labels in CSV: run lengths as Kaggle's sets have them, or the corners of boxes."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.types import Array
from flawline.datasets.dataset import Problem
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.documents import read_table
from flawline.datasets.formats.names import split_named
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.headers import HeaderReader

_IMAGE_AND_CLASS = "imageidclassid"
"""The first Severstal tables hold both in one cell, as in 0002cc93b.jpg_1."""
_IMAGE = ("filename", "imageid", "image", "imagename", "imagepath", "img", "file", "id", _IMAGE_AND_CLASS)
_CLASS = ("class", "classname", "label", "classid", "category", "categoryid")
_RUNS = ("encodedpixels", "rle", "rlemask", "maskrle")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NO_RUNS = ("", "-1", "nan", "NaN")

type _Row = dict[str, str]


def _column(row: _Row, headings: Iterable[str]) -> str | None:
    return next((heading for heading in headings if heading in row), None)


def read_label_table(file: str, collector: Collector) -> None:
    """Read a table with a row for each mask or box. An image whose rows are all blank is good.

    A table of any other kind is left among the collector's unread files.
    """
    try:
        rows = read_table(file)
    except FlawlineError as error:
        # A table that is named for an image is more likely its measurements than its labels, so that is not doubted.
        collector.problems.append(Problem.of("unreadable labels", error))
        rows = []
    fullest: _Row = max(rows, key=len, default={})
    image_column = _column(fullest, _IMAGE)
    runs_column = _column(fullest, _RUNS)
    # A competition's sample submission has the columns of its labels, filled with nothing true.
    is_submission = "submission" in os.path.basename(file).lower()
    if not image_column or not (runs_column or fullest.keys() >= {*_CORNERS}) or is_submission:
        collector.unread.append(file)
        return
    headers = HeaderReader()
    split = split_named([os.path.basename(file)])
    for name, image_rows in _rows_by_image(rows, image_column).items():
        image = collector.image(file, name)
        where = f"{name} in {file}"
        found: list[Shape | None] = []
        if runs_column:
            drawn = [row for row in image_rows if row.get(runs_column) not in _NO_RUNS]
            read = partial(_regions, column=runs_column, image=image, headers=headers)
            for regions in collector.shapes(where, drawn, read):
                found += [None] if regions is None else regions
        else:
            drawn = [row for row in image_rows if any(row.get(corner) != "" for corner in _CORNERS)]
            found = collector.shapes(where, drawn, _box)
        # Masks have a blank row for each class that is absent; among boxes, a class with no box is a verdict.
        tags = [] if runs_column or drawn else list(filter(None, map(_class_of, image_rows)))
        status = collector.status_of_tags(image, where, "class", tags)
        collector.add("CSV", image, found, if_empty=status, split=split)


def _rows_by_image(rows: Iterable[_Row], image_column: str) -> dict[str, list[_Row]]:
    by_image = defaultdict(list)
    for row in rows:
        name = row.get(image_column, "")
        if image_column == _IMAGE_AND_CLASS:
            name, _, row["class"] = name.rpartition("_")
        by_image[name].append(row)
    return by_image


def _class_of(row: _Row) -> str:
    return row[column] if (column := _column(row, _CLASS)) else ""


def _box(row: _Row) -> Shape:
    return shapes.rectangle(_class_of(row) or "defect", *(row[corner] for corner in _CORNERS))


def _regions(row: _Row, column: str, image: str, headers: HeaderReader) -> list[Shape]:
    try:
        header = headers.read(image)
    except FlawlineError as error:
        raise ValueError(f"its image {error.cause}") from error
    pixels = _pixels_of_starts(row[column], header.width, header.height)
    return shapes.regions(_class_of(row) or "defect", pixels)


def _pixels_of_starts(code: str, width: int, height: int) -> Array:
    """Unpack pairs of a start and a length. Pixels count from 1, down each column and then to the right."""
    numbers = [int(word) for word in code.split()]
    if len(numbers) % 2:
        raise ValueError("its run lengths are not pairs of a start and a length")
    pixels = np.zeros(width * height, np.uint8)
    for start, length in zip(numbers[::2], numbers[1::2], strict=True):
        if start < 1 or length < 1 or start + length - 1 > len(pixels):
            raise ValueError(f"the run {start} {length} does not lie in an image of {width}x{height}")
        pixels[start - 1 : start - 1 + length] = 1
    return pixels.reshape(width, height).T
