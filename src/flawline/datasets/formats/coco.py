"""COCO: boxes, polygons and run-length masks."""

import os
from collections import defaultdict
from functools import partial
from typing import Any

from flawline.core.masks import Bitmap, pixels_of_runs
from flawline.core.sample import Status
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.documents import EXPORT_AGAIN
from flawline.datasets.formats.names import split_named
from flawline.datasets.formats.shapes import Shape

_CVAT_IMAGE_FIELDS = {"flickr_url": "", "coco_url": "", "date_captured": 0}
"""What CVAT writes for every image. COCO's own files have addresses and a date here, and other tools leave them out."""


def is_coco(document: Any) -> bool:
    """Say whether a JSON document is a COCO file."""
    return (
        isinstance(document, dict) and "images" in document and ("annotations" in document or "categories" in document)
    )


def read_coco(document: dict[str, Any], file: str, collector: Collector) -> None:
    """Add the images of a COCO file to the collector.

    An image with no annotation is good, unless CVAT exported the file or it has no list of annotations at all.
    """
    images = document["images"]
    image_ids = {str(image["id"]) for image in images}
    if len(image_ids) < len(images):
        raise ValueError("two images share an id")
    class_names = {str(category["id"]): category["name"] for category in document.get("categories", ())}
    annotations = defaultdict(list)
    for annotation in document.get("annotations") or ():
        annotations[str(annotation["image_id"])].append(annotation)
    is_from_cvat = all(_CVAT_IMAGE_FIELDS.items() <= image.items() for image in images)
    if not is_from_cvat:
        _warn_of_dropped_shapes(document, annotations, file, collector)
    split = split_named([os.path.basename(file), *collector.folders_of(file)])
    # Where no annotation finds its image, the ids are written in two ways, and a bare image proves nothing.
    ids_match = not annotations or not image_ids.isdisjoint(annotations)
    bare_status: Status = "good" if ids_match and document.get("annotations") is not None else "unlabelled"
    read = partial(_shape, names=class_names)
    for image in images:
        where = f"{image['file_name']} in {file}"
        drawn = annotations.pop(str(image["id"]), [])
        status = bare_status
        if is_from_cvat and not drawn and bare_status == "good":
            status = collector.status_in_lossy_export(where, "COCO")
        collector.add(
            "COCO",
            collector.image(file, image["file_name"]),
            collector.shapes(where, drawn, read),
            shapes.image_size(image.get("width"), image.get("height")),
            if_empty=status,
            group="" if image.get("group") is None else str(image["group"]),
            split=split,
        )
    for image_id, orphans in annotations.items():
        message = f"{len(orphans)} annotations are of image {image_id}, which it does not list. {EXPORT_AGAIN}"
        collector.report("lost label", file, message)


def _warn_of_dropped_shapes(
    document: dict[str, Any], annotations: dict[str, Any], file: str, collector: Collector
) -> None:
    used = {
        str(annotation["category_id"])
        for drawn in annotations.values()
        for annotation in drawn
        if "category_id" in annotation
    }
    parents = {category.get("supercategory") for category in document.get("categories", ())}
    unused = [
        str(category["name"])
        for category in document.get("categories", ())
        if str(category["id"]) not in used and category["name"] not in parents
    ]
    bare = [image["file_name"] for image in document["images"] if str(image["id"]) not in annotations]
    if unused and bare and used:
        message = (
            f"no label uses {', '.join(unused)}, and {len(bare)} images such as {bare[0]} have no label and count as "
            "good. COCO exports drop lines and points: if any were drawn, export in the tool's own format"
        )
        collector.report("unused class", file, message)


def _shape(annotation: dict[str, Any], names: dict[str, str]) -> Shape:
    if (label := names.get(str(annotation["category_id"]))) is None:
        raise ValueError(f"category {annotation['category_id']} is not listed")
    outline = annotation.get("segmentation")
    shape = None
    if isinstance(outline, dict):
        shape = shapes.bitmap(label, _bitmap(outline))
    elif outline and any(outline):
        shape = shapes.polygon(label, *(filter(None, outline) if isinstance(outline[0], list) else [outline]))
    if shape and not annotation.get("bbox"):
        return shape
    x, y, width, height = map(shapes.number, annotation["bbox"])
    box = shapes.rectangle(label, x, y, x + width, y + height)
    if shape:
        return box._replace(mask=shape.mask)
    # CVAT writes a turned box as it lay before it was turned about its centre.
    attributes = annotation.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else annotation.get("rotation")
    return shapes.turned(box, shapes.number(rotation)) if rotation else box


def _bitmap(code: dict[str, Any]) -> Bitmap:
    height, width = shapes.mask_size(*map(int, code["size"]))
    if isinstance(code["counts"], list):
        return Bitmap.from_pixels(pixels_of_runs(code["counts"], height, width).T)
    return Bitmap.checked(code["counts"].encode("ascii"), width, height)
