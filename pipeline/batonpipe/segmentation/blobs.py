"""Finds the connected objects of a mask, and remembers them by its content."""

from collections.abc import Hashable

import numpy as np

from batonpipe_executor.data.batch import Array
from batonpipe_executor.locks import Lock

from ..kernels.convert import contiguous

_MOST_BYTES, _ENTRY_BYTES = 64 << 20, 700


def find_objects(mask: Array, background: int) -> tuple[Array, Array]:
    """Each object's label, and its box as a row of starts and a row of ends."""
    from ..kernels.blobs_cpu import join_runs

    if not mask.size:
        return np.empty(0, np.int64), np.empty((0, 2, mask.ndim), np.int32)
    # The kernel sees only runs of equal values, which NumPy finds in any type at full speed.
    shape, flat = list(mask.shape), mask.ravel()
    while len(shape) > 1 and shape[-1] == 1:  # Or a last axis of one channel would end every run.
        shape.pop()
    begins = np.empty(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
    begins[:: shape[-1]] = True
    edges = np.flatnonzero(begins)
    values = flat[edges[:-1]]
    labels = (values.view(np.int32) if mask.dtype == np.uint32 else values).astype(np.int64)
    runs = np.flatnonzero(labels != background)
    labels, boxes = labels[runs], np.empty((len(runs), 2, mask.ndim), np.int32)
    count = join_runs(
        edges[runs], edges[runs + 1], labels, np.array(shape), np.arange(len(runs)), boxes
    )
    labels, boxes = labels[:count], boxes[:count]
    boxes[:, :, len(shape) :] = [[0], [1]]
    if mask.itemsize == 8 and (labels != labels.astype(np.int32)).any():
        raise ValueError("the mask has a label that does not fit int32. Number them from 0.")
    return labels, boxes


class _Known:
    """Shared by all pipelines, as an entry depends on nothing but its key."""

    def __init__(self) -> None:
        self._objects: dict[Hashable, tuple[Array, Array]] = {}
        self._bytes, self._lock = 0, Lock()

    def find(self, mask: Array, background: int) -> tuple[Array, Array]:
        """As `find_objects`. The results must not be changed."""
        from ..kernels.digest import digests

        mask = contiguous(mask)
        # Two parts, because a single one is digested under the GIL.
        start, half = mask.ctypes.data, mask.nbytes // 128 * 64
        parts = np.array([(start, half), (start + half, mask.nbytes - half)], np.int64)
        key = (*digests(parts), mask.shape, mask.dtype, background)
        if (found := self._objects.get(key)) is None:
            labels, boxes = find_objects(mask, background)
            found, size = (labels.copy(), boxes.copy()), labels.nbytes + boxes.nbytes + _ENTRY_BYTES
            with self._lock:
                if self._bytes + size > _MOST_BYTES:
                    self._objects, self._bytes = {}, 0
                if size <= _MOST_BYTES:
                    self._objects[key] = found
                    self._bytes += size
        return found


known = _Known()
