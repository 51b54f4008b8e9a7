"""The actor that runs legs of iterations. It remembers nothing that a result depends on."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import cloudpickle

from batonpipe_executor.errors import OperatorError, explain
from batonpipe_executor.flight import Runtime
from batonpipe_executor.handover import Answer, Order, hand_back, take_over
from batonpipe_executor.scheduler import WAITING_THREADS, Task, Wave
from batonpipe_executor.skipping import NothingLeftError
from batonpipe_executor.stages import run_stage

from . import brief

CONCURRENCY = 2
"""One leg's reading and sending overlap another's decoding."""

addressed = threading.local()
"""`rank` is the worker's rank in the pool or slice through which this thread's work came."""


class Worker:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pools = {
            False: ThreadPoolExecutor(threads),
            True: ThreadPoolExecutor(WAITING_THREADS),
        }
        self._runtimes: dict[str, Runtime] = {}

    def host(self) -> str:
        return socket.gethostname()

    def open(self, token: str, wanted: Mapping[str, str], data: bytes) -> str | None:
        """Get ready for a pipeline, or say why not."""
        for name, own in brief.versions().items():
            if wanted.get(name, own) != own:
                return (
                    f"it has {name} {own}, and the trainer {wanted[name]}. "
                    "Install the same on every node."
                )
        try:
            self._runtimes[token] = brief.read(data, self._threads)
        except ImportError as error:
            return f"{explain(error)}. Install that on every node, or ship it with a runtime_env."
        except Exception as error:
            return explain(error)
        return None

    def drop(self, token: str) -> None:
        if runtime := self._runtimes.pop(token, None):
            runtime.state.close()

    def call(self, rank: int, function: Callable[[], Any]) -> Any:
        addressed.rank = rank
        return function()

    def run(self, token: str, rank: int, order: Order) -> Answer | None:
        """None if the pipeline has closed while the order was on its way."""
        if (runtime := self._runtimes.get(token)) is None:
            return None
        start, error = time.perf_counter(), None
        addressed.rank = rank
        flight, leg = take_over(runtime, order), runtime.plan.legs[order.leg]
        for key in runtime.state.foresights.keys() & leg.keys:
            fetching: Any = runtime.state.datasets[key]
            fetching.expect(flight.draws[key].indices.tolist())
        try:
            with contextlib.suppress(NothingLeftError):
                for number in leg.stages:
                    self._ride(run_stage(flight, runtime.plan.stages[number]), rank)
        except OperatorError as raised:
            error = raised
        runtime.host.pool.tick()
        return hand_back(flight, order, start, error, cloudpickle.dumps)

    def _ride(self, waves: Iterable[Wave], rank: int) -> None:
        for wave in waves:
            pool = self._pools[wave.waits]
            wait(futures := [pool.submit(_finish, rank, task) for task in wave.tasks])
            for future in futures:
                future.result()


def _finish(rank: int, task: Task) -> None:
    addressed.rank = rank
    while task():
        pass
