"""Compiles kernels with numba: without the GIL, cached on disk, and with exact arithmetic.

Fast-math stays off, so that results do not depend on the processor.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_IMPORT = re.compile(r"^from (\.+)([\w.]+) import", re.MULTILINE)
# Without reference counts there is far less code to compile. Kernels thus allocate nothing.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def inner_jit(function: Callable[..., Any]) -> Any:
    """For a function that only kernels call. It is stored as a part of them."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


def jit(function: Callable[..., Any], nogil: bool = True) -> Any:
    # Numba checks a cached kernel against its own file only, not those of the functions it calls.
    # The name is part of the cache's key, so this retires it when a file that it imports changes.
    function.__qualname__ += f"_{_version(Path(function.__code__.co_filename))}"
    kernel = cached(lambda on: numba.njit(function, nogil=nogil, cache=on, **_OPTIONS))
    if cache := getattr(kernel, "_cache", None):
        # Numba lets a full disk, or another user's cache files, fail the call that compiled.
        cache.load_overload = _forgiving(cache.load_overload)
        cache.save_overload = _forgiving(cache.save_overload)
    return kernel


@functools.cache
def _version(path: Path) -> str:
    files = [path]
    for each in files:
        for dots, name in _IMPORT.findall(each.read_text("utf-8") if each.is_file() else ""):
            other = each.parents[len(dots) - 1].joinpath(*name.split(".")).with_suffix(".py")
            if other.parent.name == "kernels" and other.is_file() and other not in files:
                files.append(other)
    return hashlib.sha256(b"".join(each.read_bytes() for each in files[1:])).hexdigest()[:8]


def brief_jit(function: Callable[..., Any]) -> Any:
    """For a call of a few microseconds, which is less than it takes to get the GIL back."""
    return jit(function, nogil=False)


def cached(make: Callable[[bool], Any]) -> Any:
    try:
        return make(True)
    except (RuntimeError, OSError):  # Nothing can be written, so each process compiles for itself.
        return make(False)


def _forgiving(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with contextlib.suppress(OSError):
            return function(*arguments)

    return call


def intrinsic(function: Callable[..., Any]) -> Any:
    return numba.extending.intrinsic(function)
