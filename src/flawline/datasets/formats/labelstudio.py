"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image."""

import io
import re
from typing import Any
from urllib.parse import unquote

import numpy as np

from flawline.core.masks import Bitmap
from flawline.core.types import Array
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import status_named, suffix
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.decode import IMAGE_SUFFIXES

_UPLOAD_PREFIX = re.compile(r"[^/]*/|^[0-9a-f]{8}-|(?<=/)[0-9a-f]{8}-")
_GEOMETRY = {"x", "points", "rle"}


def is_label_studio(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and ("annotation_id" in first or {"data", "annotations"} <= first.keys())


def read_label_studio(document: Any, file: str, collector: Collector) -> None:
    """Of several annotations of a task, the one marked as ground truth counts, or else the last."""
    for task in document if isinstance(document, list) else [document]:
        name = _image_name(task.get("data", task))
        results = _chosen_results(task, f"{name} in {file}", collector)
        regions: dict[object, dict[str, Any]] = {}
        # A plain shape and its labels are separate results that share an id.
        for index, result in enumerate(results or ()):
            regions.setdefault(result.get("id", index), {}).update(result | result.get("value", {}))
        drawn = [region for region in regions.values() if _GEOMETRY & region.keys()]
        choices = [choice for region in regions.values() for choice in region.get("choices", ())]
        marked = any(status_named(choice) != "good" for choice in choices)
        collector.add(
            "Label Studio",
            collector.image(file, name, _UPLOAD_PREFIX.sub("", name)),
            collector.shapes(f"{name} in {file}", drawn, _shape),
            shapes.image_size(drawn[0].get("original_width"), drawn[0].get("original_height")) if drawn else None,
            if_empty="unlabelled" if results is None else "defective" if marked else "good",
        )


def _image_name(data: dict[str, Any]) -> str:
    def cleaned(address: str) -> str:
        return unquote(address.partition("?d=")[2] or address.partition("?")[0])

    addresses = [cleaned(value) for value in data.values() if isinstance(value, str)]
    return next((name for name in addresses if suffix(name) in IMAGE_SUFFIXES), None) or cleaned(data["image"])


def _chosen_results(task: dict[str, Any], where: str, collector: Collector) -> list[dict[str, Any]] | None:
    if "annotations" not in task:
        lists = [value for value in task.values() if isinstance(value, list)]
        choices = [{"choices": [task["choice"]]}] if isinstance(task.get("choice"), str) else []
        regions = [item for items in lists for item in items if isinstance(item, dict)]
        return regions + choices if task.get("annotation_id") else None
    done = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    if len(done) > 1:
        message = f"has {len(done)} annotations; the ground truth, or else the last, is used"
        collector.report("several annotations", where, message)
    return max(reversed(done), key=lambda annotation: bool(annotation.get("ground_truth")))["result"] if done else None


def _shape(region: dict[str, Any]) -> Shape:
    label = next((value[0] for key, value in region.items() if key.endswith("labels") and value), None)
    width, height = int(region["original_width"]), int(region["original_height"])
    unit = np.array([width, height]) / 100
    if "rle" in region:
        return shapes.bitmap(label, Bitmap.from_pixels(_brush_pixels(region["rle"], width, height)))
    if "points" in region:
        return shapes.polygon(label, np.array(region["points"], float) * unit)

    def pixels(across: str, down: str) -> list[float]:
        return (unit * (shapes.number(region[across]), shapes.number(region[down]))).tolist()

    (x, y), rotation = pixels("x", "y"), shapes.number(region.get("rotation", 0))
    if "radiusX" in region:
        return shapes.turned(shapes.ellipse(label, x, y, *pixels("radiusX", "radiusY")), rotation)
    if "height" not in region:
        return shapes.polyline(label, [x, y])
    across, down = pixels("width", "height")
    return shapes.turned(shapes.rectangle(label, x, y, x + across, y + down), rotation, (x, y))


def _brush_pixels(code: list[int], width: int, height: int) -> Array:
    """Unpack a brush: RGBA values in runs of repeated or literal words, after a header of bit widths."""
    shapes.mask_size(width, height)
    bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(list(code))))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    if take(32) != 4 * width * height:
        raise ValueError("its brush has another size than the image")
    word, run_widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, start = np.zeros(4 * width * height, np.uint8), 0
    while start < len(values):
        repeated, length = take(1), 1 + take(run_widths[take(2)])
        values[start : start + length] = take(word) if repeated else [take(word) for _ in range(length)]
        start += length
    return values[3::4].reshape(height, width) > 127
