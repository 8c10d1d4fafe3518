"""Finding the image that a label file means, wherever the data set has moved since."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from flawline.datasets.formats.names import folded, pieces, stem, suffix
from flawline.imaging.decode import IMAGE_SUFFIXES

_Index = dict[str, list[str]]


def _index(files: Iterable[str]) -> _Index:
    by_stem = defaultdict(list)
    for file in files:
        if suffix(file) in IMAGE_SUFFIXES:
            by_stem[stem(folded(file.rpartition(os.sep)[2]))].append(file)
    return by_stem


def _shared_ending(first: list[str], second: list[str]) -> int:
    return len(os.path.commonprefix([first[::-1], second[::-1]]))


class ImageFinder:
    """Looks among the data set's own files, then in the folders beside it. Each list is made only when needed."""

    def __init__(self, own: Callable[[], Iterable[str]], beside: Callable[[], Iterable[str]]) -> None:
        self._list_own, self._list_beside = own, beside

    @cached_property
    def _own(self) -> _Index:
        return _index(self._list_own())

    @cached_property
    def _beside(self) -> _Index:
        return _index(self._list_beside())

    def named(self, names: Iterable[str]) -> set[str]:
        """Return all of the data set's images that have one of these folded names, given without a suffix."""
        return {image for name in names for image in self._own.get(name, ())}

    def candidates(self, name: str, label_file: str) -> list[str]:
        """Return the images that fit `name` best: one, none, or several that cannot be told apart.

        `name` is a path as the label file gives it, with or without its suffix.
        """
        wanted = pieces(name)
        key = wanted[-1]
        if suffix(key) in IMAGE_SUFFIXES:
            key = stem(key)
            direct = os.path.normpath(os.path.join(os.path.dirname(label_file), name.replace("\\", "/")))
            # An absolute path in a label file may be someone else's, so a copy in the data set comes first.
            if not os.path.isabs(name) and os.path.isfile(direct):
                return [direct]
        found = self._own.get(key) or self._beside.get(key) or []
        if len(found) < 2:
            return found or ([name] if os.path.isabs(name) and os.path.isfile(name) else [])
        label = pieces(label_file)
        around = {*label[:-1], stem(label[-1])}

        def fit(file: str) -> tuple[int, ...]:
            own = pieces(file)
            ending = _shared_ending([*own[:-1], key], [*wanted[:-1], key])
            return ending, own[:-1] == label[:-1], len(around.intersection(own[:-1])), own[-1] == wanted[-1]

        fits = [fit(file) for file in found]
        best = max(fits)
        return [file for file, own in zip(found, fits, strict=True) if own == best]
