"""Finds the parameter sets that H.264 and HEVC packets may carry, in place of the file's header."""

from collections.abc import Iterator

from .container import Video

HEAD_BYTES = 1 << 13
"""They come before the picture, so this much of a packet holds them."""

# The shift and mask of a unit's type, the types of the two sets, and the header's length field.
_SYNTAX = {"h264": (0, 0x1F, (7, 8), 4), "hevc": (1, 0x3F, (33, 34), 21)}


def parameter_sets(video: Video, packet: bytes | memoryview) -> bytes:
    """Those for the sequence and for pictures, or nothing unless it has both."""
    if video.codec not in _SYNTAX:
        return b""
    shift, mask, kinds, field = _SYNTAX[video.codec]
    header, head = video.stream.codec_context.extradata or b"", bytes(packet[:HEAD_BYTES])
    is_framed = len(header) > field and header[0] == 1
    units = _framed(head, 1 + header[field] % 4) if is_framed else head.split(b"\0\0\1")[1:]
    found = {unit.rstrip(b"\0"): unit[0] >> shift & mask for unit in units if unit}
    sets = sorted(unit for unit, kind in found.items() if kind in kinds)
    return b"".join(sets) if set(kinds) <= set(found.values()) else b""


def _framed(data: bytes, width: int) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        start = at + width
        at = start + int.from_bytes(data[at:start])
        yield data[start:at]
