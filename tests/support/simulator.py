"""A second `Device`, which runs the real CUDA sources on the CPU and punishes broken stream rules.

Queued work runs as late as events allow, except when the seed picks a stream to run early. With
`lagging`, only that stream is late and the others run at once. Fresh and freed memory is poisoned,
and arrays refuse to become host arrays. Its timings mean nothing.
"""

import atexit
import contextlib
import ctypes
import functools
import random
import re
import shutil
import subprocess
import tempfile
import threading
from collections import deque
from pathlib import Path

import numpy as np

from .device_arrays import POISON, ArrayModule, DeviceArray

DEFAULT, COPIES, COMPUTE, CUDA_DECODER, HARDWARE_DECODER = range(5)
"""The streams, in the order in which a device's first pipeline makes them."""
GUARD = 256


class Event:
    def __init__(self, stream):
        self.stream = stream
        self.done = False

    def reach(self):
        while not self.done:
            self.stream.step()

    def synchronize(self):
        with self.stream.device.lock:
            self.stream.device.host_waits += not self.done
            self.reach()

    def arrive(self):
        self.done, self.time = True, self.stream.device.clock


class Stream:
    def __init__(self, device):
        self.device = device
        self.queue = deque()
        self.is_prompt = device.lagging not in (None, len(device.streams))
        device.streams.append(self)
        self.ptr = 0 if len(device.streams) == 1 else 100 + len(device.streams)

    def enqueue(self, work):
        with self.device.lock:
            self.queue.append(work)
            while self.is_prompt and self.queue:
                self.step()
            self.device.perhaps_progress()

    def step(self):
        self.queue.popleft()()

    def record(self):
        event = Event(self)
        self.enqueue(event.arrive)
        return event

    def wait_event(self, event):
        self.enqueue(event.reach)


class Allocation:
    def __init__(self, device, nbytes, pinned):
        self.memory = np.full(nbytes + 2 * GUARD, POISON, np.uint8)[GUARD:]
        self.ptr = self.memory.ctypes.data
        # Never unmapped, so that a late access reads poison instead of crashing the tests.
        device.blocks.append((self.ptr, self.memory, pinned))

    def __del__(self):
        self.memory[...] = POISON


class SimulatedDevice:
    compiler_options = ()
    backwards = None
    """The order of a kernel's threads, unless the seed is to choose it."""

    def __init__(
        self,
        seed=0,
        eagerness=0.0,
        lagging=None,
        id=0,
        backends=("HW_GPU_ONLY", "HYBRID_CPU_GPU"),
        skew=0,
    ):
        self.lagging = lagging
        self.backends, self.skew, self.refuses = backends, skew, lambda backend, file: False
        self.id = id
        self.room = 2**36
        """Lower it to make allocations fail."""
        self.xp = ArrayModule(self)
        self.lock = threading.RLock()
        self.streams, self.blocks, self.launches = [], [], []
        self.copied_bytes = self.host_waits = self.device_waits = self.clock = 0
        self.default = Stream(self)
        self._local = threading.local()
        self._random, self._eagerness = random.Random(seed), eagerness

    @property
    def current(self):
        assert getattr(self._local, "stream", None), "device work outside using()"
        return self._local.stream

    def perhaps_progress(self):
        if self._random.random() < self._eagerness:
            stream = self._random.choice(self.streams)
            for _ in range(self._random.randint(0, len(stream.queue))):
                if stream.queue:
                    stream.step()

    def allocate(self, nbytes):
        if nbytes > self.room:
            raise MemoryError(f"there is no room for {nbytes:,} bytes of GPU memory")
        return Allocation(self, nbytes, pinned=False)

    def free_memory(self):
        return self.room

    def trim(self, stream):
        assert stream in self.streams

    def allocate_pinned(self, nbytes):
        return Allocation(self, nbytes, pinned=True)

    def _find(self, address, nbytes):
        for start, memory, pinned in list(self.blocks):
            offset = address - start
            if 0 <= offset <= offset + nbytes <= len(memory) - GUARD:
                return memory[offset : offset + nbytes], pinned
        raise AssertionError("this is neither device nor pinned memory")

    def array(self, address, count, dtype, owner):
        memory, pinned = self._find(address, count * dtype.itemsize)
        assert not pinned
        return DeviceArray(self, memory.view(dtype), owner)

    def address(self, array):
        return array.memory.ctypes.data

    def to_host(self, array):
        return array.memory.copy()

    def fetch(self, array, wait):
        if wait:
            self.synchronize()
        return self.to_host(array.__dlpack__())

    def new_stream(self):
        return Stream(self)

    def foreign_stream(self, handle):
        """A stream is known to last while it is the current one, as CuPy's and torch's are."""
        stream = next(each for each in self.streams if (each.ptr or 1) == handle)
        return stream, stream in (self.default, getattr(self._local, "stream", None))

    def seconds_between(self, start, end):
        assert start.done and end.done, "an event was timed before it had passed"
        return end.time - start.time

    @contextlib.contextmanager
    def using(self, stream):
        before, self._local.stream = getattr(self._local, "stream", None), stream
        try:
            yield
        finally:
            self._local.stream = before

    @contextlib.contextmanager
    def marked(self, name):
        vars(self).setdefault("ranges", set()).add(name)
        yield

    def copy(self, target, source, nbytes, stream):
        assert self.current
        if nbytes:
            (to, to_pinned), (origin, from_pinned) = (
                self._find(a, nbytes) for a in (target, source)
            )
            assert to_pinned != from_pinned
            self.copied_bytes += nbytes
            sent = origin.tobytes() if from_pinned else None
            self._local.sent = to, sent

            def run():
                assert sent in (None, origin.tobytes()), "pinned memory changed before its copy"
                np.copyto(to, origin)

            self.work(stream, run)

    def work(self, stream, action):
        """Each copy, launch and decode takes one second of the simulated clock."""

        def run():
            action()
            self.clock += 1

        stream.enqueue(run)

    def launch(self, kernel, grid, block, addresses, stream):
        assert self.current
        assert min(grid) >= 1 and max(grid[1:]) <= 65535 and 1 <= np.prod(block) <= 1024
        library, function, parameters = _build(kernel, self.compiler_options)
        assert parameters == len(addresses) <= 12
        assert not any(self._find(address, 16)[1] for address in addresses)
        tables, sent = self._local.sent
        assert tables.ctypes.data == addresses[0]
        sizes = [(ctypes.c_uint * 3)(*extents) for extents in (grid, block)]
        pointers = (ctypes.c_void_p * 12)(*addresses)
        backwards = self._random.random() < 0.5 if self.backwards is None else self.backwards

        def run():
            # Following wrong pointers would crash the test run instead of failing the test.
            assert tables.tobytes() == sent, "a kernel's tables had not arrived, or were gone"
            with _one_kernel_at_a_time:
                library.run_grid(function, *sizes, pointers, backwards)

        self.launches.append(kernel.name)
        self.work(stream, run)

    def synchronize(self):
        self.device_waits += 1
        for stream in list(self.streams):
            stream.record().synchronize()


_one_kernel_at_a_time = threading.Lock()
_building = threading.Lock()


@functools.cache
def _folder():
    folder = tempfile.mkdtemp(prefix="batonpipe-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _build(kernel, options):
    """The library of the kernel's file, the kernel in it, and its number of parameters."""
    words = [kernel.source.stem, *(value for _, value in kernel.defines), *options]
    path = _folder() / f"{'-'.join(words)}.so"
    defines = [*kernel.defines, ("KERNEL_FILE", f'"{kernel.source}"')]
    command = ["g++", "-std=c++17", "-O0", "-ffp-contract=off", "-shared", "-fPIC", "-x", "c++"]
    command += [f"-D{name}={value}" for name, value in defines]
    with _building:
        if not path.exists():
            shim = Path(__file__).with_name("cuda_shim.h")
            subprocess.run([*command, *options, shim, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    parameters = re.search(rf"__global__ void {kernel.name}\(([^)]*)\)", kernel.text())[1].split(
        ","
    )
    assert all("*" in parameter for parameter in parameters), "kernels take only pointers"
    return library, getattr(library, kernel.name), len(parameters)
