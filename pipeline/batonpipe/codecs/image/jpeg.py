"""Reads a JPEG's size and orientation from its markers, and finds the damage that shows in them.

A window's decode stops at its last row, so this walk over the whole file is what makes a bad file
fail whichever window is drawn. It is compiled, because it runs for every photo.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ...kernels.common.jit import brief_jit, inner_jit, jit
from ...kernels.common.simd import pointer_to
from ..errors import ImageError, damaged, lacking
from .header import Header, exif_orientation

MAX_SCANS = 256
"""Encoders write about ten. Each costs a pass over the image, and can be as small as 12 bytes."""

_TABLES, _RESTART, _START, _END, _SCAN, _APP1 = 0xC4, 0xD0, 0xD8, 0xD9, 0xDA, 0xE1
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1, 0xC9), (0xC2, 0xCA)
_FRAME = struct.Struct(">BxxBHHB")
_EXIF = tuple(b"Exif\0\0")
_BLOCK = 256


def read_header(data: Array) -> Header:
    markers = _walk(data.ctypes.data, len(data))
    frame, exif, parts, scans, has_end, end, is_regular, has_hole = markers
    if not frame:
        raise damaged("JPEG", "its header gives no size")
    kind, bits, height, width, channels = _FRAME.unpack_from(data.data, frame + 1)
    if not height or not width or channels not in (1, 3, 4):
        raise damaged("JPEG", f"its header gives {width} x {height} pixels of {channels} channels")
    orientation = _orientation(data, exif) if exif else 1
    is_progressive = kind in _PROGRESSIVE
    is_single = kind <= 0xC1 and parts == channels
    fault = None
    if bits != 8:
        fault = lacking(f"{bits}-bit JPEG")
    elif scans > MAX_SCANS:
        problem = f"the JPEG has {scans:,} scans, more than the limit of {MAX_SCANS}"
        fault = ImageError(problem, "Save it again.")
    elif not has_end and not is_single:
        fault = damaged("JPEG", "it has no end marker")
    elif has_hole and is_single:
        fault = damaged("JPEG", "part of it is overwritten with zeros")
    elif kind <= 0xC2 and height * width > 1024 * len(data):  # A Huffman code has a bit or more.
        fault = damaged("JPEG", f"{len(data):,} bytes cannot hold {width} x {height} pixels")
    is_plain = channels != 4 and (is_progressive or kind in _SEQUENTIAL)
    single_scan = (end if is_single else 0), (is_single and not is_regular)
    return Header(
        height, width, channels, orientation, is_plain, is_progressive, *single_scan, fault
    )


def _orientation(data: Array, exif: int) -> int:
    (length,) = struct.unpack_from(">H", data.data, exif + 2)
    return exif_orientation(data[exif + 4 : exif + 2 + length].tobytes())


def plain_headers(files: Sequence[Array], spans: Array, adjusts: bool) -> tuple[Array, Array]:
    """Return the files' sizes, which are 0 unless a file is plain, and which are progressive.

    `spans` has each file's address and length. A plain file needs no rotation, and `read_header`
    finds nothing in it that is faulty or suspect.
    """
    found = np.zeros((len(spans), 4), np.int64)
    _walk_all(spans, found)
    for index in np.flatnonzero(found[:, 3]).tolist() if adjusts else ():
        if _orientation(files[index], found.item(index, 3)) != 1:
            found[index] = 0
    return found[:, :2], found[:, 2]


def for_pillow(data: Array, header: Header) -> bytes:
    """Return a file of one scan in a form whose missing pixels Pillow reports.

    At a marker it would paint the rest grey, but when the bytes run out it raises. So the marker
    gives way to as much filler as libjpeg reads ahead.
    """
    has_marker = data[header.scan_end :].any()
    return bytes(data.data[: header.scan_end]) + (b"\xff\x00" * 8 if has_marker else b"")


@inner_jit
def _byte(data: Any, at: int) -> Any:
    return np.int64(data[at])


@inner_jit
def _next_marker(address: int, size: int, at: int) -> int:
    """Return where the next marker starts, or `size` if there is none."""
    while at < size - 1:
        block, length = pointer_to(address + at, np.uint8(0)), min(_BLOCK, size - 1 - at)
        found = False
        for i in range(length):  # Without an early exit, this compiles to vector code.
            found |= (block[i] == 0xFF) & (block[i + 1] != 0)
        if found:
            for i in range(length):
                if block[i] == 0xFF and 0 < block[i + 1] < 0xFF:
                    return at + i
        at += _BLOCK
    return size


@inner_jit
def _first_ac_symbol(data: Any, at: int, end: int) -> Any:
    """Return the symbol of the all-zero code in the first AC table, or -1 if it is not here."""
    while at + 17 < end:
        if data[at] == 0x10:
            return _byte(data, at + 17)
        codes = 0
        for i in range(at + 1, at + 17):
            codes += _byte(data, i)
        at += 17 + codes
    return -1


@inner_jit
def _find_zeros(data: Any, start: int, end: int) -> tuple[int, bool]:
    """Return the end without trailing zeros, and whether a whole block before that is zero."""
    last = end
    while last > start and data[last - 1] == 0:
        last -= 1
    has_hole = False
    for block in range(start, last - _BLOCK, _BLOCK):
        at = block
        while at < block + _BLOCK and data[at] == 0:
            at += 1
        has_hole |= at == block + _BLOCK
    return last, has_hole


@brief_jit
def _walk(address: int, size: int) -> tuple[int, int, int, int, bool, int, bool, bool]:
    """Visit the markers as libjpeg does, up to the end marker.

    Returns where the frame and EXIF segments are (or 0), the channels in the first scan, the number
    of scans and whether there is an end marker. Then, of the first scan: where it ends, whether
    only restarts in order lie between it and the end marker, and whether it has a hole of zeros.
    """
    data = pointer_to(address, np.uint8(0))
    frame = exif = parts = scans = start = restarts = 0
    end, has_end, is_regular, is_flat = size, False, True, False
    at = _next_marker(address, size, min(2, size))
    while at < size and not has_end:
        marker, after = _byte(data, at + 1), at + 2
        has_end = marker == _END
        if scans and _RESTART <= marker < _START:
            is_regular &= marker == _RESTART + restarts % 8
            restarts += 1
        elif scans:
            end = min(end, at)
            is_regular &= has_end
        if marker >= 0xC0 and not _RESTART <= marker <= _END and at + 4 < size:
            after += _byte(data, at + 2) * 256 + _byte(data, at + 3)
            if marker == _SCAN:
                if not scans:
                    parts, start = _byte(data, at + 4), after
                scans += 1
            elif scans or after > size or at + 10 > size:
                pass
            elif marker == _TABLES:
                symbol = _first_ac_symbol(data, at + 4, after)
                if symbol >= 0:
                    is_flat = symbol == 0  # Symbol 0 ends a block, as in a nearly empty image.
            elif marker < _RESTART and marker != 0xC8 and marker != 0xCC:
                frame = frame or at
            elif marker == _APP1 and not exif:
                exif = at
                for i in range(6):
                    exif *= data[at + 4 + i] == _EXIF[i]
        if not has_end:
            at = _next_marker(address, size, after)
    trimmed, has_hole = _find_zeros(data, start, end)
    # A last block can end in some zeros. More are padding or a failed download, and no pixels.
    trimmed = end if is_flat and has_end else min(trimmed + (32 if has_end else 2), end)
    is_regular &= has_end and trimmed == end
    return frame, exif, parts, scans, has_end, trimmed, is_regular, has_hole and not is_flat


@jit
def _walk_all(spans: Any, found: Any) -> None:
    """Store each plain file's height, width, whether it is progressive, and its EXIF offset."""
    for number in range(len(spans)):
        address, size = spans[number, 0], spans[number, 1]
        data = pointer_to(address, np.uint8(0))
        if size < 2 or _byte(data, 0) * 256 + _byte(data, 1) != 0xFF00 + _START:
            continue
        at, exif, parts, scans, has_end, _, is_regular, has_hole = _walk(address, size)
        if not at:
            continue
        kind, bits, channels = data[at + 1], data[at + 4], data[at + 9]
        height = _byte(data, at + 5) * 256 + _byte(data, at + 6)
        width = _byte(data, at + 7) * 256 + _byte(data, at + 8)
        is_single = (kind <= 0xC1) & (parts == channels) & (is_regular > has_hole)
        is_plain = (is_single | (kind == 0xC2)) & (bits == 8) & (channels | 2 == 3) & has_end
        if is_plain & (scans <= MAX_SCANS) & (height * width > 0) & (height * width <= 1024 * size):
            found[number, 0], found[number, 1] = height, width
            found[number, 2], found[number, 3] = kind == 0xC2, exif
