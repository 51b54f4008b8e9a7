"""Reads many files in one call without the GIL. Python would hand it over four times for each."""

import ctypes
import functools
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ..common.jit import inner_jit, jit
from ..common.simd import call_c_int, call_c_long, pointer_to

OPEN, _SEEK, _READ, _CLOSE, CLOCK = range(5)
_FLAGS = sum(getattr(os, f"O_{name}", 0) for name in ("NONBLOCK", "NOCTTY", "CLOEXEC"))
_USUAL_BYTES = 1 << 18
_MONOTONIC = getattr(time, "CLOCK_MONOTONIC", 0)


def read_files(
    paths: bytes, limit: int, spans: Array, allocate: Callable[[int], Array]
) -> tuple[list[Array], float]:
    """Read the files, whose paths each end in a NUL, and set their addresses and lengths.

    The length stays 0 for a file that is in any way unusual. Returns the block that holds each
    file, and the seconds that it all took.
    """
    blocks: list[Array] = []
    names, seconds, needed = np.frombuffer(paths, np.uint8), 0.0, 0
    while rest := len(spans) - len(blocks):
        block = allocate(max(_USUAL_BYTES * rest, needed * min(rest, 4)))
        done, used, needed, nanoseconds = _read_all(libc(), names, limit, spans[-rest:], block)
        block.flags.writeable = False
        blocks += [block] * done
        names, seconds = names[used:], seconds + nanoseconds * 1e-9
    return blocks, seconds


@functools.cache
def libc() -> Array:
    library, names = ctypes.CDLL(None), ("open", "lseek", "read", "close", "clock_gettime")
    return np.array([ctypes.cast(getattr(library, n), ctypes.c_void_p).value for n in names], "i8")


@inner_jit
def now(clock: int, scratch: int) -> Any:
    """Return the monotonic clock in nanoseconds. `scratch` is the address of 16 bytes."""
    call_c_int(clock, _MONOTONIC, scratch, 0)
    words = pointer_to(scratch, np.int64(0))
    return words[0] * 10**9 + words[1]


@jit
def _read_all(api: Any, names: Any, limit: int, spans: Any, block: Any) -> Any:
    """Return the files and bytes of names that are done, the room that the next needs, and time."""
    base = np.int64(block.ctypes.data)
    began, filled, name, done = now(api[CLOCK], base), 16, 0, 0
    while done < len(spans):
        descriptor = call_c_int(api[OPEN], np.int64(names.ctypes.data) + name, _FLAGS, 0)
        if descriptor >= 0:
            size = call_c_long(api[_SEEK], descriptor, 0, os.SEEK_END)  # A pipe has none.
            fits = filled + size <= len(block)
            if 0 < size <= limit and fits:
                call_c_long(api[_SEEK], descriptor, 0, os.SEEK_SET)
                if call_c_long(api[_READ], descriptor, base + filled, size) == size:
                    spans[done, 0], spans[done, 1] = base + filled, size
                    filled += size
            call_c_int(api[_CLOSE], descriptor, 0, 0)
            if size <= limit and not fits:
                return done, name, size + 16, now(api[CLOCK], base) - began
        while names[name]:
            name += 1
        name, done = name + 1, done + 1
    return done, name, 0, now(api[CLOCK], base) - began
