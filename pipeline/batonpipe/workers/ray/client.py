"""One pipeline's use of a pool: it briefs the workers, and asks again where one is lost."""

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
    """In the pool or slice that it is addressed through."""
    placing: Any
    """The answer, while it is awaited, that shows the worker to be alive."""
    opening: Any
    host: str | None = None
    refusal: str | None = None
    is_lost: bool = False

    @property
    def is_ready(self) -> bool:
        return not (self.placing or self.opening or self.refusal or self.is_lost)

    def __str__(self) -> str:
        return f"Ray worker {self.member.rank}" + (f" on {self.host}" if self.host else "")


class RayClient:
    """`rank_of` gives a worker's rank in the slice, or None if it is outside."""

    def __init__(self, roster: Any, rank_of: Callable[[int], int | None], brief: bytes) -> None:
        self._roster, self._rank_of = roster, rank_of
        self._token, self._brief = uuid.uuid4().hex, ray.put(brief)
        self._lock = Lock()
        self._hands: dict[int, _WorkerHandle] = {}
        self._busy: dict[Any, _WorkerHandle] = {}
        """By the awaited answer, also of orders that have been given up."""
        self._stillborn: list[str] = []
        """Why the last workers in a row have ended before they were ready."""
        self._asking, self._asked = roster.join.remote(self._token), time.monotonic()
        self._leave = weakref.finalize(self, _leave, roster, self._token)
        self._leave.atexit = False

    @property
    def size(self) -> int:
        return len(self._hands)

    def close(self, waits: bool = True) -> None:
        self._busy = {}
        if (left := self._leave()) is not None and waits:
            with contextlib.suppress(RayError):
                ray.wait([left], timeout=1)

    def wait_for_start(self, patience: float) -> None:
        """Until every worker is ready, or has found no room in the cluster for so many seconds."""
        deadline = time.monotonic() + patience
        while True:
            with self._lock:
                self._catch_up()
                hands = list(self._hands.values())
            if refusing := next((hand for hand in hands if hand.refusal), None):
                raise ConnectionError(f"{refusing} cannot serve this pipeline: {refusing.refusal}")
            homeless = [hand for hand in hands if hand.host is None]
            if hands and all(hand.is_ready for hand in hands):
                return
            if time.monotonic() > deadline and all(h.is_ready or h in homeless for h in hands):
                problem = f"{len(homeless)} of {len(hands)} Ray workers have not started"
                if len(homeless) == len(hands):
                    raise ConnectionError(
                        f"{problem} within {patience:g} seconds. Check that the cluster has free "
                        "CPUs, ask for fewer, or raise start_timeout."
                    )
                return _log.warning("%s. They join when the cluster has room.", problem)
            time.sleep(_POLL_SECONDS / 4)

    def submit(self, order: Request) -> Callable[[Callable[[], bool]], tuple[str, Response]]:
        sent = None
        with contextlib.suppress(ConnectionError):  # Waiting meets it again.
            sent = self._send(order)
        return partial(self._result, order, sent)

    def _send(self, order: Request) -> tuple[_WorkerHandle, Any] | None:
        with self._lock:
            self._catch_up()
            hands = list(self._hands.values())
            if hands and all(hand.refusal for hand in hands):
                raise ConnectionError(f"{hands[0]} cannot serve this pipeline: {hands[0].refusal}")
            if not (ready := [hand for hand in hands if hand.is_ready]):
                return None
            load = self._load()
            hand = min(ready, key=load.__getitem__)
            serial = hand.member.serial
            self._hands[serial] = self._hands.pop(serial)  # Ties take turns.
            reference = hand.member.actor.run.remote(self._token, hand.rank, order)
            self._busy[reference] = hand
        return hand, reference

    def _load(self) -> Counter[_WorkerHandle]:
        if busy := list(self._busy):
            for done in ray.wait(busy, num_returns=len(busy), timeout=0, fetch_local=False)[0]:
                self._busy.pop(done, None)
        return Counter(self._busy.values())

    def _result(
        self, order: Request, sent: tuple[_WorkerHandle, Any] | None, gives_up: Callable[[], bool]
    ) -> tuple[str, Response]:
        losses = 0
        while not gives_up():
            if sent is None:
                if (sent := self._send(order)) is None:
                    time.sleep(_POLL_SECONDS)
                continue
            hand, reference = sent
            try:
                answer = ray.get(reference, timeout=_POLL_SECONDS)
            except ray.exceptions.GetTimeoutError:
                continue
            except RayTaskError:
                raise
            except RayError as error:  # The worker, its node, or the answer on that node is gone.
                self._call_the_roll()
                sent, losses = None, losses + 1
                if losses == _MOST_LOSSES:
                    raise ConnectionError(
                        f"{losses} Ray workers in turn died on this batch, so it may be what kills "
                        f"them. Run it without workers to see why. The last: {error}"
                    ) from error
            else:
                if answer is None:
                    break
                return f"worker-{hand.member.rank}", answer
        raise CancelledError

    def _call_the_roll(self) -> None:
        """Others may have died with it, and a batch must not be blamed for each of them."""
        with self._lock:
            for hand in self._hands.values():
                if hand.is_ready:
                    hand.placing = hand.member.actor.host.remote()

    def _catch_up(self) -> None:
        """Take in whatever has arrived from the roster and from workers that are starting."""
        if self._asking is not None and _has_arrived(self._asking):
            try:
                members, self._asking = ray.get(self._asking), None
            except RayError as error:
                raise ConnectionError(CLOSED) from error
            self._hands = {
                member.serial: self._hands.get(member.serial) or self._engage(member, rank)
                for member in members
                if (rank := self._rank_of(member.rank)) is not None
            }
            if not self._hands and self._leave.alive:
                raise ConnectionError("this slice has no Ray workers left. Make the pool larger.")
        lost = tuple(serial for serial, hand in self._hands.items() if hand.is_lost)
        if self._asking is None and (lost or time.monotonic() > self._asked + _MEMBERS_SECONDS):
            self._asking, self._asked = self._roster.members.remote(lost), time.monotonic()
        for hand in self._hands.values():
            self._look_at(hand)
        if len(self._stillborn) > _MOST_LOSSES + len(self._hands):
            why, self._stillborn = self._stillborn[-1], []
            raise ConnectionError(
                f"Ray workers keep ending as they start. Is batonpipe on every node? {why}"
            )

    def _engage(self, member: Member, rank: int) -> _WorkerHandle:
        placing = member.actor.host.remote()
        return _WorkerHandle(
            member, rank, placing, member.actor.open.remote(self._token, versions(), self._brief)
        )

    def _look_at(self, hand: _WorkerHandle) -> None:
        try:
            if hand.placing is not None and _has_arrived(hand.placing):
                hand.host, hand.placing = ray.get(hand.placing), None
            if hand.placing is None and hand.opening is not None and _has_arrived(hand.opening):
                hand.refusal, hand.opening = ray.get(hand.opening), None
                self._stillborn = []
                if hand.refusal:
                    _log.warning("%s is left out: %s", hand, hand.refusal)
        except RayTaskError as error:
            hand.refusal = (
                f"it cannot run this version of batonpipe. Install the same there. {error}"
            )
            hand.placing = hand.opening = None
        except RayError as error:
            if hand.opening is None:
                _log.warning("%s is gone. Its batches are computed again.", hand)
            else:
                self._stillborn.append(str(error))
            hand.is_lost, hand.placing, hand.opening = True, None, None


def _has_arrived(reference: Any) -> bool:
    return bool(ray.wait([reference], timeout=0)[0])


def _leave(roster: Any, token: str) -> Any:
    with contextlib.suppress(Exception):  # Ray may have been shut down first.
        return roster.leave.remote(token) if ray.is_initialized() else None
    return None
