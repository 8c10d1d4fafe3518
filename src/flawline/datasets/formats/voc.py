"""Pascal VOC, as LabelImg and Roboflow write it."""

import os
from xml.etree.ElementTree import Element

from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import stem
from flawline.datasets.formats.shapes import Shape


def read_voc(root: Element, file: str, collector: Collector) -> None:
    # The file's own name comes first: renaming an image and its label file leaves <filename> stale.
    names = [stem(os.path.basename(file)), (root.findtext("filename") or "").strip()]
    size = shapes.image_size(*((root.findtext(f"size/{side}") or "").strip() for side in ("width", "height")))
    objects = collector.shapes(file, root.iterfind("object"), _shape)
    collector.add("Pascal VOC", collector.image(file, *filter(None, names)), objects, size)


def _shape(element: Element) -> Shape:
    label = element.findtext("name")
    if (outline := element.find("polygon")) is not None and len(outline):
        return shapes.polygon(label, [shapes.number(value.text) for value in outline.iter() if value.tag[0] in "xy"])
    corners = {value.tag.lower(): value.text for value in element.iterfind("bndbox/*")}
    return shapes.rectangle(label, *(corners[name] for name in ("xmin", "ymin", "xmax", "ymax")))
