"""TIFF files. OpenCV misreads many plain layouts: deep planes, white as zero, and colour beside alpha."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO, NamedTuple

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from flawline.core.types import Image

_complaints: ContextVar[list[logging.LogRecord] | None] = ContextVar("complaints", default=None)


def _divert(record: logging.LogRecord) -> bool:
    if (complaints := _complaints.get()) is not None:
        complaints.append(record)
    return complaints is None


tifffile.logger().addFilter(_divert)


@contextmanager
def _collecting_complaints() -> Iterator[list[logging.LogRecord]]:
    """Yield what tifffile logs in this thread meanwhile. That is the only place where it tells of made-up pixels."""
    complaints: list[logging.LogRecord] = []
    with _complaints.set(complaints):
        yield complaints


class TiffLayout(NamedTuple):
    """The size as stored, the EXIF orientation, and whether further images follow that are no previews or masks."""

    width: int
    height: int
    orientation: int
    several_pages: bool


def read_layout(file: BinaryIO) -> TiffLayout:
    """Return what a TIFF's first directory says. A damaged one raises whatever tifffile does."""
    with _collecting_complaints(), tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        others = (other.aspage() for other in tiff.pages if other.offset != page.offset)
        several = any(not (other.is_reduced or other.is_mask) for other in others)
        # ImageJ writes a large stack as one page that is followed by the other frames' pixels.
        several |= page.imagedepth > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1
        orientation = page.tags.valueof("Orientation", 1)
        return TiffLayout(int(page.imagewidth), int(page.imagelength), int(orientation), several)


def decode_tiff(data: bytes) -> Image | None:
    """Return grey or RGB samples as they are stored, with black lowest and without alpha.

    Return None for what OpenCV turns into 8-bit colours rightly: palettes, CMYK, YCbCr and under 8 bits a sample.
    A damaged file raises ValueError, or whatever its codec does.
    """
    with _collecting_complaints() as complaints, tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        plain = page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        if not plain or not isinstance(page.bitspersample, int) or page.bitspersample < 8:
            return None
        # tifffile would fill these with zeros.
        if min(len(page.dataoffsets), len(page.databytecounts)) < np.prod(page.chunked) or 0 in page.dataoffsets:
            raise ValueError("a strip or tile is missing")
        planes, _, height, width, interleaved = page.shaped
        complaints.clear()  # Those so far are of tags that the pixels do not depend on.
        stored = page.asarray(squeeze=False, maxworkers=1)
    if any(complaint.levelno >= logging.ERROR for complaint in complaints):
        raise ValueError("a strip or tile is cut short")
    samples = np.moveaxis(stored, 0, -1).reshape(height, width, planes * interleaved)
    if page.photometric == PHOTOMETRIC.RGB:
        return samples[..., :3]
    grey = samples[..., 0]
    if page.photometric == PHOTOMETRIC.MINISBLACK:
        return grey
    return {"u": 2**page.bitspersample - 1, "i": -1, "f": 1}[grey.dtype.kind] - grey
