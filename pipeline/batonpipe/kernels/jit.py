"""Compiles kernels with numba: without the GIL, cached on disk, and with exact arithmetic.

Fast-math stays off, so that results do not depend on the processor.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:8]


def jit(function: Callable[..., Any]) -> Any:
    # Numba checks a cached kernel against its own file only, not those of the functions it calls.
    # The name is part of the cache's key, so this retires it when any file of this folder changes.
    function.__qualname__ += f"_{_VERSION}"
    return cached(lambda cache: numba.njit(function, nogil=True, error_model="numpy", cache=cache))


def cached(make: Callable[[bool], Any]) -> Any:
    try:
        return make(True)
    except RuntimeError:  # No folder can be written to, so each process compiles for itself.
        return make(False)


def intrinsic(function: Callable[..., Any]) -> Any:
    return numba.extending.intrinsic(function)
