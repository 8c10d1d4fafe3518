"""Gathering what the readers find into samples, so that no label is lost without a word."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.sample import Sample, Split, Status
from flawline.datasets.dataset import Problem
from flawline.datasets.formats.documents import EXPORT_AGAIN
from flawline.datasets.formats.finder import ImageFinder
from flawline.datasets.formats.names import split_named, stem
from flawline.datasets.formats.shapes import Shape

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a reader raises on meeting a document of another shape than its format's."""
_NO_DEFECTS = Defects()


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]


class Collector:
    def __init__(self, root: str, finder: ImageFinder) -> None:
        self.root, self.finder = root, finder
        self.samples: dict[str, Sample] = {}
        """By the image's path."""
        self.problems: list[Problem] = []
        self.formats: dict[str, None] = {}
        self.splits: dict[str, Split] = {}
        """The splits that list files give, by the image's path."""
        self.split_folders: dict[str, Split] = {}
        """The splits that a data.yaml gives, by a folder's path with its last separator."""

    def report(self, kind: str, subject: object, message: str) -> None:
        self.problems.append(Problem(kind, str(subject), message))

    def folders_of(self, path: str) -> list[str]:
        """Return the names of the folders between the data set's root and a file."""
        return path[len(self.root) :].split(os.sep)[1:-1] if path.startswith(self.root + os.sep) else []

    def image(self, label_file: str, *names: str) -> str:
        """Return the image that the first findable of `names` means, or else where the first name points."""
        for name in names:
            found = self.finder.candidates(name, label_file)
            if len(found) == 1:
                return found[0]
            if found:
                message = f"could mean {found[0]} or {found[1]}. Name the images' folder with --images"
                self.report("ambiguous image", f"{name} in {label_file}", message)
                break
        return os.path.normpath(os.path.join(os.path.dirname(label_file), names[0].replace("\\", "/")))

    @contextmanager
    def reading(self, file: str) -> Iterator[None]:
        """Report a label file that cannot be read, and keep its image from being taken for a good one."""
        try:
            try:
                yield
            except MALFORMED as error:
                raise FlawlineError(file, f"does not follow its format ({_cause(error)})", EXPORT_AGAIN) from error
        except FlawlineError as error:
            self.problems.append(Problem.of("unreadable labels", error))
            for image in self.finder.candidates(stem(os.path.basename(file)), file):
                self.samples.setdefault(image, Sample(Path(image), "unlabelled", _NO_DEFECTS))

    def shapes[Item](self, where: str, items: Iterable[Item], read: Callable[[Item], Shape]) -> list[Shape | None]:
        """Return the shape of each item; one that cannot be read is reported, and None."""
        shapes: list[Shape | None] = []
        for item in items:
            try:
                shapes.append(read(item))
            except MALFORMED as error:
                self.report(
                    "lost label", where, f"label {len(shapes) + 1} is left out ({_cause(error)}). {EXPORT_AGAIN}"
                )
                shapes.append(None)
        return shapes

    def add(
        self,
        format: str,
        image: str,
        shapes: list[Shape | None],
        size: tuple[int, int] | None = None,
        *,
        if_empty: Status = "good",
        group: str = "",
        split: Split | None = None,
    ) -> None:
        """Take an image's labels. An image whose labels were all lost is still defective."""
        read = [shape for shape in shapes if shape]
        labels, boxes, masks = zip(*read, strict=True) if read else ((), (), ())
        defects = Defects(boxes, labels, masks=masks if any(masks) else None) if read else _NO_DEFECTS
        for folder, own in () if split else self.split_folders.items():
            split = own if image.startswith(folder) else split
        split = split or self.splits.get(image) or split_named(self.folders_of(image))
        sample = Sample(Path(image), "defective" if shapes else if_empty, defects, group, size, split)
        self.formats[format] = None
        if (earlier := self.samples.get(image)) is not None:
            if earlier.status != "unlabelled":
                self._compare(earlier, sample, format)
            if len(earlier.defects) >= len(defects) and earlier.status != "unlabelled":
                return
        self.samples[image] = sample

    def _compare(self, earlier: Sample, later: Sample, format: str) -> None:
        if sorted(earlier.defects.labels) != sorted(later.defects.labels):
            counts = f"{len(earlier.defects)} and, in {format}, {len(later.defects)} labels"
            message = f"is labelled twice, differently ({counts}); the fuller is used. Name one label file or folder"
            self.report("labelled twice", later.image, message)
        if earlier.split and later.split and earlier.split != later.split:
            message = f"is in both {earlier.split} and {later.split}. Keep it in one"
            self.report("copies across splits", later.image, message)
