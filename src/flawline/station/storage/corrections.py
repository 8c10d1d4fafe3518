"""Operators' corrections as a data set that `train` reads."""

import shutil
from pathlib import Path

from flawline.core.defects import Defects
from flawline.core.sample import Sample
from flawline.datasets.export import export
from flawline.station.storage.images import ImageStore
from flawline.station.storage.records import Records


def zip_corrections(records: Records, images: ImageStore, scratch: Path) -> Path:
    """Return a zip, made in `scratch`, of COCO labels and images. Bad parts with no box lie in bad/, unlisted."""
    samples = []
    folder = scratch / "corrections"
    unplaced = []
    for answer in records.corrected():
        path = images.path(answer["id"])
        rows = answer["correction"]["defects"]
        if rows or answer["correction"]["verdict"] == "ok":
            defects = Defects([row["box"] for row in rows], [row["label"] for row in rows])
            samples.append(
                Sample(path, "defective" if rows else "good", defects, answer["part_id"] or "", tuple(answer["size"]))
            )
        else:
            unplaced.append(path)
    export(samples, "coco", folder)
    for path in unplaced:
        (folder / "bad").mkdir(exist_ok=True)
        shutil.copy(path, folder / "bad")
    return Path(shutil.make_archive(str(folder), "zip", folder))
