"""Messages between a process and its worker: pickles through a pipe, arrays through shared memory.

The shared memory is a file without a name, so it vanishes with the two processes however they end.
"""

import mmap
import os
import pickle
import struct
import tempfile
from typing import IO, Any

import cloudpickle

_LENGTH = struct.Struct("<Q")
_SHARED_FROM = 1 << 12


def shared_file() -> int | None:
    """Return a descriptor that a child can inherit. Windows has none, and uses only the pipe."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("batonpipe")
    if os.name != "posix":
        return None
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    """One end of a channel. The ends take turns, so one area of memory serves both directions."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], shared: int | None) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._shared = shared
        self._area: mmap.mmap | None = None

    def send(self, message: Any) -> None:
        buffers: list[memoryview] = []

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            if self._shared is None or buffer.raw().nbytes < _SHARED_FROM:
                return True
            buffers.append(buffer.raw())
            return False

        body = cloudpickle.dumps(message, protocol=5, buffer_callback=stays_in_band)
        sizes = [buffer.nbytes for buffer in buffers]
        if sizes:
            area = self._map(sum(sizes))
            for buffer in buffers:
                area.write(buffer)
        frame = pickle.dumps((sizes, body))
        self._outgoing.write(_LENGTH.pack(len(frame)) + frame)
        self._outgoing.flush()

    def receive(self) -> Any:
        """Return the next message in memory of its own. `EOFError` means the other end is gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        sizes, body = pickle.loads(self._read(length))
        area = self._map(sum(sizes)) if sizes else None
        return pickle.loads(body, buffers=[area.read(size) for size in sizes if area is not None])

    def _read(self, count: int) -> bytes:
        data = self._incoming.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _map(self, size: int) -> mmap.mmap:
        assert self._shared is not None
        if self._area is None or len(self._area) < size:
            if os.fstat(self._shared).st_size < size:
                os.ftruncate(self._shared, 1 << size.bit_length())
            self._area = mmap.mmap(self._shared, 0)
        self._area.seek(0)
        return self._area

    def close(self) -> None:
        if self._area is not None:
            self._area.close()
        if self._shared is not None:
            os.close(self._shared)
