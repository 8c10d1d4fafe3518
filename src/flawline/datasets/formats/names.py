"""What the names of files and folders say about their contents."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from flawline.core.sample import Split, Status

_GOOD = {
    *("good", "ok", "normal", "pass", "passed", "clean", "teach"),
    *("defect_free", "no_defect", "no_defects", "non_defective", "not_defective"),
}
_BAD = {"bad", "ng", "nok", "ko", "fail", "defect", "defects", "defective", "anomaly", "anomalous", "abnormal"}
_PLAIN_FOLDERS = {
    *("images", "image", "img", "imgs", "jpegimages", "data"),
    *("unlabelled", "unlabeled", "unknown", "reference"),
}
IGNORE = "__ignore__"
"""LabelMe's name for a region, or a whole image, of which nothing is said."""
_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "teach": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def folded(name: str) -> str:
    """Return a name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def pieces(path: str) -> list[str]:
    """Return the folded parts of a path that was written on any system."""
    return folded(path).replace("\\", "/").split("/")


def nearness(folder: str, file: str) -> tuple[int, int]:
    """Return a key that is greatest for the file that lies in `folder`, or least far above it."""
    return len(os.path.commonprefix([folder.split(os.sep), file.split(os.sep)[:-1]])), -file.count(os.sep)


def stem(name: str) -> str:
    """Return a file's name without its last suffix. For many files this is much quicker than `pathlib`."""
    return name.rpartition(".")[0] or name


def suffix(path: str) -> str:
    """Return a path's last suffix in lower case, with its dot."""
    return "." + path.rpartition(".")[2].lower()


@lru_cache(maxsize=4096)
def status_named(name: str) -> Status | None:
    """Return what a folder's or a tag's name says of the images in it, or None if it says nothing.

    >>> status_named("No Defect"), status_named("NG"), status_named("scratch")
    ('good', 'defective', None)
    """
    name = re.sub(r"[ -]", "_", folded(name.strip()))
    if name in _GOOD:
        return "good"
    return "defective" if name in _BAD else None


def status_of_folders(folders: Sequence[str]) -> Status | None:
    """Return what the innermost telling one of an image's folders says of it."""
    return next(filter(None, map(status_named, reversed(folders))), None)


def is_plain_folder(name: str) -> bool:
    """Say whether a folder is named for a split or for images in general, and so for no class."""
    return folded(name) in _PLAIN_FOLDERS or split_named([name]) is not None


def is_background(label: str) -> bool:
    """Say whether a class is a mask's background, as `_background_` is."""
    return folded(label).strip("_") == "background"


@lru_cache(maxsize=4096)
def is_defect_class(label: str) -> bool:
    """Say whether a shape of this class marks a defect, and not a good part, the background or a region to ignore."""
    return label != IGNORE and not is_background(label) and status_named(label) != "good"


@lru_cache(maxsize=256)
def _split_in(name: str) -> Split | None:
    return next((_SPLITS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in _SPLITS), None)


def split_named(names: Iterable[str]) -> Split | None:
    """Return the split in the first of the names that holds one.

    >>> split_named(["annotations", "instances_val2017.json"])
    'val'
    """
    return next(filter(None, map(_split_in, names)), None)
