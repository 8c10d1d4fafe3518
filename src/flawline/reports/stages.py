"""The picture after each stage of the contour method."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.report_files import check_report_folder
from flawline.core.types import Array, Image
from flawline.imaging.contours import extract_contours
from flawline.imaging.decode import read_picture
from flawline.imaging.light import to_grey
from flawline.locate.descriptors import describe
from flawline.reports.page import write_page, write_picture

_MAX_IMAGES = 20
"""Stages are shown for this many images, since denoising each takes long."""
_CONTOUR_RGB = 255, 60, 0
_RADIUS_RGB = 0, 110, 255


def write_stages(folder: Path, images: Sequence[str]) -> Path:
    """Write a page that shows the first images stage by stage, and return it. Unreadable images are passed over.

    Raises FlawlineError if the page would replace a file of the user's.
    """
    check_report_folder(folder)
    rows = {}
    for number, name in enumerate(images[:_MAX_IMAGES], 1):
        try:
            grey = to_grey(read_picture(name))
        except FlawlineError:
            continue
        rows[name] = {
            title: write_picture(folder, f"stages/{number}-{index}.png", picture)
            for index, (title, picture) in enumerate(_stage_pictures(grey).items())
        }
    return write_page(folder, "stages.html", "stages.html", title="Contours", rows=rows, charts={})


def _stage_pictures(grey: Image) -> dict[str, Image]:
    stages = extract_contours(grey)
    return {
        "Image": grey,
        "BM3D": stages.denoised,
        "CLAHE": stages.equalised,
        "Fuzzy C-means": stages.segmented,
        "Canny": stages.edges,
        f"{len(stages.contours)} closed contours, with extreme points": _with_contours(grey, stages.contours),
    }


def _with_contours(grey: Image, contours: Sequence[Array]) -> Image:
    """Return a paler RGB copy with each contour, and lines from its centroid to its nearest and farthest points."""
    picture = cv2.cvtColor(grey // 2 + 64, cv2.COLOR_GRAY2RGB)
    for outline in map(describe, contours):
        centroid = np.round(outline.centroid).astype(int)
        cv2.polylines(picture, [np.round(outline.centroid + outline.points).astype(np.int32)], True, _CONTOUR_RGB, 2)
        for point in outline.points[[outline.distances.argmin(), outline.distances.argmax()]]:
            cv2.line(picture, centroid.tolist(), (centroid + point).astype(int).tolist(), _RADIUS_RGB, 1, cv2.LINE_AA)
    return picture
