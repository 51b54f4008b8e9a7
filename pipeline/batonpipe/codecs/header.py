"""An image's size and orientation, read without decoding it.

JPEG headers are parsed here because opening one with Pillow holds the GIL ten times as long.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.batch import Array

from . import pillow

MAX_PIXELS = 2**29
"""Far above any photo, but it refuses a damaged header before its memory is taken."""

_FRAME = struct.Struct(">BHHB")
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA)
_ORIENTATION_TAG = 0x0112


class Header(NamedTuple):
    """The image as stored. `orientation` is EXIF's, from 1 (upright) to 8."""

    height: int
    width: int
    channels: int
    orientation: int
    is_plain_jpeg: bool = False
    """An 8-bit grey or colour JPEG, which libjpeg turns into RGB by itself."""
    is_progressive: bool = False
    has_end: bool = True


def read_header(data: Array) -> Header:
    if data.dtype != np.uint8 or len(data.shape) != 1:
        raise ValueError(
            f"it needs a file's bytes, but got {data.dtype} of shape {data.shape}. "
            "Pass the first output of a reader."
        )
    header = _jpeg_header(data.data)
    if header is None:
        height, width, channels, exif = pillow.inspect(data)
        header = Header(height, width, channels, exif if isinstance(exif, int) else _turn(exif))
    if header.height * header.width > MAX_PIXELS:
        raise ValueError(
            f"the image claims {header.width} x {header.height} pixels, more than the limit of "
            f"{MAX_PIXELS:,}. Scale it down, or remove it from the dataset."
        )
    return header


def _jpeg_header(data: Any) -> Header | None:
    """None for anything but a regular JPEG, which leaves odd ones and the errors to Pillow."""
    if data[:2] != b"\xff\xd8":
        return None
    at, orientation = 2, 0
    try:
        while data[at] == 0xFF:
            marker, length = data[at + 1], data[at + 2] << 8 | data[at + 3]
            if marker in _SEQUENTIAL or marker in _PROGRESSIVE:
                bits, height, width, channels = _FRAME.unpack(bytes(data[at + 4 : at + 10]))
                if bits != 8 or channels not in (1, 3) or not height or not width:
                    return None
                has_end = data[-2:] == b"\xff\xd9" or b"\xff\xd9" in bytes(data[at:])
                progressive = marker in _PROGRESSIVE
                return Header(height, width, channels, orientation or 1, True, progressive, has_end)
            if marker == 0xE1 and not orientation and data[at + 4 : at + 10] == b"Exif\0\0":
                orientation = _turn(bytes(data[at + 4 : at + 2 + length]))
            at += 1 if marker == 0xFF else 2 + length
    except (IndexError, struct.error):
        pass
    return None


def _turn(exif: bytes) -> int:
    """The orientation in an EXIF block. A damaged block means upright, as it does to viewers."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (table,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
