"""The iterations in flight, and the threads and memory that they use."""

import logging
import threading
import time
import weakref
from collections import deque

from .errors import OperatorError
from .flight import Flight, Runtime
from .gpu import Gpu
from .handover import Crew
from .lightness import Scale
from .scheduler import InlineScheduler, Scheduler, ThreadScheduler
from .stages import fly
from .state import State

_log = logging.getLogger("batonpipe")
_JOIN_SECONDS = 1.0


class OverdueError(Exception):
    """The timeout has passed, and the work goes on. `error` is for the user."""

    def __init__(self, error: OperatorError) -> None:
        self.error = error


class Airspace:
    def __init__(self, runtime: Runtime) -> None:
        self.flights: deque[Flight] = deque()
        self._runtime = runtime
        gpu, threads = runtime.gpu, runtime.settings.threads
        self._pools = [runtime.host.pool, *([gpu.memory, gpu.pinned] if gpu else [])]
        self._scheduler: Scheduler = ThreadScheduler(threads) if threads else InlineScheduler()
        self._if_dropped = None
        if threads or gpu:
            remains = self._scheduler, gpu, self.flights, weakref.ref(runtime.state), runtime.crew
            self._if_dropped = weakref.finalize(self, _abandon, *remains)
            self._if_dropped.atexit = False
        self._inline, self._scale = InlineScheduler(), Scale(runtime)
        self._halted_at: float | None = None
        own = (stage for stage in runtime.plan.stages if stage not in runtime.plan.away)
        self._cold = [stage.shortcut for stage in own if stage.shortcut and threads > 1]

    def launch(self, flight: Flight) -> None:
        flight.advance_cursors()
        flight.is_light = self._scale.is_light
        self.flights.append(flight)
        (self._inline if flight.is_light else self._scheduler).submit(fly(flight), flight.turns)

    def wait(self) -> None:
        """Block until the oldest flight needs no other thread. It may be interrupted."""
        if self.flights[0].is_light:
            return
        while self._cold:
            self._cold.pop().warm_up()
        self._scheduler.start()
        if not self._scheduler.wait(self._runtime.settings.timeout):
            raise self._overdue()

    def collect(self) -> None:
        """Finish the oldest flight, and raise its error if it had one."""
        flight, start = self.flights[0], time.thread_time()
        (self._inline if flight.is_light else self._scheduler).collect()
        self._scale.weigh(flight, time.thread_time() - start)

    def land(self) -> None:
        self.flights.popleft().failures.clear()  # Their tracebacks hold the flight and its buffers.
        for pool in self._pools:
            pool.tick()

    def discard(self) -> None:
        """Throw all flights away, once none of their tasks runs."""
        _cancel(self.flights)
        self._inline.cancel(None)
        if not self._scheduler.cancel(self._runtime.settings.timeout):
            raise self._overdue()
        if self._runtime.gpu:
            self._runtime.gpu.drain()
        for flight in self.flights:
            flight.failures.clear()
        self.flights.clear()

    def rest(self) -> None:
        """Join the threads, keeping their work, unless one is stuck in an operator."""
        self._scheduler.stop()
        self._scheduler.join(_JOIN_SECONDS)

    def halt(self) -> None:
        """Begin to close, without waiting."""
        _cancel(self.flights)
        self._scheduler.stop()
        self._halted_at = self._halted_at or time.monotonic()

    def close(self) -> None:
        self.halt()
        if self._scheduler.join(max(0, (self._halted_at or 0) + _JOIN_SECONDS - time.monotonic())):
            self.discard()
            if self._if_dropped:
                self._if_dropped.detach()
            for memos in self._runtime.memos.values():
                memos.clear()
            if self._runtime.gpu:
                self._runtime.gpu.close()
        else:
            _log.warning("Closing leaves a thread behind until it returns: %s.", self._busy()[0])
        for pool in self._pools:
            pool.clear()

    def _busy(self) -> tuple[str, OperatorError]:
        """What the threads work on for the oldest flight that has any, in words and as fields."""
        anywhere: list[int | None] = [None]
        for flight in list(self.flights):
            if leg := flight.leg:
                words = f"no worker has finished {', '.join(leg.keys)} for iteration {flight.index}"
                return words, OperatorError("", iteration=flight.index)
            if work := sorted(flight.running.copy().values(), key=lambda each: [*each[1]]):
                phrases = [
                    f"{node} is still working "
                    + " or ".join(flight.where(node, row)[0] for row in [*rows[:4]] or anywhere)
                    for node, rows in work[:3]
                ]
                node, rows = work[0]
                fields = flight.error(node, rows[0] if rows else None, TimeoutError())
                return "; ".join(phrases), fields
        return "the pipeline is still working", OperatorError("")

    def _overdue(self) -> OverdueError:
        words, error = self._busy()
        error.args = (
            f"No batch came within timeout={self._runtime.settings.timeout:g} seconds: {words}. "
            "Run again to keep waiting, or raise the timeout.",
        )
        return OverdueError(error)


def _cancel(flights: deque[Flight]) -> None:
    for flight in list(flights):
        flight.cancelled = True


def _abandon(
    scheduler: Scheduler,
    gpu: Gpu | None,
    flights: deque[Flight],
    state: "weakref.ref[State]",
    crew: Crew | None,
) -> None:
    """Clean up after a pipeline that was dropped without `close`, outside the garbage collector."""
    _cancel(flights)
    scheduler.stop()
    if (alive := state()) is not None:
        alive.close()  # A thread may be waiting for one of its processes.
    if crew is not None:
        crew.close(waits=False)
    if gpu is not None and (flights or gpu.retired):
        # The flights' buffers must outlive the work that is still queued on them.
        def drain() -> None:
            scheduler.join(None)
            gpu.drain()
            flights.clear()

        threading.Thread(target=drain, name="batonpipe-drain", daemon=True).start()
