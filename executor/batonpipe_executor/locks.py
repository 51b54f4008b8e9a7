"""Locks, futures and threads that an interrupt cannot leave half taken or half started.

Ctrl-C raises in the main thread when a Python function begins and when a C function returns. The
standard library is not safe against that. `Condition`, and with it `Event`, `Future` and
`Thread.start`, takes and releases its lock in Python functions. On Python 3.14, even `with lock:`
can raise after it has taken the lock and before the block is protected. A lock that stays held
stops the next thread that needs it for ever, so all code that the consumer's thread may run uses
this module.
"""

import _thread
import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

# Windows takes Ctrl-C only between waits, and an interrupted thread may fail to wake a waiter.
_LONGEST_SLEEP = 0.2


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock for `with`. Its `__exit__` must stay the inherited one, which is in C."""

    def __enter__(self) -> bool:  # type: ignore[override]
        try:
            return self.acquire()
        except BaseException:
            # With `contextlib.suppress`, a second interrupt could come before the release.
            try:  # noqa: SIM105
                self.release()
            except RuntimeError:
                pass  # The interrupt came while another thread still had the lock.
            raise


class Waiters:
    """Lets threads sleep until a condition holds. Whoever makes it true then calls `wake`."""

    def __init__(self) -> None:
        self._sleeping: set[queue.SimpleQueue[None]] = set()

    def wait_until(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Return whether the condition came true within the time."""
        if condition():
            return True
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        signals: queue.SimpleQueue[None] = queue.SimpleQueue()
        try:
            self._sleeping.add(signals)
            while not condition():
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                with contextlib.suppress(queue.Empty):
                    signals.get(timeout=min(left, _LONGEST_SLEEP))
            return True
        finally:
            self._sleeping.discard(signals)

    def wake(self) -> None:
        for signals in self._sleeping.copy():
            signals.put(None)


class Future(Generic[T]):
    """The outcome of a call that another thread makes with `run`."""

    def __init__(self) -> None:
        self._lock, self._waiters = Lock(), Waiters()
        self._has_begun = self.is_done = False
        self._value: T | None = None
        self.error: BaseException | None = None
        """This is what the call raised, or a `CancelledError` if it will never be made."""

    def run(self, function: Callable[..., T], *arguments: Any) -> None:
        """Make the call and keep its outcome, unless the future has been cancelled."""
        with self._lock:
            if self.is_done:
                return
            self._has_begun = True
        try:
            self._value = function(*arguments)
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._waiters.wake()
        del self  # The error's traceback holds this frame, which would make a cycle.

    def cancel(self) -> None:
        """Keep the call from being made. One that has begun goes on."""
        with self._lock:
            if not self._has_begun:
                self.error, self.is_done = CancelledError(), True
        self._waiters.wake()

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether the future was done within the time."""
        return self._waiters.wait_until(lambda: self.is_done, timeout)

    def result(self) -> T:
        self.wait()
        try:
            if self.error is not None:
                raise self.error
            return cast(T, self._value)
        finally:
            del self  # The error's traceback holds this frame, which would make a cycle.


def start_thread(thread: threading.Thread) -> None:
    """Start the thread, from one that takes no interrupts."""
    if _thread.get_ident() != threading.main_thread().ident:
        return thread.start()
    started: Future[None] = Future()
    _thread.start_new_thread(started.run, (thread.start,))
    started.result()


class ThreadPool:
    """Makes calls in their order on up to `size` threads. It has one user, who must `close` it."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._is_closed = False

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put(partial(future.run, function, *arguments))
        if len(self._threads) < self._size:
            name = f"{self._name}-{len(self._threads)}"
            start_thread(thread := threading.Thread(target=self._serve, name=name, daemon=True))
            self._threads.append(thread)
        return future

    def close(self) -> None:
        """Drop the calls that have not begun, and wait for the others."""
        self._is_closed = True
        self._calls.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while (call := self._calls.get()) and not self._is_closed:
            call()
        self._calls.put(None)  # The next thread ends on it too.
