"""Decodes sound with the libsndfile that soundfile loads, unless a quicker way applies.

soundfile's own reader of memory calls back into Python for every few kilobytes, which takes the GIL
each time. So this calls the library's stable C interface.
"""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array, DType

from . import flac
from .formats import SoundError, damaged, inspect

MOST_VALUES = 2**31 - 1
_READ, _UNKNOWN_LENGTH = 0x10, 2**63 - 1
_FIRST_BLOCK = 1 << 24  # A header may claim any length, so memory grows with what is decoded.
_ENCODING, _PCM_16, _FLOAT_ENCODINGS = 0xFFFF, 0x02, (0x06, 0x07, 0x60, 0x64, 0x80, 0x81, 0x82)
_FLOAT32 = np.dtype(np.float32)
_WAV_HEAD = struct.Struct("<4s4x8sIHHI4xHH")
_File = ctypes.c_int64 * 3


class _Info(ctypes.Structure):
    _fields_ = (
        ("frames", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("rate", "channels", "format", "sections", "seekable")),
    )


class _Libsndfile(NamedTuple):
    callbacks: ctypes.Array[ctypes.c_int64]
    open: Callable[..., int | None]
    read: dict[str, Callable[..., int]]
    error: Callable[..., int]
    reason: Callable[..., bytes]
    close: Callable[..., int]


def require_soundfile() -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise ImportError(
            f"decoding sound needs the package soundfile ({error}). Install batonpipe[audio]."
        ) from error
    return soundfile


@functools.cache
def library() -> _Libsndfile:
    from ...kernels.io.memory_file import CALLBACKS

    soundfile = require_soundfile()

    def find(name: str) -> int:
        return int(soundfile._ffi.cast("uintptr_t", getattr(soundfile._snd, name)))

    pointer, count, number = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
    read = ctypes.CFUNCTYPE(count, pointer, pointer, count)
    with_gil = ctypes.PYFUNCTYPE  # Getting the GIL back would take longer than these calls.
    names = {"float32": "float", "int16": "short", "int32": "int"}
    return _Libsndfile(
        (count * len(CALLBACKS))(*(each.address if each else 0 for each in CALLBACKS)),
        ctypes.CFUNCTYPE(pointer, pointer, number, pointer, pointer)(find("sf_open_virtual")),
        {np.dtype(ours).char: read(find(f"sf_readf_{theirs}")) for ours, theirs in names.items()},
        with_gil(number, pointer)(find("sf_error")),
        with_gil(ctypes.c_char_p, number)(find("sf_error_number")),
        with_gil(number, pointer)(find("sf_close")),
    )


def decode(content: bytes, dtype_for: Callable[[int, int], DType]) -> tuple[Array, int]:
    """Return the sound as (frames, channels), and its rate. `dtype_for` chooses the type.

    Sound that is stored as floats stays float32, since libsndfile neither scales nor clamps those.
    16-bit sound may stay int16, and read-only, for `Widened` to convert.
    """
    kind, content, counted, chunk = inspect(content)
    if chunk and (plain := _plain_wav(content, chunk)):
        return plain
    if kind == "FLAC" and (header := flac.read_header(content)):
        found = flac.decode(content, header)
        if found is not None:
            return found, header.rate
    api, info = library(), _Info()
    address = ctypes.cast(ctypes.c_char_p(content), ctypes.c_void_p).value or 0
    file = _File(address, len(content), 0)
    handle = api.open(api.callbacks, _READ, ctypes.byref(info), file)
    if not handle:  # The library keeps its reason in a global, which other threads overwrite.
        raise SoundError(
            f"the {kind} file has a damaged header, or an encoding that libsndfile lacks"
        )
    try:
        is_float = info.format & _ENCODING in _FLOAT_ENCODINGS
        dtype = _FLOAT32 if is_float else dtype_for(info.channels, info.rate)
        frames = info.frames if counted is None else counted
        if info.format & _ENCODING == _PCM_16:
            dtype = np.dtype(np.int16)
        return _read(handle, kind, frames, info.channels, dtype), info.rate
    finally:
        api.close(handle)


def _plain_wav(content: bytes, chunk: slice) -> tuple[Array, int] | None:
    """Return the values and rate of an ordinary 16-bit WAV file, which needs no decoder."""
    if not _WAV_HEAD.size < chunk.start < chunk.stop <= len(content):
        return None
    riff, form, size, encoding, channels, rate, stride, bits = _WAV_HEAD.unpack_from(content)
    is_pcm = (riff, form, size, encoding) == (b"RIFF", b"WAVEfmt ", 16, 1)
    if not is_pcm or bits != 16 or stride != 2 * channels:
        return None
    if not (0 < channels <= 8 and 0 < rate < 2**31):
        return None
    frames = (chunk.stop - chunk.start) // stride
    return np.ndarray((frames, channels), "<i2", content, chunk.start), rate


def _read(handle: int, kind: str, frames: int, channels: int, dtype: DType) -> Array:
    api, blocks, done = library(), [], 0
    while True:
        wanted = min(frames - done, max(done, _FIRST_BLOCK // channels))
        wanted = min(wanted, MOST_VALUES // channels + 1 - done)
        block = np.empty((wanted, channels), dtype)
        count = api.read[dtype.char](handle, block.ctypes.data, wanted) if wanted else 0
        if code := api.error(handle):
            reason = api.reason(code).decode(errors="replace").removeprefix("Error : ")
            raise damaged(kind, reason.rstrip("."))
        blocks.append(block[:count])
        done += count
        if done * channels > MOST_VALUES:
            raise SoundError(f"the file holds over {MOST_VALUES:,} values", "Split it.")
        if done == frames or (count < wanted and frames == _UNKNOWN_LENGTH):
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        if count < wanted:
            raise damaged(kind, f"it ends after {done:,} of its {frames:,} frames")
