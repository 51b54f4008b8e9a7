"""Compiles kernels with numba: without the GIL, cached on disk, and with exact arithmetic.

Fast-math stays off, so that results do not depend on the processor.
"""

import contextlib
import ctypes
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from batonpipe_executor.batch import Array

from .tables import CALL, USUAL_SCRATCH

_IMPORT = re.compile(r"^from (\.+)([\w.]+) import", re.MULTILINE)
# Without reference counts there is far less code to compile. Kernels thus allocate nothing.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def inner_jit(function: Callable[..., Any]) -> Any:
    """For a function that only kernels call. It is stored as a part of them."""
    return numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)


def jit(function: Callable[..., Any], nogil: bool = True, **options: Any) -> Any:
    # Numba checks a cached kernel against its own file only, not those of the functions it calls.
    # The name is part of the cache's key, so this retires it when a file that it imports changes.
    function.__qualname__ += f"_{_version(Path(function.__code__.co_filename))}"
    make = functools.partial(numba.njit, function, nogil=nogil, **_OPTIONS | options)
    try:
        kernel = make(cache=True)
    except (RuntimeError, OSError):  # Nothing can be written, so each process compiles for itself.
        return make()
    if cache := getattr(kernel, "_cache", None):
        # The public loader first imports all that numba can compile, which takes up to a second.
        load = getattr(cache, "_load_overload", cache.load_overload)
        # Numba lets a full disk, or another user's cache files, fail the call that compiled.
        cache.load_overload, cache.save_overload = _forgiving(load), _forgiving(cache.save_overload)
    return kernel


class CFunction:
    """A kernel from addresses or integers to one, which Python and other kernels call as C.

    Such a call costs far less than numba's own, and the callee is not compiled into the caller.
    """

    def __init__(self, function: Callable[..., int]) -> None:
        self._types = (numba.int64,) * function.__code__.co_argcount
        self._kernel = jit(function, no_cpython_wrapper=True, no_cfunc_wrapper=False)

    @functools.cached_property
    def address(self) -> int:
        self._kernel.compile(self._types)
        compiled = self._kernel.overloads[self._types]
        name = compiled.fndesc.llvm_cfunc_wrapper_name
        return int(compiled.library.get_pointer_to_function(name))

    @functools.cached_property
    def call(self) -> Callable[[int], int]:
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(self.address)

    def run(self, count: int, jobs: Array, other: Array, affine: Array | None = None) -> None:
        """Run all jobs of a kernel that takes a `tables.CALL`."""
        tables = [0 if each is None else each.ctypes.data for each in (jobs, other, affine)]
        call, needed = np.array([(*tables, 0, count, 0, 0, 0)], CALL), USUAL_SCRATCH
        while needed:
            scratch = np.empty(needed, np.uint8)
            call["scratch"], call["room"] = scratch.ctypes.data, needed
            needed = self.call(call.ctypes.data)

    @property
    def was_never_stored(self) -> bool:
        """Whether there is a folder to cache it in, and no earlier process has done so."""
        folder, name = self._kernel.stats.cache_path, self._kernel.__qualname__.rpartition(".")[2]
        return bool(folder) and not any(Path(folder).glob(f"*{name}*.nbi"))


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


def _forgiving(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with contextlib.suppress(OSError):
            return function(*arguments)

    return call


def intrinsic(function: Callable[..., Any]) -> Any:
    return numba.extending.intrinsic(function)
