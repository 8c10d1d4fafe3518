"""CVAT for images 1.1."""

from xml.etree.ElementTree import Element

from flawline.core.errors import FlawlineError
from flawline.core.masks import Bitmap, pixels_of_runs
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import split_named
from flawline.datasets.formats.shapes import Shape


def read_cvat(root: Element, file: str, collector: Collector) -> None:
    """Add the images of a CVAT XML file to the collector. Raises FlawlineError if it holds video tracks.

    An image with no shape is good, unless it has a tag that does not say so.
    """
    if root.find("track") is not None:
        raise FlawlineError(file, "holds video tracks", "Export it as 'CVAT for images'")
    if root.find("image") is None:
        collector.unread.append(file)
    for image in root.iterfind("image"):
        name = image.attrib["name"]
        path = collector.image(file, name)
        where = f"{name} in {file}"
        drawn = collector.shapes(where, (shape for shape in image if shape.tag != "tag"), _shape)
        tags = [tag.get("label", "") for tag in image.iterfind("tag")]
        collector.add(
            "CVAT",
            path,
            drawn,
            shapes.image_size(image.get("width"), image.get("height")),
            if_empty=collector.status_of_tags(path, where, "tag", tags),
            split=split_named([image.get("subset", "")]),
        )


def _shape(element: Element) -> Shape:
    values = element.attrib
    label = values["label"]
    rotation = shapes.number(values.get("rotation", 0))
    match element.tag:
        case "box":
            corners = (values[name] for name in ("xtl", "ytl", "xbr", "ybr"))
            return shapes.turned(shapes.rectangle(label, *corners), rotation)
        case "ellipse":
            return shapes.turned(shapes.ellipse(label, *(values[name] for name in ("cx", "cy", "rx", "ry"))), rotation)
        case "polygon" | "polyline" | "points":
            points = [point.split(",") for point in values["points"].split(";") if point.strip()]
            return shapes.polygon(label, points) if element.tag == "polygon" else shapes.polyline(label, points)
        case "mask":
            x, y, width, height = (int(shapes.number(values[name])) for name in ("left", "top", "width", "height"))
            pixels = pixels_of_runs([int(run) for run in values["rle"].split(",")], *shapes.mask_size(width, height))
            return shapes.bitmap(label, Bitmap.from_pixels(pixels, x, y))
        case other:
            raise ValueError(f"the shape {other} is unknown")
