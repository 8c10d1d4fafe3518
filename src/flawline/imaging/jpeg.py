"""JPEG files, decoded strictly.

libjpeg makes up the pixels that damaged data do not give, and only warns. OpenCV passes those warnings over.
"""

import re
from contextlib import suppress
from typing import NamedTuple

import simplejpeg

from flawline.core.types import Image

START = b"\xff\xd8"
_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xfe]")
_JFIF, _HUFFMAN_TABLES, _SCAN = 0xE0, 0xC4, 0xDA
_END_OF_SCAN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]|\Z")
_END_OF_BLOCK = b"\0"
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_ALL_COEFFICIENTS = bytes((0, 63, 0))
_DAMAGE = re.compile("Corrupt JPEG data|Premature end|Inconsistent progression")
"""How libjpeg's warnings about compressed data begin (jerror.h)."""
_LAST_ZEROS = 2
"""Of the zero bytes before the end marker, this many may be the last block's own."""
_LOST_SECTOR = bytes(256)
"""A disk or a copy loses 512 bytes or more at a time, and leaves zeros."""


class _Layout(NamedTuple):
    """The header's segments, each with its marker, up to that of the first scan; and all that follows."""

    segments: list[bytes]
    scans: bytes

    @classmethod
    def of(cls, data: bytes) -> _Layout:
        segments = []
        position = len(START)
        while marker := _MARKER.search(data, position):
            position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
            segments.append(data[marker.start() : position])
            if marker[0][1] == _SCAN:
                return cls(segments, data[position:])
        raise ValueError("it has no scan")

    @property
    def sequential(self) -> bool:
        return any(segment[1] in _SEQUENTIAL_FRAMES for segment in self.segments)


def decode_jpeg(data: bytes) -> Image | None:
    """Return the grey or RGB pixels as they are stored, or None for a rare layout, such as CMYK, that OpenCV reads.

    Raise ValueError if the compressed data hold too few or too many blocks, or zeros that no picture gives.
    """
    layout = _Layout.of(data)
    if _LOST_SECTOR in layout.scans and _zeros_are_no_picture(layout):
        # Zeros may decode to just as many blocks as were lost, and then libjpeg notices nothing.
        first_scan = _END_OF_SCAN.split(layout.scans, maxsplit=1)[0]
        if _LOST_SECTOR in first_scan.rstrip(b"\0"):
            raise ValueError("some of its data are overwritten with zeros")
    else:
        with suppress(ValueError):
            return _decode_strictly(data)
    # libjpeg reports only its first warning, so a harmless one must be removed to see whether others follow.
    try:
        return _decode_strictly(_tidied(layout))
    except ValueError as error:
        if _DAMAGE.search(str(error)):
            raise
        return None


def _decode_strictly(data: bytes) -> Image | None:
    space = simplejpeg.decode_jpeg_header(data)[2]
    if space == "Gray":
        return simplejpeg.decode_jpeg(data, "GRAY", strict=True)[..., 0]
    pixels: Image = simplejpeg.decode_jpeg(data, "RGB", strict=True)
    return None if space in ("CMYK", "YCCK") else pixels


def _zeros_are_no_picture(layout: _Layout) -> bool:
    """Return whether zero bits mean blocks whose coefficients are all alike. Otherwise they mean a flat area."""
    if not layout.sequential:
        return False
    # A table is its class and number, 16 counts of codes, and the symbols, of which the first has the code of zeros.
    first_symbols = {}
    for segment in layout.segments:
        tables = segment[4:] if segment[1] == _HUFFMAN_TABLES else b""
        while tables:
            first_symbols[tables[0]] = tables[17:18]
            tables = tables[17 + sum(tables[1:17]) :]
    ac_table_of_first_component = 0x10 | (layout.segments[-1][6] & 0x0F)
    return first_symbols.get(ac_table_of_first_component) != _END_OF_BLOCK


def _tidied(layout: _Layout) -> bytes:
    """Return the file without the quirks of cameras that libjpeg warns of, and that change no pixel.

    They are bytes between the header's segments, an unknown JFIF version, a sequential scan that does not state its
    coefficients, and zeros that pad the data before the end marker.
    """
    *header, scan = (segment for segment in layout.segments if segment[1] != _JFIF)
    if layout.sequential:
        scan = scan[:-3] + _ALL_COEFFICIENTS
    scans, end, _ = layout.scans.partition(_END)
    return b"".join([START, *header, scan, scans[: len(scans.rstrip(b"\0")) + _LAST_ZEROS], end])
