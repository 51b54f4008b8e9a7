"""Reads many files in one call without the GIL. Python would hand it over four times for each."""

import ctypes
import functools
import itertools
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array

from .jit import jit
from .simd import call_c_int, call_c_long

_OPEN, _SEEK, _READ, _CLOSE, _CLOCK = range(5)
_FLAGS = sum(getattr(os, f"O_{name}", 0) for name in ("NONBLOCK", "NOCTTY", "CLOEXEC"))
_USUAL_BYTES = 1 << 18
_MONOTONIC = getattr(time, "CLOCK_MONOTONIC", 0)


def read_files(paths: Sequence[bytes], limit: int) -> tuple[list[Array | None], float]:
    """Each file's bytes, or None if it is in any way unusual; and the seconds that it all took."""
    files: list[Array | None] = []
    seconds, needed, clock = 0.0, 0, np.zeros(4, np.int64)
    while rest := paths[len(files) :]:
        names, sizes = (
            np.frombuffer(b"\0".join(rest) + b"\0", np.uint8),
            np.zeros(len(rest), np.int64),
        )
        content = np.empty(max(_USUAL_BYTES * len(rest), needed * min(len(rest), 4)), np.uint8)
        done, needed = _read_all(_libc(), names, limit, sizes, content, clock)
        content.flags.writeable = False
        edges = itertools.pairwise(itertools.accumulate(sizes[:done].tolist(), initial=0))
        files += [content[start:end] if start < end else None for start, end in edges]
        began, began_ns, ended, ended_ns = clock.tolist()
        seconds += ended - began + (ended_ns - began_ns) * 1e-9
    return files, seconds


@functools.cache
def _libc() -> Array:
    libc, names = ctypes.CDLL(None), ("open", "lseek", "read", "close", "clock_gettime")
    return np.array([ctypes.cast(getattr(libc, n), ctypes.c_void_p).value for n in names], np.int64)


@jit
def _read_all(libc: Any, names: Any, limit: int, sizes: Any, content: Any, clock: Any) -> Any:
    """Return how many files are done, and the size of the next if `content` has no room for it."""
    call_c_int(libc[_CLOCK], _MONOTONIC, np.int64(clock.ctypes.data), 0)
    name = filled = done = needed = 0
    while done < len(sizes) and not needed:
        descriptor = call_c_int(libc[_OPEN], np.int64(names.ctypes.data) + name, _FLAGS, 0)
        if descriptor >= 0:
            size = call_c_long(
                libc[_SEEK], descriptor, 0, os.SEEK_END
            )  # Pipes and devices have none.
            if 0 < size <= limit and filled + size > len(content):
                needed = size
            elif 0 < size <= limit:
                call_c_long(libc[_SEEK], descriptor, 0, os.SEEK_SET)
                target = np.int64(content.ctypes.data) + filled
                if call_c_long(libc[_READ], descriptor, target, size) == size:
                    sizes[done] = size
                    filled += size
            call_c_int(libc[_CLOSE], descriptor, 0, 0)
        while names[name]:
            name += 1
        name += 1
        done += needed == 0
    call_c_int(libc[_CLOCK], _MONOTONIC, np.int64(clock.ctypes.data) + 16, 0)
    return done, needed
