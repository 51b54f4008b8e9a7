"""The chunks of a PNG: Pillow checks no sums on pixel data, and misses EXIF that follows it."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

from ..errors import damaged

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ESSENTIAL = (b"IHDR", b"PLTE", b"IDAT")
_END = b"\0\0\0\0IEND\xaeB`\x82"
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def essentials(content: bytes) -> bytes:
    """Return the file without its metadata, which Pillow may refuse if it is large or damaged."""
    kept = [chunk for name, chunk in _chunks(content) if name in _ESSENTIAL]
    return b"".join([SIGNATURE, *kept, _END])


def exif(content: bytes) -> bytes:
    return next((bytes(chunk[8:-4]) for name, chunk in _chunks(content) if name == b"eXIf"), b"")


def verify(content: bytes) -> None:
    for name, chunk in _chunks(content):
        if name in (*_ESSENTIAL, b"eXIf") and zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
            raise damaged("PNG", f"the checksum of its {name.decode()} chunk is wrong")


def verify_rows(content: bytes, image: Any) -> None:
    """Raise if the pixel data ends early but cleanly, where Pillow leaves the last rows at zero."""
    width, height, bits, kind = struct.unpack_from(">IIBB", content, 16)
    rows = (image.crop((0, y, width, y + 1)) for y in range(max(height - 2, 0), height))
    if all(row.tobytes().strip(b"\0\xff") for row in rows):
        return
    needed = height * (1 + (width * bits * _CHANNELS[kind] + 7) // 8)
    stream = b"".join(chunk[8:-4] for name, chunk in _chunks(content) if name == b"IDAT")
    if len(zlib.decompressobj().decompress(stream, needed)) < needed:
        raise damaged("PNG", "it has fewer rows than its header gives")


def _chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's name, and as many of its bytes as the file has."""
    at, view = len(SIGNATURE), memoryview(content)
    while at + 8 <= len(content):
        length, name = struct.unpack_from(">I4s", content, at)
        if name == b"IEND":
            return
        yield name, view[at : at + length + 12]
        at += length + 12
