"""The picture after each stage of the contour method."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from flawline.core.errors import FlawlineError
from flawline.core.report_files import check_report_folder
from flawline.imaging.contours import extract_contours
from flawline.imaging.decode import read_picture
from flawline.imaging.light import to_grey
from flawline.locate.descriptors import describe
from flawline.reports.page import write_page, write_picture

MOST_IMAGES = 20


def write_stages(folder: Path, images: Sequence[str]) -> Path:
    """Show the first images that can be read, stage by stage."""
    check_report_folder(folder)
    rows = {}
    for number, name in enumerate(images[:MOST_IMAGES], 1):
        try:
            grey = to_grey(read_picture(name))
        except FlawlineError:
            continue
        stages = extract_contours(grey)
        drawn = cv2.cvtColor(grey // 2 + 64, cv2.COLOR_GRAY2RGB)
        for outline in map(describe, stages.contours):
            centroid = np.round(outline.centroid).astype(int)
            cv2.polylines(drawn, [np.round(outline.centroid + outline.points).astype(np.int32)], True, (255, 60, 0), 2)
            for point in outline.points[[outline.distances.argmin(), outline.distances.argmax()]]:
                cv2.line(
                    drawn, centroid.tolist(), (centroid + point).astype(int).tolist(), (0, 110, 255), 1, cv2.LINE_AA
                )
        pictures = {
            "Image": grey,
            "BM3D": stages.denoised,
            "CLAHE": stages.equalised,
            "Fuzzy C-means": stages.segmented,
        }
        pictures |= {"Canny": stages.edges, f"{len(stages.contours)} closed contours, with extreme points": drawn}
        rows[name] = {
            title: write_picture(folder, f"stages/{number}-{index}.png", picture)
            for index, (title, picture) in enumerate(pictures.items())
        }
    return write_page(folder, "stages.html", "stages.html", title="Contours", rows=rows, charts={})
