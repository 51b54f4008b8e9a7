"""Compiles kernels with numba: without the GIL, cached on disk, and with exact arithmetic.

Fast-math stays off, so that results do not depend on the processor. Numba checks its cache against
the kernel's own file only: after editing a file that a kernel uses, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any]) -> Any:
    return cached(lambda cache: numba.njit(function, nogil=True, error_model="numpy", cache=cache))


def cached(make: Callable[[bool], Any]) -> Any:
    try:
        return make(True)
    except RuntimeError:  # No folder can be written to, so each process compiles for itself.
        return make(False)


def intrinsic(function: Callable[..., Any]) -> Any:
    return numba.extending.intrinsic(function)
