"""Label files as text, JSON, YAML or XML, within stated limits.

Each reader raises FlawlineError for a file that is missing, too large or not in its format.
"""

import csv
import json
import os
import re
from itertools import dropwhile
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from flawline.core.errors import FlawlineError

MAX_BYTES = 1_000_000_000
"""A label file is read whole, so it may be no larger than this."""
MAX_YAML_BYTES = 1_000_000
"""YAML is slow to parse, and holds only class names and folders."""
EXPORT_AGAIN = "Correct it, or export the labels again"


def _read(path: str, limit: int = MAX_BYTES) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise FlawlineError(path, f"is over the limit of {limit // 10**6} MB", "Split it into several files")
            return file.readall()
    except OSError as error:
        raise FlawlineError(path, f"cannot be read ({error.strerror})", "Check the path") from error


def _read_text(path: str) -> str:
    try:
        return _read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FlawlineError(path, "is not UTF-8 text", "Save it as UTF-8") from error


def read_lines(path: str) -> list[str]:
    """Return every line of a text file, stripped."""
    return [line.strip() for line in _read_text(path).splitlines()]


def read_loosely(path: str) -> str:
    """Return what can be made out in a file of unknown format."""
    return _read(path).decode(errors="replace")


def read_table(path: str) -> list[dict[str, str]]:
    """Return a CSV file's rows by their headings, which are in lower case and without spaces or underscores.

    Cells are parted by commas, semicolons or tabs. Empty rows, and titles above the headings, are passed over.
    A row that is cut short lacks its last headings.
    """
    lines = _read_text(path).splitlines(keepends=True)
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    csv.field_size_limit(MAX_BYTES)  # One cell holds a whole mask.
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    table = list(dropwhile(_is_title, filter(any, rows)))
    if not table:
        return []
    headings, *body = table
    keys = [re.sub(r"[ _]", "", heading.casefold()) for heading in headings]
    return [dict(zip(keys, row, strict=False)) for row in body if row != headings]


def _is_title(row: list[str]) -> bool:
    return sum(map(bool, row)) < 2


def read_json(path: str) -> Any:
    """Return a JSON file's document."""
    try:
        return json.loads(_read(path))
    except UnicodeDecodeError as error:
        raise FlawlineError(path, "is not UTF-8 text", "Save it as UTF-8") from error
    except ValueError as error:
        raise FlawlineError(path, f"is not valid JSON ({error})", EXPORT_AGAIN) from error
    except RecursionError as error:
        raise FlawlineError(path, "is nested too deeply", EXPORT_AGAIN) from error


def read_yaml(path: str) -> Any:
    """Return a YAML document with every scalar as text, so that a class called `no` or `01` keeps its name."""
    try:
        return yaml.load(_read(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = f"is not valid YAML ({' '.join(str(error).split())[:200]})"
        raise FlawlineError(path, cause, "Correct it, and save it as UTF-8") from error
    except RecursionError as error:
        raise FlawlineError(path, "is nested too deeply", EXPORT_AGAIN) from error


def read_xml(path: str) -> Element:
    """Return an XML file's root. A file that declares entities is refused."""
    try:
        return ElementTree.fromstring(_read(path))
    except DefusedXmlException as error:
        raise FlawlineError(path, "declares XML entities, which are never expanded", EXPORT_AGAIN) from error
    except (ParseError, ValueError, LookupError) as error:
        raise FlawlineError(path, f"is not valid XML ({error})", EXPORT_AGAIN) from error
