"""Images sorted into folders such as good/ and bad/."""

import os
from collections.abc import Collection, Sequence
from itertools import groupby

from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import is_plain_folder, status_named, status_of_folders


def by_folder(files: Sequence[str]) -> list[list[str]]:
    """Return the runs of files that share a folder."""
    return [list(run) for _, run in groupby(files, lambda file: file.rpartition(os.sep)[0])]


def read_sorted_images(images: Sequence[str], collector: Collector, in_unread_files: Collection[str]) -> None:
    """Take the images that no label file names: their folders may tell good from bad.

    A folder beside good/ that is named neither for a split nor for images in general holds a class of defect.
    Images `in_unread_files` may have labels there, so `unlabelled_are_good` does not hold for them.
    """
    top = os.path.basename(collector.root)
    folders = [(files, [top, *collector.folders_of(files[0])]) for files in by_folder(images)]
    sorted_parents = {tuple(path[:-1]) for _, path in folders if status_named(path[-1]) == "good"}
    doubtful = []
    unlisted = [(image, path) for files, path in folders for image in files if image not in collector.samples]
    for image, path in unlisted:
        status = status_of_folders(path[1:] or path)
        if status is None and tuple(path[:-1]) in sorted_parents and not is_plain_folder(path[-1]):
            status = "defective" if set(collector.formats) <= {"folders", "masks"} else None
        format = "folders" if status else next(iter(collector.formats), "folders")
        if status is None and image not in in_unread_files:
            if collector.unlabelled_are_good:
                status = "good"
            else:
                doubtful.append(image)
        collector.add(format, image, [], if_empty=status or "unlabelled")
    if doubtful:
        others = f", nor have {len(doubtful) - 1} more" if len(doubtful) > 1 else ""
        message = (
            f"has no label file{others}. They may be good or not yet labelled, so they are "
            "left out. If they are all good, pass --unlabelled-are-good"
        )
        collector.report("unlabelled", doubtful[0], message)
