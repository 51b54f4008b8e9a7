"""The actor that runs remote segments. It remembers nothing that a result depends on."""

import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import cloudpickle

from batonpipe_executor.api.data import Task
from batonpipe_executor.api.running import (
    WAITING_THREADS,
    Request,
    Response,
    Runtime,
    TaskGroup,
    serve_request,
)
from batonpipe_executor.errors import explain

from . import spec

CONCURRENCY = 2
"""With two requests at a time, one's reading and sending overlap the other's decoding."""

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
        for name, own in spec.versions().items():
            if wanted.get(name, own) != own:
                return (
                    f"it has {name} {own}, and the trainer {wanted[name]}. "
                    "Install the same on every node."
                )
        try:
            self._runtimes[token] = spec.read(data, self._threads)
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

    def run(self, token: str, rank: int, request: Request) -> Response | None:
        """Return None if the pipeline has closed while the request was on its way."""
        if (runtime := self._runtimes.get(token)) is None:
            return None
        addressed.rank = rank
        return serve_request(runtime, request, partial(self._run_groups, rank), cloudpickle.dumps)

    def _run_groups(self, rank: int, groups: Iterable[TaskGroup]) -> None:
        for group in groups:
            pool = self._pools[group.waits]
            wait(futures := [pool.submit(_finish, rank, task) for task in group.tasks])
            for future in futures:
                future.result()


def _finish(rank: int, task: Task) -> None:
    addressed.rank = rank
    while task():
        pass
