"""Tells files apart by their content, at the speed of memory. It is no defence against forgery."""

from typing import Any

import numpy as np

from .jit import brief_jit
from .simd import pointer_to

_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


@brief_jit
def _absorb(lane: Any, word: Any) -> Any:
    """One to one in each argument, so a change to a single word always shows."""
    lane += word * _ODD
    return ((lane << np.uint64(29)) | (lane >> np.uint64(35))) * _OTHER_ODD


@brief_jit
def digest(data: Any) -> tuple[int, ...]:
    """The length and 256 bits of contiguous bytes. Four lanes keep the multiplier busy."""
    words, whole = pointer_to(np.int64(data.ctypes.data), np.uint64(0)), len(data) // 32
    a = b = c = d = _ODD
    for at in range(0, 4 * whole, 4):
        a, b = _absorb(a, words[at]), _absorb(b, words[at + 1])
        c, d = _absorb(c, words[at + 2]), _absorb(d, words[at + 3])
    for at in range(32 * whole, len(data)):
        a = _absorb(a, np.uint64(data[at]))
    return len(data), a, b, c, d  # type: ignore[return-value]
