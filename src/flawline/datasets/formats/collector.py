"""Gathering what the readers find into samples, so that no label is lost without a word."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import replace
from pathlib import Path

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.sample import Sample, Split, Status
from flawline.datasets.dataset import Problem
from flawline.datasets.formats.documents import EXPORT_AGAIN
from flawline.datasets.formats.finder import ImageFinder
from flawline.datasets.formats.names import IGNORE, is_defect_class, split_named, status_named, status_of_folders, stem
from flawline.datasets.formats.shapes import Shape

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What a reader raises on meeting a document of another shape than its format's."""
_NO_DEFECTS = Defects()
_MAX_CAUSE_LENGTH = 200
"""An error's text is cut to this many characters, since it may quote a whole mask."""


def _cause(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)[:_MAX_CAUSE_LENGTH]


def _defects_of(shapes: list[Shape | None]) -> Defects:
    readable = [shape for shape in shapes if shape]
    if not readable:
        return _NO_DEFECTS
    labels, boxes, masks = zip(*readable, strict=True)
    return Defects(boxes, labels, masks=masks if any(masks) else None)


class Collector:
    """The samples and problems of one data set, to which each format's reader adds."""

    def __init__(self, root: str, finder: ImageFinder, unlabelled_are_good: bool = False) -> None:
        self.root = root
        self.finder = finder
        self.unlabelled_are_good = unlabelled_are_good
        """The user's word that an image with no label is good."""
        self.samples: dict[str, Sample] = {}
        """By the image's path."""
        self.problems: list[Problem] = []
        self.formats: dict[str, None] = {}
        self.splits: dict[str, Split] = {}
        """The splits that list files give, by the image's path."""
        self.split_folders: dict[str, Split] = {}
        """The splits that a data.yaml gives, by a folder's path with its last separator."""
        self.unread: list[str] = []
        """Files that may hold labels, but gave none or not all."""
        self._doubted: set[str] = set()
        self._reported_once: set[tuple[str, str]] = set()

    def report(self, kind: str, subject: object, message: str) -> None:
        """Note a `Problem`. The `message` gives its cause and, after a full stop, the remedy."""
        self.problems.append(Problem(kind, str(subject), message))

    def report_once(self, kind: str, subject: str, message: str) -> None:
        """Report what concerns a class or a tag, however many images have it."""
        if (kind, subject) not in self._reported_once:
            self._reported_once.add((kind, subject))
            self.report(kind, subject, message)

    def not_understood(self, image: str, where: str, what: str) -> None:
        """Name something in an image's labels that is not read. The image then never counts as good."""
        message = f"{what}, so the image does not count as good. Remove it, or label the image with shapes"
        self.report("not understood", where, message)
        self._doubted.add(image)

    def status_of_tags(self, image: str, where: str, kind: str, tags: Iterable[str]) -> Status:
        """Return what the tags, flags or choices of a whole image say of it; `kind` is the tool's word for them.

        No tag means good. A tag of unknown meaning is taken for a class of defect, unless another calls the part good.
        """
        statuses = {tag: status_named(tag) for tag in tags}
        unknown = [tag for tag, status in statuses.items() if status is None]
        if "defective" in statuses.values():
            return "defective"
        if IGNORE in unknown or (unknown and "good" in statuses.values()):
            self.not_understood(image, where, f"has the {kind} {unknown[0]}, which says neither good nor defective")
            return "unlabelled"
        for tag in unknown:
            message = f"is taken to mean a defective part, as in {where}. If it marks good parts, rename it to good"
            self.report_once("unknown tag", f"the {kind} {tag}", message)
        return "defective" if unknown else "good"

    def status_in_lossy_export(self, where: str, format: str) -> Status:
        """Return the status of an image with no shape in one of CVAT's exports that drop lines and other shapes.

        It may be cracked, or nobody may have opened it, so it is good only on the user's word.
        """
        if self.unlabelled_are_good:
            return "good"
        message = (
            f"is empty, but CVAT's {format} exports drop lines and other shapes, so it counts as unlabelled. "
            "Export as CVAT XML, or pass --unlabelled-are-good"
        )
        self.report("unlabelled", where, message)
        return "unlabelled"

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
    def reading(self, file: str, labelled: str | None = None) -> Iterator[None]:
        """Report a label file that cannot be read, and keep its image from being taken for a good one.

        That is the `labelled` image, or else the file's namesake.
        """
        try:
            try:
                yield
            except MALFORMED as error:
                raise FlawlineError(file, f"does not follow its format ({_cause(error)})", EXPORT_AGAIN) from error
        except FlawlineError as error:
            self.problems.append(Problem.of("unreadable labels", error))
            self.unread.append(file)
            for image in [labelled] if labelled else self.finder.candidates(stem(os.path.basename(file)), file):
                self._doubted.add(image)
                self.samples.setdefault(image, Sample(Path(image), "unlabelled", _NO_DEFECTS))

    def shapes[Item, Read](self, where: str, items: Iterable[Item], read: Callable[[Item], Read]) -> list[Read | None]:
        """Return the shape, or shapes, of each item; one that cannot be read is reported, and None."""
        shapes: list[Read | None] = []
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
        """Take an image's labels, drawn at `size`, a width and a height, in a `format` named as users know it.

        None among the `shapes` is a label that could not be read, so an image whose labels were all lost is still
        defective. An image with no shape has the status `if_empty`. Of an image labelled twice, the fuller stays.
        """
        shapes = self._without_other_classes(image, shapes)
        status = "defective" if shapes else if_empty
        sample = Sample(Path(image), status, _defects_of(shapes), group, size, split or self._split_of(image))
        self.formats[format] = None
        if (earlier := self.samples.get(image)) is not None and earlier.status != "unlabelled":
            self._compare(earlier, sample, format)
            sample = max(earlier, sample, key=lambda rival: (len(rival.defects), rival.status == "defective"))
        self.samples[image] = sample

    def withdraw_doubtful(self) -> None:
        """Once all is read, let no image stay good whose labels were not all understood, or which lies in bad/."""
        # A folder around the whole set, such as defects/ with images/ in it, is its title and sorts nothing.
        all_in_bad = all(status_of_folders(self.folders_of(image)) == "defective" for image in self.samples)
        for image, sample in self.samples.items():
            if sample.status != "good":
                continue
            folders = self.folders_of(image)
            if status_of_folders(folders[-1:] if all_in_bad else folders) == "defective":
                message = "has no label but lies in a folder of bad parts, so it counts as defective. Label or move it"
                self.report("good and bad", image, message)
                self.samples[image] = replace(sample, status="defective")
            elif image in self._doubted:
                self.samples[image] = replace(sample, status="unlabelled")

    def _split_of(self, image: str) -> Split | None:
        """Return the split that a data.yaml gives an image, or else a list file, or else its folders' names."""
        for folder in reversed(self.split_folders):
            if image.startswith(folder):
                return self.split_folders[folder]
        return self.splits.get(image) or split_named(self.folders_of(image))

    def _without_other_classes(self, image: str, shapes: list[Shape | None]) -> list[Shape | None]:
        defects = [shape for shape in shapes if shape is None or is_defect_class(shape.label)]
        if len(defects) == len(shapes):
            return shapes
        for label in [shape.label for shape in shapes if shape and not is_defect_class(shape.label)]:
            if label == IGNORE:
                self._doubted.add(image)
            outcome = "unlabelled" if label == IGNORE else "good"
            message = (
                f"marks no defect, so its shapes are left out, and an image with no other is {outcome}. "
                "If it is a defect, rename it"
            )
            self.report_once("no defect", f"the class {label}", message)
        return defects

    def _compare(self, earlier: Sample, later: Sample, format: str) -> None:
        contradict = {earlier.status, later.status} == {"good", "defective"}
        if contradict or sorted(earlier.defects.labels) != sorted(later.defects.labels):
            counts = f"{len(earlier.defects)} and, in {format}, {len(later.defects)} labels"
            message = f"is labelled twice, differently ({counts}); the fuller is used. Name one label file or folder"
            self.report("labelled twice", later.image, message)
        if earlier.split and later.split and earlier.split != later.split:
            message = f"is in both {earlier.split} and {later.split}. Keep it in one"
            self.report("copies across splits", later.image, message)
