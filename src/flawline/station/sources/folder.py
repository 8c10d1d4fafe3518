"""A watched folder."""

import hashlib
import os
import threading
import time
from contextlib import suppress

from flawline.core.errors import FlawlineError
from flawline.core.folders import files_under
from flawline.imaging.decode import LISTED_SUFFIXES, decode_image, read_encoded
from flawline.station.config import FolderSettings
from flawline.station.line import Line, Part

_LOOK_SECONDS = 0.1
_PATIENCE = 20
"""A file that is not a whole image is waited for this many settling times before it is an error."""
Stamp = tuple[int, int, int]


def _stamps(folder: str) -> dict[str, Stamp]:
    stamps = {}
    for file in files_under(folder):
        with suppress(OSError):
            if file.lower().endswith(LISTED_SUFFIXES):
                facts = os.stat(file)
                stamps[file] = facts.st_mtime_ns, facts.st_size, facts.st_ctime_ns
    return stamps


def watch_folder(line: Line, settings: FolderSettings, stop: threading.Event) -> None:
    """Inspect each version of each file once, oldest first. Its key is stored with its result, so restarts are safe."""
    since: dict[tuple[str, Stamp], float | None] = {}
    while not stop.is_set():
        began = time.monotonic()
        try:
            stamps = _stamps(settings.path)
            line.troubles.pop("folder", None)
        except FlawlineError as error:
            line.troubles["folder"], stamps = str(error), {}
        since = {version: since.get(version, began) for version in sorted(stamps.items(), key=lambda item: item[1])}
        # A folder of many thousand files is looked at less often, so that looking takes at most a fifth of a core.
        pause = max(_LOOK_SECONDS, 4 * (time.monotonic() - began))
        for (file, stamp), seen in since.items():
            if seen is not None and (still := (began - seen) / settings.settle_seconds) >= 1 and not stop.is_set():
                since[file, stamp] = None if _inspected(line, file, stamp, still >= _PATIENCE) else seen
        stop.wait(pause)


def _inspected(line: Line, file: str, stamp: Stamp, last_chance: bool) -> bool:
    content: bytes | str = b""
    pixels = None
    try:
        content = read_encoded(file)
        key = f"{file!a} {stamp[0]} {hashlib.sha256(content).hexdigest()[:16]}"
        if line.records.has(key):
            return True
        if os.stat(file).st_mtime_ns != stamp[0]:
            return False
        pixels = decode_image(content, file)
    except (FlawlineError, OSError) as error:
        if not last_chance:
            return False
        content, key = content or str(error), f"{file!a} {stamp[0]} unreadable"
        if line.records.has(key):
            return True
    name = file.encode(errors="replace").decode()
    part = Part(content, "folder", name, os.path.splitext(os.path.basename(name))[0], key, pixels=pixels)
    return line.submit(part, wait=True).result()["id"] is not None
