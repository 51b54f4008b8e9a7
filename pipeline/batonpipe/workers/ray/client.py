"""One pipeline's use of a pool: it sends each worker the spec, and resends what gets lost."""

import contextlib
import logging
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from batonpipe_executor.api.running import Request, Response
from batonpipe_executor.locks import Lock

from .pool_manager import Member
from .spec import versions

_log = logging.getLogger("batonpipe")
_POLL_SECONDS, _MEMBERS_SECONDS = 0.1, 0.5
_MOST_LOSSES = 8
CLOSED = "the pool of Ray workers is closed, or its creator has ended. Create another RayWorkers."


@dataclass(eq=False)
class _WorkerHandle:
    member: Member
    rank: int
    """This is its rank in the pool or slice that it is addressed through."""
    ping: Any
    """This is the pending call that will show the worker to be alive, or None."""
    opening: Any
    host: str | None = None
    refusal: str | None = None
    is_lost: bool = False

    @property
    def is_ready(self) -> bool:
        return not (self.ping or self.opening or self.refusal or self.is_lost)

    def __str__(self) -> str:
        return f"Ray worker {self.member.rank}" + (f" on {self.host}" if self.host else "")


class RayClient:
    """Sends a pipeline's requests to a pool. `rank_of` gives a rank in the slice, or None."""

    def __init__(self, manager: Any, rank_of: Callable[[int], int | None], spec: bytes) -> None:
        self._manager, self._rank_of = manager, rank_of
        self._token, self._spec = uuid.uuid4().hex, ray.put(spec)
        self._lock = Lock()
        self._workers: dict[int, _WorkerHandle] = {}
        self._busy: dict[Any, _WorkerHandle] = {}
        """This maps each pending response to its worker, also for cancelled requests."""
        self._start_errors: list[str] = []
        """These are the errors of the last workers in a row that ended before they were ready."""
        self._asking, self._asked = manager.join.remote(self._token), time.monotonic()
        self._leave = weakref.finalize(self, _leave, manager, self._token)
        self._leave.atexit = False

    @property
    def size(self) -> int:
        return len(self._workers)

    def close(self, waits: bool = True) -> None:
        self._busy = {}
        if (left := self._leave()) is not None and waits:
            with contextlib.suppress(RayError):
                ray.wait([left], timeout=1)

    def wait_for_start(self, timeout: float) -> None:
        """Wait until every worker is ready, or has found no room in the cluster in this time."""
        deadline = time.monotonic() + timeout
        while True:
            with self._lock:
                self._poll()
                workers = list(self._workers.values())
            if refusing := next((worker for worker in workers if worker.refusal), None):
                raise ConnectionError(f"{refusing} cannot serve this pipeline: {refusing.refusal}")
            unplaced = [worker for worker in workers if worker.host is None]
            if workers and all(worker.is_ready for worker in workers):
                return
            is_settled = all(worker.is_ready or worker in unplaced for worker in workers)
            if time.monotonic() > deadline and is_settled:
                problem = f"{len(unplaced)} of {len(workers)} Ray workers have not started"
                if len(unplaced) == len(workers):
                    raise ConnectionError(
                        f"{problem} within {timeout:g} seconds. Check that the cluster has free "
                        "CPUs, ask for fewer, or raise start_timeout."
                    )
                return _log.warning("%s. They join when the cluster has room.", problem)
            time.sleep(_POLL_SECONDS / 4)

    def submit(self, request: Request) -> Callable[[Callable[[], bool]], tuple[str, Response]]:
        sent = None
        with contextlib.suppress(ConnectionError):  # Waiting meets it again.
            sent = self._send(request)
        return partial(self._result, request, sent)

    def _send(self, request: Request) -> tuple[_WorkerHandle, Any] | None:
        with self._lock:
            self._poll()
            workers = list(self._workers.values())
            if workers and all(worker.refusal for worker in workers):
                raise ConnectionError(
                    f"{workers[0]} cannot serve this pipeline: {workers[0].refusal}"
                )
            if not (ready := [worker for worker in workers if worker.is_ready]):
                return None
            load = self._load()
            worker = min(ready, key=load.__getitem__)
            serial = worker.member.serial
            self._workers[serial] = self._workers.pop(serial)  # Ties take turns.
            reference = worker.member.actor.run.remote(self._token, worker.rank, request)
            self._busy[reference] = worker
        return worker, reference

    def _load(self) -> Counter[_WorkerHandle]:
        if busy := list(self._busy):
            for done in ray.wait(busy, num_returns=len(busy), timeout=0, fetch_local=False)[0]:
                self._busy.pop(done, None)
        return Counter(self._busy.values())

    def _result(
        self,
        request: Request,
        sent: tuple[_WorkerHandle, Any] | None,
        is_cancelled: Callable[[], bool],
    ) -> tuple[str, Response]:
        losses = 0
        while not is_cancelled():
            if sent is None:
                if (sent := self._send(request)) is None:
                    time.sleep(_POLL_SECONDS)
                continue
            worker, reference = sent
            try:
                response = ray.get(reference, timeout=_POLL_SECONDS)
            except ray.exceptions.GetTimeoutError:
                continue
            except RayTaskError:
                raise
            except RayError as error:  # The worker, its node, or the response there is gone.
                self._ping_all()
                sent, losses = None, losses + 1
                if losses == _MOST_LOSSES:
                    raise ConnectionError(
                        f"{losses} Ray workers in turn died on this batch, so it may be what kills "
                        f"them. Run it without workers to see why. The last: {error}"
                    ) from error
            else:
                if response is None:
                    break
                return f"worker-{worker.member.rank}", response
        raise CancelledError

    def _ping_all(self) -> None:
        """Ping every worker, so that one batch is not blamed for each of several that died."""
        with self._lock:
            for worker in self._workers.values():
                if worker.is_ready:
                    worker.ping = worker.member.actor.host.remote()

    def _poll(self) -> None:
        """Take in whatever has arrived from the manager and from workers that are starting."""
        if self._asking is not None and _has_arrived(self._asking):
            try:
                members, self._asking = ray.get(self._asking), None
            except RayError as error:
                raise ConnectionError(CLOSED) from error
            self._workers = {
                member.serial: self._workers.get(member.serial) or self._open_on(member, rank)
                for member in members
                if (rank := self._rank_of(member.rank)) is not None
            }
            if not self._workers and self._leave.alive:
                raise ConnectionError("this slice has no Ray workers left. Make the pool larger.")
        lost = tuple(serial for serial, worker in self._workers.items() if worker.is_lost)
        if self._asking is None and (lost or time.monotonic() > self._asked + _MEMBERS_SECONDS):
            self._asking, self._asked = self._manager.members.remote(lost), time.monotonic()
        for worker in self._workers.values():
            self._poll_worker(worker)
        if len(self._start_errors) > _MOST_LOSSES + len(self._workers):
            why, self._start_errors = self._start_errors[-1], []
            raise ConnectionError(
                f"Ray workers keep ending as they start. Is batonpipe on every node? {why}"
            )

    def _open_on(self, member: Member, rank: int) -> _WorkerHandle:
        ping = member.actor.host.remote()
        opening = member.actor.open.remote(self._token, versions(), self._spec)
        return _WorkerHandle(member, rank, ping, opening)

    def _poll_worker(self, worker: _WorkerHandle) -> None:
        try:
            if worker.ping is not None and _has_arrived(worker.ping):
                worker.host, worker.ping = ray.get(worker.ping), None
            if worker.ping is None and worker.opening is not None and _has_arrived(worker.opening):
                worker.refusal, worker.opening = ray.get(worker.opening), None
                self._start_errors = []
                if worker.refusal:
                    _log.warning("%s is left out: %s", worker, worker.refusal)
        except RayTaskError as error:
            worker.refusal = (
                f"it cannot run this version of batonpipe. Install the same there. {error}"
            )
            worker.ping = worker.opening = None
        except RayError as error:
            if worker.opening is None:
                _log.warning("%s is gone. Its batches are computed again.", worker)
            else:
                self._start_errors.append(str(error))
            worker.is_lost, worker.ping, worker.opening = True, None, None


def _has_arrived(reference: Any) -> bool:
    return bool(ray.wait([reference], timeout=0)[0])


def _leave(manager: Any, token: str) -> Any:
    with contextlib.suppress(Exception):  # Ray may have been shut down first.
        return manager.leave.remote(token) if ray.is_initialized() else None
    return None
