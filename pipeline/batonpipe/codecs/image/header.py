"""What is known of an image before it is decoded, including its EXIF orientation."""

import struct
from typing import NamedTuple

from batonpipe_executor.api.data import Array

ORIENTATION_TAG = 0x0112
_FLIPS_ROWS = (3, 4, 6, 7)
_FLIPS_COLUMNS = (2, 3, 7, 8)


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


def transposes(orientation: int) -> bool:
    return orientation >= 5


def upright(stored: Array, orientation: int) -> Array:
    rows, columns = (-1 if orientation in group else 1 for group in (_FLIPS_ROWS, _FLIPS_COLUMNS))
    flipped = stored[::rows, ::columns]
    return flipped.swapaxes(0, 1) if transposes(orientation) else flipped


def stored_window(window: Window, orientation: int, height: int, width: int) -> Window:
    """Return where a window of the upright image lies in the stored image of this size."""
    top, left, rows, columns = window
    if transposes(orientation):
        top, left, rows, columns = left, top, columns, rows
    if orientation in _FLIPS_ROWS:
        top = height - top - rows
    if orientation in _FLIPS_COLUMNS:
        left = width - left - columns
    return Window(top, left, rows, columns)


def exif_orientation(exif: bytes) -> int:
    """Return the orientation in an EXIF block. A damaged block means upright, as in viewers."""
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


class Header(NamedTuple):
    """The image as stored. `orientation` is EXIF's, from 1 (upright) to 8."""

    height: int
    width: int
    channels: int
    orientation: int
    is_plain_jpeg: bool = False
    """It is an 8-bit grey or colour JPEG, which libjpeg turns into RGB by itself."""
    is_progressive: bool = False
    scan_end: int = 0
    """The pixel data ends here, in a JPEG with a single Huffman-coded scan."""
    is_suspect: bool = False
    """The single scan is irregular, and only decoding all of it shows if pixels are missing."""
    fault: Exception | None = None
    """Decoding must fail with this error, although the size is known."""
    reduction: int = 1
    """The decoder shrinks the image by this factor, and the size above is that of the result."""


def reductions(sizes: Array, min_size: int) -> tuple[Array, Array]:
    """Return the largest factors of 1, 2, 4 and 8 that leave `min_size`, and the new sizes."""
    shorter = sizes.min(axis=-1, keepdims=True)
    factors: Array = 1 << sum(shorter >= min_size * factor for factor in (2, 4, 8))
    return factors[..., 0], -(-sizes // factors)
