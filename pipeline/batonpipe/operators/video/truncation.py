"""Compares a file's size with what its container says, since FFmpeg just stops at a cut."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .container import Video, VideoError

_MOST_PARTS = 64
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_IN_CLUSTER = frozenset(
    map(bytes.fromhex, ["e7", "a3", "a0", "a7", "ab", "af", "bf", "ec", "5854"])
)


def check_whole(video: Video) -> None:
    walk = _WALKS.get(video.format)
    least = max((part[-1] for part in walk(video)), default=0) if walk else 0
    # Two packets start with the sync byte.
    if video.format == "mpegts" and video.peek(0, 189)[::188] == b"GG":
        least = -(-video.size // 188) * 188
    if video.format == "dv":
        frame = 144_000 if video.peek(3, 1) >= b"\x80" else 120_000  # These are for PAL and NTSC.
        least = -(-video.size // frame) * frame
    check_size(video, least)


def check_size(video: Video, least: int) -> None:
    if video.size < least:
        raise VideoError(
            f"the video is cut short: it has {video.size:,} of {least:,} bytes or more."
        )


def boxes(video: Video) -> Iterator[tuple[bytes, int]]:
    """Yield the names and ends of an MP4 file's first outer boxes that hold its video."""
    at = 0
    for _ in range(_MOST_PARTS):
        head = video.peek(at, 16)
        size = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if size < 8:  # It runs to the end of the file.
            return
        at += size
        if head[4:8] in (b"moov", b"moof", b"mdat"):  # Cameras append things that are no boxes.
            yield head[4:8], at


def _chunks(video: Video) -> Iterator[tuple[bytes, int]]:
    at = 0
    while (head := video.peek(at, 8)).startswith(b"RIFF"):
        size = int.from_bytes(head[4:], "little")
        if size in (0, 2**32 - 1):  # It was written as a stream.
            return
        yield b"RIFF", at + 8 + size
        at += 8 + size + size % 2


def _pages(video: Video) -> Iterator[tuple[bytes, int]]:
    at = 0
    while (head := video.peek(at, 27 + 255)).startswith(b"OggS"):
        table = 27 + sum(head[26:27])
        at += table + sum(head[27:table])
        yield b"OggS", at


def _ivf_frames(video: Video) -> Iterator[tuple[bytes, int]]:
    at = 32
    while head := video.peek(at, 4):
        at += 12 + int.from_bytes(head, "little")
        yield b"frame", at


def _asf_header(video: Video) -> Iterator[tuple[bytes, int]]:
    _, _, fields = video.peek(0, 1 << 16).partition(_ASF_PROPERTIES)
    if len(fields) > 72 and not fields[72] & 1:  # Otherwise it was written as a stream.
        yield b"file", int.from_bytes(fields[24:32], "little")


def _elements(video: Video, at: int = 0, end: int = 2**63) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name, start and end of Matroska elements. One that cannot be parsed is named b"".

    An element of unknown size, as live recordings have, gives its contents in its place.
    """
    while at < min(end, video.size):
        head = video.peek(at, 16).ljust(18, b"\0")
        named = 9 - head[0].bit_length()
        width = 9 - head[named].bit_length()
        if named > 4 or width > 8:
            yield b"", at, at
            return
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(head[named : named + width]) & unknown
        at += named + width
        if size != unknown:
            yield head[:named], at, at + size
            at += size


def _segment(video: Video) -> Iterator[tuple[bytes, int, int]]:
    return (each for each in itertools.islice(_elements(video), 3) if each[0] == _SEGMENT)


def _outer_elements(video: Video) -> Iterator[tuple[bytes, int, int]]:
    for each in _elements(video):
        yield each
        if each[0] == _SEGMENT:  # What follows it is no part of the video.
            return


_WALKS: dict[str, Callable[[Video], Iterator[Any]]] = {
    "mov": boxes,
    "avi": _chunks,
    "matroska": _outer_elements,
    "ogg": _pages,
    "ivf": _ivf_frames,
    "asf": _asf_header,
}


def check_blocks(video: Video) -> None:
    """Raise if Matroska blocks are damaged. FFmpeg would skip them, which looks like a pause."""
    for _, first, last in _segment(video):
        for name, start, end in _elements(video, first, last):
            blocks = _elements(video, start, end) if name == _CLUSTER else ()
            is_sound = all(inner in _IN_CLUSTER and stop <= end for inner, _, stop in blocks)
            if not is_sound or end > last or not (len(name) == 4 or name in _IN_CLUSTER):
                raise VideoError(f"the video is damaged after byte {start:,}, and lacks frames.")
