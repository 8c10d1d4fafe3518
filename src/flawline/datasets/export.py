"""Writing labels as COCO, YOLO or LabelMe, beside copies of their images, for a labelling tool or for `train`."""

import base64
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from flawline.core.defects import Defect
from flawline.core.errors import FlawlineError
from flawline.core.files import atomic_file, check_writable, write_file
from flawline.core.inspection import Inspection
from flawline.core.masks import Bitmap, Polygons, Polyline, mask_pixels
from flawline.core.sample import Sample
from flawline.core.types import PathLike
from flawline.datasets.formats.names import folded

_USE_NEW_FOLDER = "Export to a new folder, so that no corrected label is overwritten"


def as_sample(result: Inspection) -> Sample | None:
    """Return a result as labels. An image that was not inspected, or is rejected with no box, has none to give."""
    if result.image is None or result.verdict == "error" or (result.verdict == "ng" and not len(result.defects)):
        return None
    return Sample(Path(result.image), "defective" if len(result.defects) else "good", result.defects, size=result.size)


def check_export(format: str, folder: PathLike) -> None:
    """Raise FlawlineError unless labels can be written there without replacing any, which may hold corrections."""
    if format not in WRITERS:
        raise FlawlineError(format, "is not a label format", f"Choose one of {', '.join(WRITERS)}")
    place = Path(os.path.realpath(folder))
    if place.is_dir() and any(place.iterdir()):
        raise FlawlineError(folder, "is not empty", _USE_NEW_FOLDER)
    check_writable(place / "labels")


def export(samples: Iterable[Sample], format: str, folder: PathLike) -> None:
    """Write samples of known size as a data set in a new or empty folder.

    The set is made aside and then moved in, so a failure leaves no half of it, and a file that was saved in the
    folder meanwhile is never replaced. Either raises `FlawlineError`.
    """
    check_export(format, folder)
    place = Path(os.path.realpath(folder))
    draft = place / f".{secrets.token_hex(6)}.part"
    try:
        draft.mkdir()
        WRITERS[format](list(_copied(samples, draft / "images")), draft)
        made = sorted(draft.iterdir())
        if taken := [entry.name for entry in made if os.path.lexists(place / entry.name)]:
            raise FlawlineError(place / taken[0], "appeared during the export", _USE_NEW_FOLDER)
        for entry in made:
            entry.rename(place / entry.name)
    except OSError as error:
        raise FlawlineError(folder, f"cannot be written ({error.strerror})", "Choose a writable place") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copied(samples: Iterable[Sample], folder: Path) -> Iterator[Sample]:
    """Copy each image into the folder, under a name that neither another image nor a list of YOLO's has."""
    taken = {"classes", "labels", "train", "val", "test"}
    for sample in samples:
        name = sample.image.stem
        number = 1
        while folded(name) in taken:
            number += 1
            name = f"{sample.image.stem}_{number}"
        taken.add(folded(name))
        copy = folder / f"{name}{sample.image.suffix}"
        with atomic_file(copy) as file, sample.image.open("rb") as original:
            shutil.copyfileobj(original, file)
        yield replace(sample, image=copy)


def _classes(samples: Sequence[Sample]) -> list[str]:
    return sorted({label for sample in samples for label in sample.defects.labels})


def _size(sample: Sample) -> tuple[int, int]:
    assert sample.size, "exported samples have a size"
    return sample.size


def _write_coco(samples: Sequence[Sample], folder: Path) -> None:
    classes = {name: number for number, name in enumerate(_classes(samples), 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, sample in enumerate(samples, 1):
        width, height = _size(sample)
        entry = {"id": number, "file_name": f"images/{sample.image.name}", "width": width, "height": height}
        images.append(entry | ({"group": sample.group} if sample.group else {}))
        for defect in sample.defects:
            x0, y0, x1, y1 = defect.box
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes[defect.label],
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "iscrowd": 0,
                    "score": defect.score,
                    "segmentation": _coco_outline(defect, width, height),
                }
            )
    categories = [{"id": number, "name": name} for name, number in classes.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    write_file(folder / "annotations.json", json.dumps(document))


def _coco_outline(defect: Defect, width: int, height: int) -> Any:
    if defect.mask is None:
        return []
    if isinstance(defect.mask, Polygons):
        return [ring.ravel().tolist() for ring in defect.mask.rings]
    whole = Bitmap.from_pixels(mask_pixels(defect.mask, 0, 0, width, height))
    return {"size": [height, width], "counts": whole.counts.decode()}


def _write_yolo(samples: Sequence[Sample], folder: Path) -> None:
    classes = _classes(samples)
    for sample in samples:
        boxes = sample.defects.boxes
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / np.tile(_size(sample), 2)
        lines = [
            f"{classes.index(label)} {' '.join(f'{value:.8f}' for value in row)}\n"
            for label, row in zip(sample.defects.labels, rows, strict=True)
        ]
        write_file(folder / "labels" / f"{sample.image.stem}.txt", "".join(lines))
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in classes))
    write_file(folder / "data.yaml", yaml.safe_dump({"train": "images", "names": classes}))


def _write_labelme(samples: Sequence[Sample], folder: Path) -> None:
    for sample in samples:
        width, height = _size(sample)
        shapes: list[dict[str, Any]] = [
            {"label": defect.label, "group_id": None, "flags": {}} | _labelme_shape(defect) for defect in sample.defects
        ]
        document: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": sample.image.name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        write_file(sample.image.with_suffix(".json"), json.dumps(document))


def _labelme_shape(defect: Defect) -> dict[str, Any]:
    mask = defect.mask
    if isinstance(mask, Polyline):
        return {"shape_type": "linestrip", "points": mask.points.tolist()}
    if isinstance(mask, Polygons) and len(mask.rings) == 1:
        return {"shape_type": "polygon", "points": mask.rings[0].tolist()}
    if mask is None:
        return {"shape_type": "rectangle", "points": [defect.box[:2], defect.box[2:]]}
    x0, y0, x1, y1 = (round(value) for value in defect.box)
    picture = cv2.imencode(".png", mask_pixels(mask, x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)).astype(np.uint8))[1]
    return {"shape_type": "mask", "points": [[x0, y0], [x1 - 1, y1 - 1]], "mask": base64.b64encode(picture).decode()}


WRITERS: dict[str, Callable[[Sequence[Sample], Path], None]] = {
    "coco": _write_coco,
    "yolo": _write_yolo,
    "labelme": _write_labelme,
}
