"""Reads a FLAC file's header, and decodes ordinary 16-bit files with our own kernel."""

import functools
from typing import NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array

from .formats import SoundError, damaged

_MOST_VALUES = 1 << 28  # Memory is allocated on the header's word alone, so its claim is limited.


class FlacHeader(NamedTuple):
    rate: int
    channels: int
    frames: int
    start: int


def read_header(content: bytes) -> FlacHeader | None:
    """Return the header, or None unless the file has 16 bits and states a modest length."""
    facts = int.from_bytes(content[18:26])
    rate, channels, frames = facts >> 44, (facts >> 41 & 7) + 1, facts & (1 << 36) - 1
    is_plain = content[4:8] in (b"\0\0\0\x22", b"\x80\0\0\x22") and facts >> 36 & 31 == 15
    if not (is_plain and rate and 0 < frames * channels <= _MOST_VALUES):
        return None
    at = 4
    while at < len(content):
        is_last, at = content[at] & 0x80, at + 4 + int.from_bytes(content[at + 1 : at + 4])
        if is_last:
            return FlacHeader(rate, channels, frames, at)
    return None


def decode(content: bytes, header: FlacHeader) -> Array | None:
    """Return the sound as (frames, channels) in int16, or None if the kernel gives up."""
    from ...kernels.audio.flac_cpu import JOINED, LONGEST_BLOCK, MOST_WEIGHTS, decode_frames

    _, channels, frames, start = header
    padded, sound = np.frombuffer(content + bytes(8), np.uint8), np.empty((frames, channels), "i2")
    scratch = np.empty(channels * (LONGEST_BLOCK + MOST_WEIGHTS), np.int64)
    file, *addresses = (each.ctypes.data for each in (padded, sound, scratch, _checksums()))
    found = decode_frames((file, len(content)), start, channels, frames, *addresses)
    if found == JOINED:
        raise SoundError("the FLAC file holds several streams", "Give each a file of its own.")
    if 0 <= found < frames:
        raise damaged("FLAC", f"it breaks off after {found:,} of its {frames:,} frames")
    return sound if found == frames else None


@functools.cache
def _checksums() -> Array:
    rows, sums = [], np.arange(256) << 8
    for _ in range(4):
        for _ in range(8):
            sums = sums << 1 ^ (sums >> 15) * 0x18005
        rows.append(sums)
    return np.array(rows, np.uint16)
