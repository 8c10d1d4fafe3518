"""Pascal VOC, as LabelImg and Roboflow write it."""

import math
import os
from xml.etree.ElementTree import Element

from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import stem
from flawline.datasets.formats.shapes import Shape

_KNOWN = {
    *("object", "size", "imagesize", "folder", "filename", "path", "source", "owner", "segmented"),
    *("width", "height", "depth", "date", "time", "verified"),
}
"""The objects, and the elements that say nothing of defects."""


def read_voc(root: Element, file: str, collector: Collector) -> None:
    """Add a Pascal VOC file's image to the collector.

    With no object it is good, unless the file holds something else that may be a label.
    """
    # The file's own name comes first: renaming an image and its label file leaves <filename> stale.
    names = [stem(os.path.basename(file)), (root.findtext("filename") or "").strip()]
    image = collector.image(file, *filter(None, names))
    size = shapes.image_size(*((root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")))
    objects = collector.shapes(file, root.iterfind("object"), _shape)
    for element in root:
        if element.tag not in _KNOWN and (len(element) or (element.text or "").strip()):
            collector.not_understood(image, file, f"has the element <{element.tag}>, which is not read")
    collector.add("Pascal VOC", image, objects, size)


def _shape(element: Element) -> Shape:
    label = element.findtext("name")
    if (outline := element.find("polygon")) is not None and len(outline):
        return shapes.polygon(label, [shapes.number(value.text) for value in outline.iter() if value.tag[0] in "xy"])
    if (turned := element.find("robndbox")) is not None:  # roLabelImg's, with its angle in radians.
        x, y, width, height, angle = (shapes.number(turned.findtext(name)) for name in ("cx", "cy", "w", "h", "angle"))
        box = shapes.rectangle(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return shapes.turned(box, math.degrees(angle))
    corners = {value.tag.lower(): value.text for value in element.iterfind("bndbox/*")}
    box = shapes.rectangle(label, *(corners[name] for name in ("xmin", "ymin", "xmax", "ymax")))
    # CVAT writes a turned box as it lay before it was turned about its centre.
    return shapes.turned(box, shapes.number(element.findtext("attributes/attribute[name='rotation']/value") or 0))
