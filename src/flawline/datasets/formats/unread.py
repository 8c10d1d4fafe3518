"""Naming the files that speak of a data set's images, in a format that is not read."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from flawline.core.errors import FlawlineError
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.documents import read_loosely
from flawline.datasets.formats.names import folded, stem, suffix
from flawline.imaging.decode import IMAGE_SUFFIXES

_LISTS = (".jsonl", ".ndjson", ".manifest")
_BINARY_TABLES = (".xlsx", ".xls", ".ods", ".parquet")
_WHOLE_SETS = (".json", ".xml", ".csv", ".tsv")
"""The kinds of file that may label any image of a set."""
_CELL = re.compile(r"""[^"',;<>/\\\t\r\n]+""")
_WORD = re.compile(r"""[^"',;<>/\\\s]+""")


def name_unread_files(files: Sequence[str], images: Sequence[str], collector: Collector, remedy: str) -> set[str]:
    """Report each of the files that was not read but may label images, and return the images that it may label."""
    damaged = {problem.subject for problem in collector.problems if problem.kind == "unreadable labels"}
    others = [file for file in files if file.lower().endswith(_LISTS + _BINARY_TABLES)]
    concerned: set[str] = set()
    for file in dict.fromkeys([*collector.unread, *others]):
        namesakes = collector.finder.named([stem(folded(os.path.basename(file)))])
        if file in damaged:
            concerned.update(namesakes or (images if suffix(file) in _WHOLE_SETS else ()))
        elif suffix(file) in _BINARY_TABLES:
            collector.report("unread file", file, f"is not read, and may hold labels. {remedy}")
        elif named := namesakes | _images_named_in(file, collector):
            concerned |= named
            message = f"names {len(named)} of the images but is in no known label format, so it is not read. {remedy}"
            collector.report("unread file", file, message)
    return concerned


def _images_named_in(file: str, collector: Collector) -> set[str]:
    text = ""
    with suppress(FlawlineError):
        text = folded(read_loosely(file))
    cells = {cell.strip() for cell in {*_CELL.findall(text), *_WORD.findall(text)}}
    names = {stem(cell) for cell in cells if suffix(cell) in IMAGE_SUFFIXES}
    # Tables often leave the suffix off. Elsewhere, a bare number would pass for the name of an image.
    return collector.finder.named(names or (cells if suffix(file) in (".csv", ".tsv") else ()))
