"""A file in memory for libsndfile, whose callbacks are machine code and so need no GIL.

The file is three int64: its address, its length and the position.
"""

import os
from typing import Any

import numpy as np

from ..common.jit import CFunction
from ..common.simd import pointer_to

_ADDRESS, _LENGTH, _POSITION = range(3)


def _length(file: int) -> Any:
    return pointer_to(file, np.int64(0))[_LENGTH]


def _seek(offset: int, whence: int, file: int) -> Any:
    state, origin = pointer_to(file, np.int64(0)), np.int32(whence)  # C sets only 32 of its bits.
    if origin != os.SEEK_SET:
        offset += state[_POSITION if origin == os.SEEK_CUR else _LENGTH]
    if offset < 0:
        return -1
    state[_POSITION] = offset
    return offset


def _read(into: int, wanted: int, file: int) -> Any:
    state = pointer_to(file, np.int64(0))
    source = pointer_to(state[_ADDRESS] + state[_POSITION], np.uint8(0))
    target, rest = pointer_to(into, np.uint8(0)), state[_LENGTH] - state[_POSITION]
    count = wanted if wanted < rest else rest
    count = count if count > 0 else 0
    for at in range(count):
        target[at] = source[at]
    state[_POSITION] += count
    return count


def _tell(file: int) -> Any:
    return pointer_to(file, np.int64(0))[_POSITION]


CALLBACKS = CFunction(_length), CFunction(_seek), CFunction(_read), None, CFunction(_tell)
"""These are in the order of SF_VIRTUAL_IO, without the callback that writes."""
