"""The lists that name a mask's values: Roboflow's, CVAT's and LabelMe's, and tables of colours."""

import os

from flawline.datasets.formats.documents import read_lines, read_table
from flawline.datasets.formats.mask_pixels import colour_value
from flawline.datasets.formats.names import IGNORE, is_background
from flawline.datasets.formats.shapes import class_name

_TABLES = {"_classes.csv", "classes.csv", "class_dict.csv"}
_LISTS = {"class_names.txt", "classes.txt", "labels.txt"}
_COLOUR_MAP = "labelmap.txt"


def may_name_classes(file: str) -> bool:
    """Say whether a file is named as a list of a mask's classes is."""
    return os.path.basename(file).lower() in {*_TABLES, *_LISTS, _COLOUR_MAP}


def read_class_names(file: str) -> dict[int, str]:
    """Return the class of each value of `MaskPixels` that the file names; nothing if it is a list of another kind."""
    name = os.path.basename(file).lower()
    if name in _TABLES:
        return _from_table(read_table(file))
    lines = [line for line in read_lines(file) if line and not line.startswith("#")]
    if name == _COLOUR_MAP:
        return _from_colour_map(lines)
    # LabelMe's list starts at -1. Only a list that starts with the background says which value is the first class.
    names = [class_name(line) for line in lines if line != IGNORE]
    return dict(enumerate(names)) if names and is_background(names[0]) else {}


def _from_table(rows: list[dict[str, str]]) -> dict[int, str]:
    names = {}
    for row in rows:
        label = row.get("class") or row.get("name")
        if label and (value := row.get("pixelvalue") or row.get("value") or row.get("id")):
            names[int(value)] = class_name(label)
        elif label and row.keys() >= {*"rgb"}:
            names[colour_value(*(int(row[channel]) for channel in "rgb"))] = class_name(label)
    return names


def _from_colour_map(lines: list[str]) -> dict[int, str]:
    """Each line is `class:red,green,blue:parts:actions`; a mask holds the colour, or the number of the line."""
    entries = [line.split(":") for line in lines if ":" in line]
    by_number = {number: class_name(entry[0]) for number, entry in enumerate(entries)}
    by_colour = {colour_value(*map(int, entry[1].split(","))): class_name(entry[0]) for entry in entries if entry[1]}
    return by_number | by_colour
