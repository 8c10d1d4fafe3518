"""YOLO: boxes, polygons and oriented boxes, with data.yaml, classes.txt or Darknet's lists."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from flawline.core.errors import FlawlineError
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.documents import read_lines, read_yaml
from flawline.datasets.formats.names import nearness, split_named, stem, suffix
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.decode import IMAGE_SUFFIXES
from flawline.imaging.headers import HeaderReader

_NAME_FILES = {"classes.txt", "labels.txt", "_darknet.labels", "predefined_classes.txt"}
_NOT_LABELS = ("readme", "license.", "licence.", "notes.", "requirements.", "labelmap.", "class_names.")
_LIST_FILES = {"train.txt", "val.txt", "valid.txt", "validation.txt", "test.txt", "trainval.txt"}
_CVAT_FOLDER = re.compile(r"obj_[^/\\]+_data")
_UNKNOWN_SIZE = 1000, 1000
"""Stands in for the size of a missing image, so that its labels can still be counted."""
_MAX_SHARE = 1.5
"""A box may overhang its image, but a coordinate beyond this share of the image's side was written in pixels."""


@dataclass
class _ClassList:
    """The class names by number that a settings file gives, and whether CVAT wrote it."""

    names: dict[int, Any] | None = None
    is_from_cvat: bool = False


def is_yolo_settings(file: str) -> bool:
    """Say whether a file is named as those are that hold YOLO's class names or folders."""
    name = file.rpartition(os.sep)[2].lower()
    return name.endswith((".yaml", ".yml", ".names", ".data")) or name in _NAME_FILES


def is_label_text(file: str) -> bool:
    """Say whether a text file may hold one image's YOLO labels, and is no list, readme or licence."""
    if not file.lower().endswith(".txt"):
        return False
    name = file.rpartition(os.sep)[2].lower()
    plain = name not in _NAME_FILES and name not in _LIST_FILES
    return plain and not name.startswith(_NOT_LABELS) and f"{os.sep}imagesets{os.sep}" not in file.lower()


def read_split_lists(files: Sequence[str], collector: Collector) -> None:
    """Note the splits in train.txt and its like, as Darknet and Pascal VOC write them."""
    lists = [file for file in files if file.rpartition(os.sep)[2].lower() in _LIST_FILES]
    # trainval.txt comes first, so that val.txt overrules it.
    for file in sorted(lists, key=lambda file: "trainval" not in file.lower()):
        with collector.reading(file):
            for line in filter(None, read_lines(file)):
                for image in collector.finder.candidates(line, file):
                    collector.splits[image] = split_named([os.path.basename(file)]) or "train"


def listed_folders(file: str) -> dict[str, str]:
    """Return the folders or list files that a data.yaml names, each with its key, wherever they now lie."""
    document = read_yaml(file)
    home = os.path.dirname(file)
    places: dict[str, str] = {}
    for key in ("train", "val", "valid", "test") if isinstance(document, dict) else ():
        entries = document.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or not isinstance(base := document.get("path") or "", str):
                continue
            steps = os.path.join(base, entry).replace("\\", "/").split("/")
            # Roboflow writes ../train for a folder beside the file, and absolute paths are often another machine's.
            tails = ["/".join(steps[start:]) for start in range(len(steps)) if steps[start] not in ("..", "")]
            tries = [os.path.normpath(os.path.join(home, tail)) for tail in [*tails, "/".join(steps)]]
            if found := next(filter(os.path.exists, tries), None):
                places.setdefault(found, key)
    return places


def _class_names(file: str, collector: Collector) -> dict[int, Any] | None:
    if suffix(file) == ".data":
        return None
    if suffix(file) not in (".yaml", ".yml"):
        return dict(enumerate(filter(None, read_lines(file))))
    document = read_yaml(file)
    if not isinstance(document, dict) or "names" not in document:
        return None
    for place, key in listed_folders(file).items():
        if (split := split_named([key])) and os.path.isdir(place):
            collector.split_folders[place + os.sep] = split
    names = document["names"]
    if isinstance(names, str):
        raise ValueError("names is not a list")
    return {int(index): name for index, name in names.items()} if isinstance(names, dict) else dict(enumerate(names))


def _is_cvat_settings(file: str) -> bool:
    """Know the data.yaml of CVAT's Ultralytics exports: each subset names a list of its name, of data/images/..."""
    if suffix(file) not in (".yaml", ".yml") or (document := read_yaml(file)).get("path") != ".":
        return False
    lists = [os.path.join(os.path.dirname(file), name) for key, name in document.items() if name == f"{key}.txt"]
    lines = (line for listing in lists if os.path.isfile(listing) for line in read_lines(listing))
    return any(line.startswith(("data/images/", "images/")) for line in lines)


def read_yolo(labels: Sequence[str], settings: Sequence[str], collector: Collector) -> None:
    """Add the images of label files to the collector, each with the class names in the settings file nearest to it."""
    class_lists = _read_class_lists(settings, collector)

    @cache
    def nearest_list(folder: str) -> _ClassList:
        nearest = max(class_lists, key=partial(nearness, folder), default="")
        return class_lists.get(nearest, _ClassList())

    headers = HeaderReader()
    for file in labels:
        with collector.reading(file):
            _read_label_file(file, nearest_list(file.rpartition(os.sep)[0]), headers, collector)
    if not class_lists and "YOLO" in collector.formats:
        collector.report("no class names", collector.root, "has no classes.txt or data.yaml, so classes are numbers")


def _read_class_lists(settings: Sequence[str], collector: Collector) -> dict[str, _ClassList]:
    """Return the class names that each settings file gives, those of a data.yaml first."""
    class_lists = {}
    for file in sorted(settings, key=lambda file: suffix(file) not in (".yaml", ".yml")):
        with collector.reading(file):
            if names := _class_names(file, collector):
                class_lists[file] = _ClassList(names)
                class_lists[file].is_from_cvat = _is_cvat_settings(file)
    return class_lists


def _read_label_file(file: str, classes: _ClassList, headers: HeaderReader, collector: Collector) -> None:
    folder, _, name = file.rpartition(os.sep)
    rows = [row for line in read_lines(file) if (row := _fields(line))]
    namesakes = collector.finder.candidates(stem(name), file)
    if not namesakes and not (classes.names and all(row[0].isdigit() for row in rows)):
        if rows and rows[0][0].isdigit():
            collector.report("missing image", file, "has no image of its name. Name their folder with --images")
        elif rows:
            collector.unread.append(file)
        return
    image = namesakes[0] if len(namesakes) == 1 else collector.image(file, stem(name))
    size = _size(headers, image) if rows else _UNKNOWN_SIZE
    read = partial(_shape, names=classes.names, size=size)
    is_lossy = classes.is_from_cvat or _CVAT_FOLDER.search(folder)
    status = collector.status_in_lossy_export(file, "YOLO") if is_lossy and not rows else "good"
    collector.add("YOLO", image, collector.shapes(file, rows, read), if_empty=status)


def _size(headers: HeaderReader, image: str) -> tuple[int, int]:
    try:
        header = headers.read(image) if suffix(image) in IMAGE_SUFFIXES else None
    except FlawlineError:
        header = None
    return (header.width, header.height) if header else _UNKNOWN_SIZE


def _fields(line: str) -> list[str]:
    """Split a line at spaces or semicolons, or else at commas; a comment or a row of bare separators is nothing."""
    line = line.partition("#")[0]
    fields = line.replace(";", " ").split()
    return (
        fields if len(fields) >= 5 and not fields[0].endswith(",") else line.replace(";", " ").replace(",", " ").split()
    )


def _shape(fields: list[str], names: dict[int, Any] | None, size: tuple[int, int]) -> Shape:
    index, *values = shapes.numbers(fields)
    if len(values) < 4:
        raise ValueError(f"it has {len(fields)} numbers, and a box needs 5")
    if not index.is_integer() or (names is not None and int(index) not in names):
        raise ValueError(f"class {fields[0]} is not among the class names")
    if len(values) % 2:
        *values, confidence = values
        if not 0 <= confidence <= 1:
            raise ValueError("its last number is no confidence; oriented boxes are read as four corners")
    if max(values) > _MAX_SHARE:
        raise ValueError("its coordinates are not shares of the image, from 0 to 1")
    label = str(int(index)) if names is None else names[int(index)]
    if len(values) > 4:
        return shapes.polygon(label, np.reshape(values, (-1, 2)) * size)
    x, y = values[0] * size[0], values[1] * size[1]
    width, height = abs(values[2]) * size[0], abs(values[3]) * size[1]
    return Shape(shapes.class_name(label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
