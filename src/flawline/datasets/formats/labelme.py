"""LabelMe: one JSON file an image."""

import base64
import math
import os
from typing import Any

from flawline.core.errors import FlawlineError
from flawline.core.masks import Bitmap
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import status_named, stem
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.decode import decode_image
from flawline.imaging.light import to_grey


def is_labelme(document: Any) -> bool:
    """Say whether a JSON document is a LabelMe file."""
    return isinstance(document, dict) and "shapes" in document


def read_labelme(document: dict[str, Any], file: str, collector: Collector) -> None:
    """Add a LabelMe file's image to the collector. With no shape it is good, unless its flags say otherwise."""
    names = [stem(os.path.basename(file)), document.get("imagePath")]
    if names[1] and stem(os.path.basename(names[1].replace("\\", "/"))) == names[0]:
        names.reverse()
    image = collector.image(file, *filter(None, names))
    drawn = collector.shapes(file, document["shapes"], _shape)
    flags = document.get("flags") or {}
    ticked = [flag for flag, is_set in flags.items() if is_set]
    if not drawn and not ticked and "good" in map(status_named, flags):
        collector.not_understood(image, file, "has a flag for good parts, which is not set")
    collector.add(
        "LabelMe",
        image,
        drawn,
        shapes.image_size(document.get("imageWidth"), document.get("imageHeight")),
        if_empty=collector.status_of_tags(image, file, "flag", ticked),
    )


def _shape(shape: dict[str, Any]) -> Shape:
    label, points = shape["label"], shape["points"]
    match shape.get("shape_type") or "polygon":
        case "rectangle":
            return shapes.polygon(label, points)._replace(mask=None)
        case "polygon" | "rotation" | "oriented_rectangle":
            return shapes.polygon(label, points)
        case "line" | "linestrip" | "point" | "points":
            return shapes.polyline(label, points)
        case "circle":
            centre, rim = (list(map(shapes.number, point)) for point in points)
            radius = math.dist(centre, rim)
            return shapes.ellipse(label, centre[0], centre[1], radius, radius)
        case "mask":
            try:
                pixels = to_grey(decode_image(base64.b64decode(shape["mask"]), "its mask"))
            except FlawlineError as error:
                raise ValueError(f"its mask {error.cause}") from error
            x, y = (int(shapes.number(value)) for value in points[0])
            return shapes.bitmap(label, Bitmap.from_pixels(pixels, x, y))
        case other:
            raise ValueError(f"the shape {other} is unknown")
