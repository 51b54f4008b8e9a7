"""Where the host's buffers come from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .batch import Array, Batch, DType, Shape
from .memory import Buffer, HostAllocation, Pool

_POOLED_FROM = 1 << 16  # Below this, malloc recycles memory well enough.


def count_values(shapes: Sequence[Shape]) -> int:
    if shapes.count(shapes[0]) == len(shapes):
        return len(shapes) * math.prod(shapes[0])
    return sum(map(math.prod, shapes))


class HostSpace:
    """The host memory of one pipeline."""

    xp: Any = np

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.pool = Pool(HostAllocation)

    def empty(self, shapes: Sequence[Shape], dtype: DType) -> Buffer:
        count = count_values(shapes)
        if count * dtype.itemsize < _POOLED_FROM:
            return Buffer(np.empty(count, dtype), shapes)
        lease = self.pool.take(count * dtype.itemsize)
        return Buffer(lease.host_array(count, dtype), shapes, lease)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def scratch(self, nbytes: int) -> Array:
        return self.empty([(nbytes,)], np.dtype(np.uint8)).flat

    def adopt(self, array: Array) -> Array:
        return array

    def adopt_batch(self, batch: Batch) -> Batch:
        return batch
