"""Reads many files in one call without the GIL. Python would hand it over four times for each."""

import ctypes
import functools
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array

from .jit import jit
from .simd import call_c_int, call_c_long, keep_alive

_OPEN, _SEEK, _READ, _CLOSE, _CLOCK = range(5)
_FLAGS = sum(getattr(os, f"O_{name}", 0) for name in ("NONBLOCK", "NOCTTY", "CLOEXEC"))
_MONOTONIC = getattr(time, "CLOCK_MONOTONIC", 0)


def read_files(paths: Sequence[bytes], limit: int) -> tuple[list[Array | None], float]:
    """Each file's bytes, or None if it is in any way unusual; and the seconds that it all took."""
    names = np.frombuffer(b"\0".join(paths) + b"\0", np.uint8)
    places, clock = np.zeros((len(paths), 3), np.int64), np.zeros(4, np.int64)
    content = _read_all(_libc(), names, limit, places, clock)
    content.flags.writeable = False
    began, began_ns, ended, ended_ns = clock.tolist()
    files = [content[at : at + size] if size else None for _, at, size in places.tolist()]
    return files, ended - began + (ended_ns - began_ns) * 1e-9


@functools.cache
def _libc() -> Array:
    libc, names = ctypes.CDLL(None), ("open", "lseek", "read", "close", "clock_gettime")
    return np.array([ctypes.cast(getattr(libc, n), ctypes.c_void_p).value for n in names], np.int64)


@jit
def _read_all(libc: Any, names: Any, limit: int, places: Any, clock: Any) -> Any:
    """`places` gets each file's descriptor, start and size. Pipes and devices have no size."""
    call_c_int(libc[_CLOCK], _MONOTONIC, np.int64(clock.ctypes.data), 0)
    name = total = 0
    for number in range(len(places)):
        descriptor = call_c_int(libc[_OPEN], np.int64(names.ctypes.data) + name, _FLAGS, 0)
        size = call_c_long(libc[_SEEK], descriptor, 0, os.SEEK_END) if descriptor >= 0 else 0
        size = size if 0 < size <= limit else 0
        places[number, 0], places[number, 1], places[number, 2] = descriptor, total, size
        total += size
        while names[name]:
            name += 1
        name += 1
    content = np.empty(total, np.uint8)
    for number in range(len(places)):
        descriptor, start, size = places[number, 0], places[number, 1], places[number, 2]
        if descriptor >= 0:
            call_c_long(libc[_SEEK], descriptor, 0, os.SEEK_SET)
            if (
                call_c_long(libc[_READ], descriptor, np.int64(content.ctypes.data) + start, size)
                != size
            ):
                places[number, 2] = 0
            call_c_int(libc[_CLOSE], descriptor, 0, 0)
    call_c_int(libc[_CLOCK], _MONOTONIC, np.int64(clock.ctypes.data) + 16, 0)
    keep_alive(names)
    return content
