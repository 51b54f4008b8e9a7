"""The engine's `Device` on CuPy. Only this module and `codecs/image/nvjpeg.py` touch CUDA."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array, Device, DType, Kernel
from batonpipe_executor.api.graph import Graph

from .types import CPU_ONLY_DEVICE_ID

# Contracting a multiply and an add rounds once instead of twice, and would differ from the CPU.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")
_OUT_OF_MEMORY, _DEFAULT_STREAM = 2, 1  # cudaErrorMemoryAllocation, cudaStreamLegacy


class NoGpuError(RuntimeError):
    """No usable GPU was found; the message says why."""


def device_for(graph: Graph, device_id: int | None, fallback: bool) -> Device | None:
    """Return the device that the graph's GPU part runs on, or None to run all of it on the CPU."""
    needs_gpu = next((node for node in graph.nodes if node.device != "cpu"), None)
    if needs_gpu is None:
        return None
    try:
        if device_id == CPU_ONLY_DEVICE_ID:
            raise NoGpuError("device_id is CPU_ONLY_DEVICE_ID")
        return open_device(device_id)
    except NoGpuError as error:
        if fallback:
            return None
        raise RuntimeError(
            f"{needs_gpu} needs a GPU, but {error}. "
            "Pass gpu_fallback=True to run this graph on the CPU."
        ) from error


def open_device(device_id: int | None) -> Device:
    try:
        import cupy
    except ImportError as error:
        raise NoGpuError("CuPy is missing (it comes with the extras cuda12 and cuda13)") from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise NoGpuError(f"CUDA finds none ({error})") from error
    if count == 0:
        raise NoGpuError("CUDA finds none")
    if device_id is not None and device_id >= count:
        raise ValueError(f"device_id={device_id}, but the GPUs here are 0 to {count - 1}.")
    return CupyDevice(cupy, cupy.cuda.runtime.getDevice() if device_id is None else device_id)


def compiler_options(kernel: Kernel) -> tuple[str, ...]:
    return (*COMPILER_OPTIONS, *(f"-D{name}={value}" for name, value in kernel.defines))


class _Stream(NamedTuple):
    """Any library's stream. `owner` is CuPy's object, where it is one of CuPy's."""

    cuda: Any
    device_id: int
    ptr: int
    owner: Any

    def record(self) -> Any:
        with self.cuda.Device(self.device_id):
            event = self.cuda.Event(block=True)  # Waiting for it leaves the core to others.
            self.cuda.runtime.eventRecord(event.ptr, self.ptr)
        return event

    def wait_event(self, event: Any) -> None:
        with self.cuda.Device(self.device_id):
            self.cuda.runtime.streamWaitEvent(self.ptr, event.ptr)


class CupyDevice:
    """Memory bypasses CuPy's pools, which reuse a block without regard to other streams."""

    def __init__(self, cupy: Any, device_id: int) -> None:
        self.id = device_id
        self.xp = cupy
        self._cuda = cupy.cuda

    def allocate(self, nbytes: int) -> Any:
        with self._cuda.Device(self.id), self._out_of("GPU", nbytes):
            return self._cuda.Memory(nbytes)

    def allocate_pinned(self, nbytes: int) -> Any:
        with self._cuda.Device(self.id), self._out_of("pinned", nbytes):
            return self._cuda.PinnedMemory(nbytes, self._cuda.runtime.hostAllocPortable)

    @contextlib.contextmanager
    def _out_of(self, kind: str, nbytes: int) -> Iterator[None]:
        try:
            yield
        except self._cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"there is no room for {nbytes:,} bytes of {kind} memory") from error

    def free_memory(self) -> int:
        with self._cuda.Device(self.id):
            return int(self._cuda.runtime.memGetInfo()[0])

    def trim(self, stream: Any) -> None:
        with self._cuda.Device(self.id):
            self.xp.get_default_memory_pool().free_all_blocks(stream.owner)

    def array(self, address: int, count: int, dtype: DType, owner: object) -> Array:
        memory = self._cuda.UnownedMemory(address, count * dtype.itemsize, owner, self.id)
        return self.xp.ndarray((count,), dtype, self._cuda.MemoryPointer(memory, 0))

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def to_host(self, array: Array) -> Array:
        with self._cuda.Device(self.id):
            return array.get()

    def fetch(self, array: Any, wait: bool) -> Array:
        with self._cuda.Device(self.id):
            if wait:
                self.synchronize()
            speaks_dlpack = hasattr(array, "__dlpack__") and not isinstance(array, self.xp.ndarray)
            return (self.xp.from_dlpack if speaks_dlpack else self.xp.asarray)(array).get()

    def new_stream(self) -> Any:
        with self._cuda.Device(self.id):
            stream = self._cuda.Stream(non_blocking=True)
        return _Stream(self._cuda, self.id, stream.ptr, stream)

    def foreign_stream(self, handle: int) -> tuple[Any, bool]:
        # Recording an event in a stream that has been destroyed may crash. CuPy's lives as long as
        # its object, and torch never destroys those of its own pool.
        own, torch = self._cuda.get_current_stream(self.id), sys.modules.get("torch")
        lasts = handle == _DEFAULT_STREAM or (
            handle > 2 and handle == own.ptr and type(own) is self._cuda.Stream
        )
        if not lasts and torch is not None and torch.cuda.is_initialized():
            theirs = torch.cuda.current_stream(self.id)
            # The two numbers are equal for an external stream.
            lasts = theirs.cuda_stream == handle != theirs.stream_id
        return _Stream(self._cuda, self.id, handle, own), lasts

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self._cuda.get_elapsed_time(start, end)) / 1000

    @contextlib.contextmanager
    def using(self, stream: Any) -> Iterator[None]:
        with self._cuda.Device(self.id), stream.owner:
            yield

    @contextlib.contextmanager
    def marked(self, name: str) -> Iterator[None]:
        nvtx = self._cuda.nvtx
        if not nvtx.available:
            yield
            return
        nvtx.RangePush(name.encode(errors="replace").decode())
        try:
            yield
        finally:
            nvtx.RangePop()

    def copy(self, target: int, source: int, nbytes: int, stream: Any) -> None:
        runtime = self._cuda.runtime
        if nbytes:
            runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDefault, stream.ptr)

    def launch(
        self,
        kernel: Kernel,
        grid: tuple[int, int, int],
        block: tuple[int, int, int],
        addresses: Sequence[int],
        stream: Any,
    ) -> None:
        pointers = tuple(np.uint64(address) for address in addresses)
        with stream.owner:
            _compiled(self.xp, kernel)(grid, block, pointers)

    def synchronize(self) -> None:
        self._cuda.Device(self.id).synchronize()


@functools.cache
def _compiled(cupy: Any, kernel: Kernel) -> Any:
    return cupy.RawKernel(kernel.text(), kernel.name, compiler_options(kernel))
