"""Operators' corrections as a data set that `train` reads."""

import logging
import shutil
from pathlib import Path
from typing import Any

from flawline.core.defects import Defects
from flawline.core.errors import FlawlineError
from flawline.core.files import write_file
from flawline.core.sample import Sample
from flawline.datasets.export import export
from flawline.station.storage.images import ImageStore
from flawline.station.storage.records import Records

_log = logging.getLogger(__name__)


def zip_corrections(records: Records, images: ImageStore, scratch: Path) -> Path:
    """Return a zip of COCO labels and images, made in the empty folder `scratch`.

    Bad parts with no box lie in bad/, unlisted. A correction whose image is gone is left out, and is named in the log
    and in the zip's left-out.log. Raises `FlawlineError` if `scratch` cannot be written.
    """
    samples = []
    bad_without_boxes = []
    left_out = []
    for answer in records.corrected():
        try:
            path = images.path(answer["id"])
        except FlawlineError:
            left_out.append(f"result {answer['id']} is left out of corrections.zip: its image is gone")
            _log.warning("%s", left_out[-1])
            continue
        if answer["correction"]["verdict"] == "ng" and not answer["correction"]["defects"]:
            bad_without_boxes.append(path)
        else:
            samples.append(_as_sample(answer, path))

    folder = scratch / "corrections"
    export(samples, "coco", folder)
    for path in bad_without_boxes:
        (folder / "bad").mkdir(exist_ok=True)
        shutil.copy(path, folder / "bad")
    if left_out:
        write_file(folder / "left-out.log", "\n".join(left_out) + "\n")
    return Path(shutil.make_archive(str(folder), "zip", folder))


def _as_sample(answer: dict[str, Any], image: Path) -> Sample:
    marked = answer["correction"]["defects"]
    defects = Defects([defect["box"] for defect in marked], [defect["label"] for defect in marked])
    return Sample(image, "defective" if marked else "good", defects, answer["part_id"] or "", tuple(answer["size"]))
