"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image."""

import io
import re
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import numpy as np

from flawline.core.masks import Bitmap
from flawline.core.types import Array
from flawline.datasets.formats import shapes
from flawline.datasets.formats.collector import Collector
from flawline.datasets.formats.names import is_defect_class, suffix
from flawline.datasets.formats.shapes import Shape
from flawline.imaging.decode import IMAGE_SUFFIXES

_UPLOAD_PREFIX = re.compile(r"[^/]*/|^[0-9a-f]{8}-|(?<=/)[0-9a-f]{8}-")
_GEOMETRY = {"x", "points", "rle"}
_CHOICES = {"choices", "taxonomy"}
_BOOKKEEPING = {
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"),
    *("agreement", "was_cancelled", "ground_truth", "state"),
}
"""JSON-MIN's fields that are neither a task's data nor an answer."""

type _Fields = dict[str, Any]


def is_label_studio(document: Any) -> bool:
    """Say whether a JSON document holds Label Studio's tasks."""
    return any(
        isinstance(task, dict) and ("annotation_id" in task or {"data", "annotations"} <= task.keys())
        for task in (document if isinstance(document, list) else [document])
    )


def read_label_studio(document: Any, file: str, collector: Collector) -> None:
    """Add each task's image to the collector. Of several annotations, the ground truth counts, or else the last."""
    tasks = document if isinstance(document, list) else [document]
    data_fields = _data_fields(tasks)
    for task in tasks:
        name = _image_name(task.get("data", task))
        image = collector.image(file, name, _UPLOAD_PREFIX.sub("", name))
        where = f"{name} in {file}"
        results = _chosen_results(task, where, collector) if "annotations" in task else _min_results(task, data_fields)
        if results is None:
            collector.add("Label Studio", image, [], if_empty="unlabelled")
        else:
            _add_results(results, image, where, collector)


def _add_results(results: list[_Fields], image: str, where: str, collector: Collector) -> None:
    regions: dict[object, _Fields] = {}
    # A plain shape, its labels and its choices are separate results that share an id.
    for index, result in enumerate(results):
        regions.setdefault(result.get("id", index), {}).update(result | result.get("value", {}))
    drawn, choices = [], []
    for region in regions.values():
        if _GEOMETRY & region.keys():
            drawn.append(region)
            if len(labels := _labels(region)) > 1:
                message = f"a shape has the classes {', '.join(labels)}; only the first is used. Draw one for each"
                collector.report("lost label", where, message)
        elif _CHOICES & region.keys():
            choices += _choices(region)
        elif region.get("type") != "relation":
            answer = region.get("from_name") or region.get("type")
            collector.not_understood(image, where, f"has the answer {answer}, which is neither a shape nor a choice")
    collector.add(
        "Label Studio",
        image,
        collector.shapes(where, drawn, _shape),
        shapes.image_size(drawn[0].get("original_width"), drawn[0].get("original_height")) if drawn else None,
        if_empty=collector.status_of_tags(image, where, "choice", choices),
    )


def _file_name(address: str) -> str:
    return unquote(address.partition("?d=")[2] or address.partition("?")[0])


def _is_image(value: Any) -> bool:
    return isinstance(value, str) and suffix(_file_name(value)) in IMAGE_SUFFIXES


def _image_name(data: _Fields) -> str:
    return _file_name(next(filter(_is_image, data.values()), None) or data["image"])


def _chosen_results(task: _Fields, where: str, collector: Collector) -> list[_Fields] | None:
    done = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    if len(done) > 1:
        message = f"has {len(done)} annotations; the ground truth, or else the last, is used"
        collector.report("several annotations", where, message)
    return max(reversed(done), key=lambda annotation: bool(annotation.get("ground_truth")))["result"] if done else None


def _data_fields(tasks: list[_Fields]) -> set[str]:
    """Return the fields of a JSON-MIN export that were imported with the images, such as a lot's number.

    Label Studio writes them first, then `id`, then the answers. In another order, any field may be an answer.
    """
    images = {"image"} | {field for task in tasks for field, value in task.items() if _is_image(value)}
    leading = {field for task in tasks if "id" in task for field in takewhile("id".__ne__, task)}
    answers = {field for task in tasks for field in task} - leading - _BOOKKEEPING
    return images | leading if answers and images & leading else images


def _min_results(task: _Fields, data_fields: set[str]) -> list[_Fields] | None:
    """Return a JSON-MIN task's answers as the full export has them. A single choice is written as bare text."""
    if not task.get("annotation_id") or task.get("was_cancelled"):
        return None
    results = []
    for field, value in task.items():
        for answer in value if isinstance(value, list) else [value]:
            is_shape = isinstance(answer, dict) and _GEOMETRY & answer.keys()
            if is_shape or (field not in _BOOKKEEPING and field not in data_fields and answer not in (None, "")):
                fields = {"choices": [answer]} if isinstance(answer, str) else answer
                results.append({"from_name": field} | (fields if isinstance(fields, dict) else {}))
    return results


def _choices(region: _Fields) -> list[str]:
    """Return what was chosen; of a path through a taxonomy, its end."""
    choices = region.get("choices") or []
    paths = region.get("taxonomy") or []
    return [*([choices] if isinstance(choices, str) else choices), *(path[-1] for path in paths)]


def _labels(region: _Fields) -> list[str]:
    """Return a shape's classes, defects first. One that was drawn without a class may have it as a choice."""
    labels = next((value for key, value in region.items() if key.endswith("labels") and value), None)
    return sorted(map(str, labels or _choices(region)), key=lambda label: not is_defect_class(label))


def _shape(region: _Fields) -> Shape:
    label = next(iter(_labels(region)), None)
    width, height = int(region["original_width"]), int(region["original_height"])
    unit = np.array([width, height]) / 100
    if "rle" in region:
        return shapes.bitmap(label, Bitmap.from_pixels(_brush_pixels(region["rle"], width, height)))
    if "points" in region:
        return shapes.polygon(label, np.array(region["points"], float) * unit)

    def pixels(across: str, down: str) -> list[float]:
        return (unit * (shapes.number(region[across]), shapes.number(region[down]))).tolist()

    x, y = pixels("x", "y")
    rotation = shapes.number(region.get("rotation", 0))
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
    word_width = take(5) + 1
    run_widths = [take(4) + 1 for _ in range(4)]
    values = np.zeros(4 * width * height, np.uint8)
    start = 0
    while start < len(values):
        repeated = take(1)
        length = 1 + take(run_widths[take(2)])
        values[start : start + length] = take(word_width) if repeated else [take(word_width) for _ in range(length)]
        start += length
    alpha = values[3::4].reshape(height, width)
    return alpha > 255 // 2
