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


def _fit(image: list[str], wanted: list[str], wanted_stem: str, label_file: list[str]) -> tuple[int, ...]:
    """Rank one of several images of the wanted stem; each path is given as its `pieces`, and greater is better."""
    folders = image[:-1]
    shared_ending = _shared_ending([*folders, wanted_stem], [*wanted[:-1], wanted_stem])
    is_beside_labels = folders == label_file[:-1]
    shared_names = len({*label_file[:-1], stem(label_file[-1])}.intersection(folders))
    has_same_suffix = image[-1] == wanted[-1]
    return shared_ending, is_beside_labels, shared_names, has_same_suffix


class ImageFinder:
    """Looks among the data set's own files, then in the folders beside it. Each list is made only when needed."""

    def __init__(self, within: Callable[[], Iterable[str]], beside: Callable[[], Iterable[str]]) -> None:
        self._list_within = within
        self._list_beside = beside

    @cached_property
    def _within(self) -> _Index:
        return _index(self._list_within())

    @cached_property
    def _beside(self) -> _Index:
        return _index(self._list_beside())

    def named(self, names: Iterable[str]) -> set[str]:
        """Return all of the data set's images that have one of these folded names, given without a suffix."""
        return {image for name in names for image in self._within.get(name, ())}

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
        found = self._within.get(key) or self._beside.get(key) or []
        if len(found) < 2:
            return found or ([name] if os.path.isabs(name) and os.path.isfile(name) else [])
        label_pieces = pieces(label_file)
        fits = [_fit(pieces(file), wanted, key, label_pieces) for file in found]
        best = max(fits)
        return [file for file, fit in zip(found, fits, strict=True) if fit == best]
