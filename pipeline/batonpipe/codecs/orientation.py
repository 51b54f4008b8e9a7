"""EXIF's eight orientations: upright is the stored image flipped, then perhaps transposed."""

import struct
from typing import NamedTuple

from batonpipe_executor.data.batch import Array


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


ORIENTATION_TAG = 0x0112
_FLIPS_ROWS = (3, 4, 6, 7)
_FLIPS_COLUMNS = (2, 3, 7, 8)


def transposes(orientation: int) -> bool:
    return orientation >= 5


def upright(stored: Array, orientation: int) -> Array:
    rows, columns = (-1 if orientation in group else 1 for group in (_FLIPS_ROWS, _FLIPS_COLUMNS))
    flipped = stored[::rows, ::columns]
    return flipped.swapaxes(0, 1) if transposes(orientation) else flipped


def stored_window(window: Window, orientation: int, height: int, width: int) -> Window:
    """Where a window of the upright image lies in the stored one, which has this size."""
    top, left, rows, columns = window
    if transposes(orientation):
        top, left, rows, columns = left, top, columns, rows
    if orientation in _FLIPS_ROWS:
        top = height - top - rows
    if orientation in _FLIPS_COLUMNS:
        left = width - left - columns
    return Window(top, left, rows, columns)


def exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block. A damaged block means upright, as it does to viewers."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (table,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
