"""Worker processes that each hold a copy of one object, and call its methods.

They are fresh interpreters that never import the main script, so a script needs no guard for
`__main__`, and CUDA may be running. `multiprocessing` would import it, and leave a tracker behind.
"""

import contextlib
import os
import queue
import subprocess
import sys
import threading
import weakref
from typing import Any, TypeAlias

import cloudpickle

from batonpipe_executor.locks import Future, Lock, start_thread

from .channel import Channel, shared_file

_Job: TypeAlias = tuple[Future[Any], str, tuple[Any, ...]]
# Without these, each worker's libraries would start a thread for every core.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL")}
_pickling = Lock()


class ProcessPool:
    def __init__(self, host: Any, count: int) -> None:
        if count < 1:
            raise ValueError("parallel=True needs py_num_workers of at least 1.")
        try:
            payload = cloudpickle.dumps(host)
        except Exception as error:
            raise ValueError(
                f"parallel=True has to pickle its source, which fails ({error}). Open files and "
                "connections on first use, and pass a generator's function, not the generator."
            ) from error
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        workers = [_Worker(host, payload, self._jobs) for _ in range(count)]
        self.close = weakref.finalize(self, _close, workers, self._jobs, os.getpid())

    def submit(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, method, arguments))
        if not self.close.alive:
            _cancel_all(self._jobs)
        return future


def _close(workers: list["_Worker"], jobs: queue.SimpleQueue[_Job | None], owner: int) -> None:
    if os.getpid() != owner:
        return
    for worker in workers:
        worker.kill()
    for _ in workers:
        jobs.put(None)
    for worker in workers:
        if worker.thread is not threading.current_thread():
            worker.thread.join(1.0)
    _cancel_all(jobs)


def _cancel_all(jobs: queue.SimpleQueue[_Job | None]) -> None:
    for _ in range(jobs.qsize()):
        with contextlib.suppress(queue.Empty):
            if job := jobs.get_nowait():
                job[0].cancel()
            else:
                jobs.put(None)  # Some thread has yet to see it.


class _Worker:
    """One process, and the thread that talks to it. After a death, the next job starts another."""

    def __init__(self, host: Any, payload: bytes, jobs: queue.SimpleQueue[_Job | None]) -> None:
        self._host = host
        self._payload = payload
        self._jobs = jobs
        self._process: subprocess.Popen[bytes] | None = None
        self._killed = False
        self.thread = threading.Thread(target=self._serve, name="batonpipe-process", daemon=True)
        start_thread(self.thread)

    def kill(self) -> None:
        self._killed = True
        if process := self._process:
            process.kill()

    def _serve(self) -> None:
        with contextlib.suppress(Exception):  # The first job tries again, and reports it.
            self._start()
        while job := self._jobs.get():
            future, method, arguments = job
            future.run(self._start_and_call, method, arguments)
            del job, future
        self._stop()

    def _start_and_call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if self._process is None:
            self._start()
        return self._call(method, arguments)

    def _start(self) -> None:
        if self._killed:
            raise ChildProcessError("its pipeline is closed.")
        shared = shared_file()
        script = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; "
            f"from {__package__}.worker import serve; serve({shared}, {os.getpid()})"
        )
        with contextlib.ExitStack() as undo:
            if shared is not None:
                undo.callback(os.close, shared)
            process = subprocess.Popen(
                [sys.executable, "-c", script],
                env={**_ONE_THREAD, **os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=() if shared is None else [shared],
            )
            undo.pop_all()
        assert process.stdin and process.stdout
        self._channel, self._process = Channel(process.stdout, process.stdin, shared), process
        try:
            if self._killed:
                process.kill()
            self._load()
        except Exception as error:
            self._stop()
            raise ChildProcessError(f"its worker process cannot start: {error}") from error

    def _load(self) -> None:
        """Send the object. Code from a module that the worker cannot import goes along with it."""
        copied: list[Any] = []
        while True:
            try:
                return self._call(None, (self._payload,))  # type: ignore[no-any-return]
            except ModuleNotFoundError as error:
                module = sys.modules.get(error.name or "")
                if module is None or module in copied:
                    raise
                copied.append(module)
                self._payload = _pickle_with(self._host, copied)

    def _call(self, method: str | None, arguments: tuple[Any, ...]) -> Any:
        try:
            self._channel.send((method, arguments))
            succeeded, value = self._channel.receive()
        except (EOFError, OSError):
            code = self._stop()
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            raise ChildProcessError(
                f"its worker process {how}. Look for a crash in the source, or a lack of memory. "
                "Running again starts another."
            ) from None
        if not succeeded:
            raise value
        return value

    def _stop(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0 if self._killed else 0.5)  # One that is ending keeps its own status.
        process.kill()
        with contextlib.suppress(BrokenPipeError), process:
            self._channel.close()
        return process.wait()


def _pickle_with(host: Any, modules: list[Any]) -> bytes:
    with _pickling, contextlib.ExitStack() as undo:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(host))
