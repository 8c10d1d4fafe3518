"""Writing a report's page and its pictures. Every report is a folder that opens offline."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from flawline.core.files import write_file
from flawline.core.overlay import COLOURS
from flawline.core.report_files import write_report_picture
from flawline.core.types import Array, Image
from flawline.imaging.planes import shrunk

_PAGES = Environment(loader=PackageLoader("flawline.reports"), autoescape=True, undefined=StrictUndefined)
ZOOM = 128
"""The side of a close-up, in pixels."""
_MAX_PICTURE_SIDE = 1600
"""Larger pictures are shrunk to this many pixels a side, which about fills a screen."""
_MIN_REACH_PX = 16.0
"""A close-up shows at least this much to each side of a box's centre, so that a speck has surroundings."""
_REACH_PER_SIDE = 0.75
"""A close-up reaches this many times a box's longer side from its centre, so the box fills two thirds of it."""
_BACKDROP_GREY = 238
"""Fills what a close-up of a narrow image leaves empty."""


def write_page(folder: Path, template: str, name: str = "index.html", **values: Any) -> Path:
    """Fill a template with `values`, which are escaped, save it in `folder` as `name`, and return its path."""
    write_file(folder / name, _PAGES.get_template(template).render(values))
    return folder / name


def write_picture(folder: Path, name: str, image: Image) -> str:
    """Save a picture, shrunk if need be, and return its address from the page."""
    small = shrunk(image, _MAX_PICTURE_SIDE)
    pixels = cv2.cvtColor(small, cv2.COLOR_RGB2BGR) if small.ndim == 3 else small
    write_report_picture(folder, name, cv2.imencode(Path(name).suffix, pixels)[1].tobytes())
    return name


def zoomed(image: Image, box: Array) -> Image:
    """Return a square RGB close-up of a box in an 8-bit image, with the box drawn around it."""
    centre = (box[:2] + box[2:]) / 2
    reach = max(_MIN_REACH_PX, _REACH_PER_SIDE * (box[2:] - box[:2]).max())
    origin = np.clip(centre - reach, 0, np.maximum(np.array(image.shape[1::-1]) - 2 * reach, 0)).astype(int)
    window = image[origin[1] : origin[1] + int(2 * reach), origin[0] : origin[0] + int(2 * reach)]
    scale = ZOOM / max(window.shape[:2])
    size = max(1, round(window.shape[1] * scale)), max(1, round(window.shape[0] * scale))
    window = cv2.resize(window, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    canvas = np.full((ZOOM, ZOOM, 3), _BACKDROP_GREY, np.uint8)
    canvas[: size[1], : size[0]] = window.reshape(size[1], size[0], -1)
    x0, y0, x1, y1 = np.round((box - np.tile(origin, 2)) * scale + (-3, -3, 2, 2)).astype(int).tolist()
    cv2.rectangle(canvas, (x0, y0), (x1, y1), COLOURS["ng"], 1)
    return canvas
