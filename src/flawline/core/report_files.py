"""Telling the files of Flawline's reports from the user's, so that a report replaces and hides only its own."""

import os
import re
from pathlib import Path

from flawline.core.errors import FlawlineError
from flawline.core.files import check_writable, write_file
from flawline.core.types import PathLike

_PAGES = "index.html", "stages.html"
_PICTURE_NAMES = {
    "charts": re.compile(r"chart\d+\.svg"),
    "mistakes": re.compile(r"\d{6,}(-\d+)?\.jpg"),
    "overlays": re.compile(r"\d{6,}(-zoom)?\.jpg"),
    "sheets": re.compile(r"\d+\.jpg"),
    "stages": re.compile(r"\d+-\d\.png"),
}
"""The names that a report gives its pictures, by the folder that they lie in."""
_MARK = ".flawline-report"
"""Lies among a report's pictures, which an interrupted run leaves without a page."""
_MARK_TEXT = "The numbered pictures here belong to a report. They are not taken for parts.\n"
_PAGE_SIGNATURE = b' - Flawline</title>\n<link rel="icon" href="data:,">'


def check_report_folder(folder: PathLike) -> None:
    """Raise unless a report can be written in `folder` and would replace nothing but an earlier report."""
    folder = Path(folder)
    check_writable(folder / _PAGES[0])
    taken = [folder / name for name in _PAGES if (folder / name).exists() and not _report_page(folder / name)]
    taken += [folder / name for name in _PICTURE_NAMES if _in_use(folder / name) and not _is_of_report(folder / name)]
    if taken:
        raise FlawlineError(taken[0], "is not from an earlier report and would be written to", "Name a new folder")


def write_report_picture(folder: Path, name: str, content: bytes | str) -> None:
    """Write a picture such as overlays/000001.jpg in a folder that `check_report_folder` has passed."""
    write_file(folder / name, content, durable=False)
    if not (mark := (folder / name).parent / _MARK).exists():
        write_file(mark, _MARK_TEXT, durable=False)


def report_pictures(folder: PathLike, names: list[str]) -> set[str]:
    """Return those of the `names` of a folder's files that a report wrote there. They show no parts to inspect."""
    path = Path(os.path.abspath(folder))
    if path.name not in _PICTURE_NAMES or not _is_of_report(path):
        return set()
    return set(filter(_PICTURE_NAMES[path.name].fullmatch, names))


def _in_use(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def _is_of_report(pictures: Path) -> bool:
    """A folder of pictures is a report's if it is marked, or if a report's page beside it shows pictures from it."""
    address = f'"{pictures.name}/'.encode()
    return os.path.exists(pictures / _MARK) or any(address in _report_page(pictures.parent / name) for name in _PAGES)


def _report_page(path: Path) -> bytes:
    """Return a file's bytes if it is a page of a report, and otherwise none."""
    try:
        content = path.read_bytes()
    except OSError:
        return b""
    return content if _PAGE_SIGNATURE in content else b""
