"""What the names of files and folders say about their contents."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from flawline.core.sample import Split, Status

_GOOD = {"good", "ok", "normal", "pass", "clean", "teach", "defect_free", "no_defect", "non_defective"}
_BAD = {"bad", "ng", "nok", "ko", "fail", "defect", "defects", "defective", "anomaly", "anomalous", "abnormal"}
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


def stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def suffix(path: str) -> str:
    return "." + path.rpartition(".")[2].lower()


def status_named(name: str) -> Status | None:
    """Return what a folder's or a tag's name says of the images in it."""
    name = re.sub(r"[ -]", "_", folded(name.strip()))
    return "good" if name in _GOOD else "defective" if name in _BAD else None


@lru_cache(maxsize=256)
def _split_in(name: str) -> Split | None:
    return next((_SPLITS[word] for word in re.findall(r"[a-z]+", name.lower()) if word in _SPLITS), None)


def split_named(names: Iterable[str]) -> Split | None:
    """Return the split in the first of the names that holds one, as `instances_val2017` does."""
    return next(filter(None, map(_split_in, names)), None)
