"""Fetches a dataset's items from URLs before they are due, many at a time.

The order is a function of the position, so the engine can say exactly what comes next. Nothing
here changes a result: an item that was not foreseen is read when it is asked for.
"""

import itertools
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from batonpipe_executor.api.data import Array
from batonpipe_executor.io.urls import is_url
from batonpipe_executor.locks import Future, Lock, start_thread

from .files import Storage

REQUESTS = 64
_AHEAD_BYTES, _AHEAD_ITEMS = 96 << 20, 4096
_LONGEST, _GAP = 8 << 20, 32 << 10
_SLOW_SECONDS = 0.001


class ByteRange(NamedTuple):
    """`length` bytes of a file from `offset` on, or all of it."""

    path: str
    offset: int = 0
    length: int | None = None


@dataclass(eq=False)
class _Fetch:
    span: ByteRange
    result: Future[bytes] = field(default_factory=Future)


class Fetching:
    """The base of a dataset whose items are each one `span`, which it reads with `fetch`."""

    def __init__(self, storage: Storage, is_remote: bool) -> None:
        self.storage, self.is_remote = storage, is_remote
        self._expected: dict[int, deque[tuple[_Fetch, ByteRange]]] = {}
        self._lock = Lock()
        self._requests: queue.SimpleQueue[_Fetch | None] = queue.SimpleQueue()
        self._threads = 0
        self._seconds, self._bytes = 0.0, 0.0
        """These are moving averages of an item's fetch time and size."""
        self._stop = weakref.finalize(self, _stop, storage, self._requests)

    def __len__(self) -> int:
        raise NotImplementedError

    def span(self, index: int) -> ByteRange:
        raise NotImplementedError

    def fetch(self, index: int) -> Array:
        """Return the item's bytes, which are fewer than its span's where the file ends early."""
        start, found = time.perf_counter(), None
        if self._expected:
            with self._lock:
                if waiting := self._expected.get(index):
                    found = waiting.popleft()
                    if not waiting:
                        del self._expected[index]
        data = None
        if found is not None:
            request, span = found
            # After a fault, which may have passed by now, the item is asked for again.
            request.result.wait()
            if request.result.error is None:
                data = np.frombuffer(request.result.result(), np.uint8)
                data = data[span.offset - request.span.offset :][: span.length]
        if data is None:
            data = np.frombuffer(self.storage.read(*self.span(index)), np.uint8)
        self._bytes += (len(data) - self._bytes) / (16 if self._bytes else 1)
        self._seconds += (time.perf_counter() - start - self._seconds) / 16
        return data

    @property
    def is_slow(self) -> bool:
        return self.is_remote or self._seconds > _SLOW_SECONDS

    def note_time(self, seconds_per_item: float) -> None:
        self._seconds += (seconds_per_item - self._seconds) / 4

    @property
    def read_ahead(self) -> int:
        """Return how many coming items `prefetch` should be told of at a time."""
        if not self.is_remote:
            return 0
        size = self._bytes or self.span(0).length
        return max(1, min(_AHEAD_ITEMS, len(self), int(_AHEAD_BYTES / size))) if size else 1

    def prefetch(self, indices: Sequence[int]) -> None:
        """Start fetching these items, which come after those that are already announced."""
        spans = [(self.span(index), order) for order, index in enumerate(indices)]
        runs = _runs(sorted((each for each in spans if is_url(each[0].path)), key=_file_order))
        with self._lock:
            for run in sorted(runs, key=lambda run: min(order for _, order in run)):
                first = run[0][0]
                end = max(span.offset + (span.length or 0) for span, _ in run)
                request = _Fetch(first._replace(length=first.length and end - first.offset))
                for span, order in run:
                    self._expected.setdefault(indices[order], deque()).append((request, span))
                self._requests.put(request)
                if self._threads < REQUESTS and self._stop.alive:
                    self._start_thread()

    def _start_thread(self) -> None:
        name, arguments = f"batonpipe-fetch-{self._threads}", (self.storage, self._requests)
        try:
            start_thread(threading.Thread(target=_serve, args=arguments, name=name, daemon=True))
        except RuntimeError:
            if not self._threads:
                raise
        self._threads += 1

    def cancel_prefetch(self) -> None:
        """Forget the announced items, which will not be asked for after all."""
        with self._lock:
            for request, _ in itertools.chain(*self._expected.values()):
                request.result.cancel()
            self._expected.clear()

    def close(self) -> None:
        self.cancel_prefetch()
        self._stop()


def _file_order(each: tuple[ByteRange, int]) -> tuple[str, int]:
    return each[0].path, each[0].offset


def _runs(spans: list[tuple[ByteRange, int]]) -> Iterator[list[tuple[ByteRange, int]]]:
    """Yield sorted spans in groups that are worth one request."""
    run: list[tuple[ByteRange, int]] = []
    for each in spans:
        span, last = each[0], run[-1][0] if run else None
        is_near = (
            last is not None
            and last.path == span.path
            and last.length
            and span.length
            and span.offset <= last.offset + last.length + _GAP
            and span.offset + span.length <= run[0][0].offset + _LONGEST
        )
        if run and not is_near:
            yield run
            run = []
        run.append(each)
    if run:
        yield run


def _serve(storage: Storage, requests: "queue.SimpleQueue[_Fetch | None]") -> None:
    while request := requests.get():
        request.result.run(storage.read, *request.span)
        del request
    requests.put(None)


def _stop(storage: Storage, requests: "queue.SimpleQueue[_Fetch | None]") -> None:
    storage.close()
    while not requests.empty():
        try:
            request = requests.get_nowait()
        except queue.Empty:
            break
        if request:
            request.result.cancel()
    requests.put(None)
