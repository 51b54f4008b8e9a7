"""Where an iteration's buffers come from, and the stream rules that keep them safe on a device.

1. Uploads run on a copy stream and all else on one compute stream, which waits for each upload.
2. An iteration keeps every pinned and device buffer that it took until its last event has passed.
3. A buffer that the user had is reused only behind the work that the user queued on it.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .batch import Array, Batch, DType, Shape
from .device import Device, Event, Kernel
from .memory import Block, Buffer, HostAllocation, Lease, Pool

_POOLED_FROM = 1 << 16  # Below this, malloc recycles memory well enough.


def _count(shapes: Sequence[Shape]) -> int:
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
        count = _count(shapes)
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


class Gpu:
    """The streams and memory of one pipeline on one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.copies = device.new_stream()
        self.compute = device.new_stream()
        self.memory = Pool(device.allocate)
        self.pinned = Pool(device.allocate_pinned)

    def drain(self) -> None:
        """Wait for all of this pipeline's work, before its iterations are thrown away."""
        with self.device.using(self.compute):
            for stream in (self.copies, self.compute):
                stream.record().synchronize()


class DeviceSpace:
    """One iteration's use of the device. All but `empty_pinned` need `active()`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.device = gpu.device
        self.xp = gpu.device.xp
        self.address = gpu.device.address
        self._in_use: list[Lease] = []

    def active(self) -> AbstractContextManager[object]:
        return self.device.using(self._gpu.compute)

    def empty(self, shapes: Sequence[Shape], dtype: DType) -> Buffer:
        count = _count(shapes)
        lease = self._gpu.memory.take(count * dtype.itemsize)
        self._in_use.append(lease)
        self._wait_for_user(lease.block)
        flat = self.device.array(lease.block.allocation.ptr, count, dtype, lease)
        return Buffer(flat, shapes, lease)

    def empty_pinned(self, shapes: Sequence[Shape], dtype: DType) -> Buffer:
        count = _count(shapes)
        lease = self._gpu.pinned.take(count * dtype.itemsize)
        self._in_use.append(lease)
        return Buffer(lease.host_array(count, dtype), shapes, lease, pinned=True)

    def upload(self, source: Buffer) -> Buffer:
        """Start copying a host buffer to the device."""
        dtype, copies = source.flat.dtype, self._gpu.copies
        if not source.pinned:
            pinned = self.empty_pinned(source.shapes, dtype)
            pinned.flat[...] = source.flat
            source = pinned
        target = self.empty(source.shapes, dtype)
        address = self.device.address(target.flat)
        self.device.copy(address, source.flat.ctypes.data, source.flat.nbytes, copies)
        self._gpu.compute.wait_event(copies.record())
        return target

    def adopt(self, array: Array) -> Array:
        """The array on the device. Operators there may return host arrays, as random ones do."""
        if not isinstance(array, np.ndarray):
            return array
        return self.upload(Buffer(np.ravel(array), [array.shape])).flat.reshape(array.shape)

    def adopt_batch(self, batch: Batch) -> Batch:
        if batch.dense is not None:
            return batch.with_data(self.adopt(batch.dense))
        return batch.with_data([self.adopt(array) for array in batch.arrays])

    def download(self, source: Buffer) -> Buffer:
        """Copy a device buffer to the host, and wait for it."""
        target = self.empty_pinned(source.shapes, source.flat.dtype)
        address = self.device.address(source.flat)
        self.device.copy(target.flat.ctypes.data, address, target.flat.nbytes, self._gpu.compute)
        self.record().synchronize()
        return target

    def launch(
        self,
        kernel: Kernel,
        grid: tuple[int, int, int],
        block: tuple[int, int, int],
        *arrays: Array,
    ) -> None:
        addresses = [self.device.address(array) for array in arrays]
        self.device.launch(kernel, grid, block, addresses, self._gpu.compute)

    def record(self) -> Event:
        return self._gpu.compute.record()

    def _wait_for_user(self, block: Block) -> None:
        if block.on_foreign_stream:
            # That stream may have been destroyed since, so no event can be recorded on it.
            self.device.synchronize()
        elif block.delivered:
            event = self.device.default_stream().record()
            self._gpu.copies.wait_event(event)
            self._gpu.compute.wait_event(event)
        block.delivered = block.on_foreign_stream = False
