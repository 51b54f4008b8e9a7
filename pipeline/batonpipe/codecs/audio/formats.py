"""Tells a sound file's format, and whether all of the file is there.

libsndfile takes most cut files for short ones, and steps over damage in Ogg and MP3 streams.
"""

import re
import struct
import zlib
from typing import Literal, NamedTuple

from ..errors import FileError


class SoundError(FileError):
    pass


def damaged(kind: str, evidence: str) -> SoundError:
    return SoundError(f"the {kind} file is truncated or damaged: {evidence}")


class Inspected(NamedTuple):
    kind: str
    content: bytes
    """These are the bytes to give to the decoder."""
    frames: int | None = None
    """This is the number of frames, for formats in which the decoder would only guess it."""
    sound: slice | None = None
    """This is where the sound lies in a format that is made of chunks."""


class _Chunks(NamedTuple):
    """A format made of chunks: where the first lies, how each starts, and which holds the sound."""

    kind: str
    first: int
    head: struct.Struct
    sound: bytes
    alignment: int = 2
    counts_head: bool = False


_CHUNKED = {
    b"RIFF": _Chunks("WAV", 12, struct.Struct("<4sI"), b"data"),
    b"RF64": _Chunks("WAV", 12, struct.Struct("<4sI"), b"data"),
    b"RIFX": _Chunks("WAV", 12, struct.Struct(">4sI"), b"data"),
    b"riff": _Chunks("Wave64", 40, struct.Struct("<4s12xq"), b"data", 8, True),
    b"FORM": _Chunks("AIFF", 12, struct.Struct(">4sI"), b"SSND"),
    b"caff": _Chunks("CAF", 8, struct.Struct(">4sq"), b"data", 1),
}
_OGG_PAGE = struct.Struct("<4sxB8xIIIB")
_OGG_FIRST, _OGG_LAST = 2, 4
_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
# These are the kilobits per second of each bitrate index, keyed by (is MPEG-1, layer).
_BITRATES = {
    (True, 1): range(0, 449, 32),
    (True, 2): (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (0, 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
    (False, 3): (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}
_AFTER_MP3 = re.compile(rb"\0*+(\Z|TAG|APETAGEX|LYRICSBEGIN|ID3)")


def inspect(content: bytes) -> Inspected:
    """Raise if the file is of no known format, or is seen to be cut or damaged."""
    while content[:3] == b"ID3" and len(content) >= 10:
        size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(content[9:5:-1]))
        content = content[size + (20 if content[5] & 0x10 else 10) :].lstrip(b"\0")
        if not content:
            raise damaged("sound", "nothing follows its ID3 tag")
    magic = content[:4]
    if magic == b"fLaC":  # It states its length, and its frames have checksums.
        return Inspected("FLAC", content)
    if magic in _CHUNKED:
        form = _CHUNKED[magic]
        return Inspected(form.kind, content, sound=_sound_chunk(content, form))
    if magic == b"OggS":
        return Inspected("Ogg", content[: _ogg_length(content)])
    if magic in (b".snd", b"dns."):
        order: Literal["big", "little"] = "big" if magic == b".snd" else "little"
        start, size = (int.from_bytes(content[at : at + 4], order) for at in (4, 8))
        _check_size("AU", size, len(content) - start)
        return Inspected("AU", content)
    if magic == b"NIST":
        stated = re.search(rb"\nsample_count -i (\d{1,18})", content[:1024])
        return Inspected("SPHERE", content, int(stated[1]) if stated else None)
    if _mp3_frame(content[:3]):
        return _mp3(content)
    if not content:
        raise SoundError("the file is empty")
    raise SoundError(
        f"the file starts with {str(content[:12])[1:]}, which is no sound format that batonpipe "
        "reads",
        "If it is sound, convert it to WAV, FLAC, Ogg or MP3.",
    )


def _sound_chunk(content: bytes, form: _Chunks) -> slice:
    at, head = form.first, form.head
    while at + head.size <= len(content):
        name, size = head.unpack_from(content, at)
        at, size = at + head.size, size - head.size * form.counts_head
        if name == form.sound:
            if content[:4] == b"RF64" and content[12:16] == b"ds64":
                size = int.from_bytes(content[28:36], "little")
            # An AIFF file that was written to a pipe has a size of 0, and is read to its end.
            is_blank = size == 0 and form.kind != "AIFF"
            if is_blank and not re.match(rb"\Z|[A-Za-z][\w ]{3}", content[at : at + 4]):
                raise damaged(form.kind, "its header counts no sound, as if it was never finished")
            _check_size(form.kind, size, len(content) - at)
            return slice(at, at + size)
        if size < 0:
            break
        at += size + -size % form.alignment
    raise damaged(form.kind, "it ends before its sound begins")


def _check_size(kind: str, stated: int, present: int) -> None:
    # Programs that write to a pipe cannot go back, and leave about the largest size in the header.
    is_open = stated == 0xFFFFFFFF or 0x7FFFEF00 <= stated <= 0x80000000 or stated >= 2**63 - 64
    if stated > present and not is_open:
        raise damaged(kind, f"it holds {max(present, 0):,} of its {stated:,} bytes of sound")


def _ogg_length(content: bytes) -> int:
    """Check each page, and return where the stream ends."""
    # Ogg's checksum is zlib's with the bits of everything in reverse order.
    mirrored, at, expected = memoryview(content.translate(_REVERSED)), 0, None
    while at + _OGG_PAGE.size <= len(content):
        magic, flags, stream, number, checksum, parts = _OGG_PAGE.unpack_from(content, at)
        body = at + _OGG_PAGE.size + parts
        end = body + sum(content[body - parts : body])
        found = zlib.crc32(bytes(4), zlib.crc32(mirrored[at : at + 22], 0xFFFFFFFF))
        found = zlib.crc32(mirrored[at + 26 : end], found) ^ 0xFFFFFFFF
        if end > len(content):
            break
        if magic != b"OggS" or found.to_bytes(4).translate(_REVERSED) != checksum.to_bytes(4)[::-1]:
            raise damaged("Ogg", f"the page at byte {at:,} fails its checksum")
        if (at and flags & _OGG_FIRST) or (flags & _OGG_LAST and content[end : end + 4] == magic):
            raise SoundError("the Ogg file holds several streams", "Give each a file of its own.")
        if expected not in (None, (stream, number)):
            raise damaged("Ogg", f"a page is missing at byte {at:,}")
        if flags & _OGG_LAST:
            return int(end)
        at, expected = end, (stream, number + 1)
    raise damaged("Ogg", "it ends before its last page")


def _mp3_frame(head: bytes) -> tuple[int, int, int] | None:
    """Return a frame's size, values per channel and sample rate, from its first three bytes."""
    if len(head) < 3 or head[0] != 0xFF or head[1] < 0xE0:
        return None
    version, layer = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3)
    speed, clock, padding = head[2] >> 4, head[2] >> 2 & 3, head[2] >> 1 & 1
    if version == 1 or layer == 4 or speed in (0, 15) or clock == 3:
        return None
    rate = (44100, 48000, 32000)[clock] // {3: 1, 2: 2, 0: 4}[version]
    values, slot = (384, 4) if layer == 1 else (576 if layer == 3 and version != 3 else 1152, 1)
    slots = values * 125 * _BITRATES[version == 3, layer][speed] // (rate * slot)
    return (slots + padding) * slot, values, rate


def _mp3(content: bytes) -> Inspected:
    first = _mp3_frame(content[:3])
    assert first is not None
    known: dict[bytes, int] = {}
    at = count = 0
    while True:
        if (size := known.get(head := content[at : at + 3])) is None:
            if (frame := _mp3_frame(head)) is None or frame[1:] != first[1:]:
                break
            size = known[head] = frame[0]
        at, count = at + size, count + 1
    if at > len(content):
        raise damaged("MP3", "it ends in the middle of a frame")
    if not _AFTER_MP3.match(content, at):
        raise damaged("MP3", f"no frame starts at byte {at:,}")
    tag = re.search(rb"\0\0(?:Xing|Info)\0\0\0(.)(....)", content[:52], re.DOTALL)
    if tag and tag[1][0] & 1:
        if (stated := int.from_bytes(tag[2])) != count - 1:
            raise damaged("MP3", f"it has {count - 1:,} frames, and its header counts {stated:,}")
        return Inspected("MP3", content[:at])
    # The decoder guesses the length from the file's size and the first frame's, and stops there.
    longer = content[:at].ljust((count + 1) * (first[0] + 4), b"\0")
    return Inspected("MP3", longer, (count - bool(tag)) * first[1])
