"""The contract for Python sources of batches, and the one that the user feeds by hand."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from .batch import Batch
from .locks import Lock, Waiters

SourceState: TypeAlias = dict[str, Any]
"""JSON values that are never changed in place. `form` says in words what kind of source it is."""


class Request(NamedTuple):
    """Which batch is wanted, and the key of the source's random stream."""

    epoch: int
    step: int
    stream: int


class Pulled(NamedTuple):
    """A batch per output, or None at the end of an epoch. Failed rows hold some other sample."""

    batches: Sequence[Batch] | None
    state: SourceState
    failures: Mapping[int, Exception] = {}

    @property
    def size(self) -> int | None:
        return None if self.batches is None else len(self.batches[0])


class Source(Protocol):
    first_state: SourceState
    sample: int | None
    """The sample that it works on or failed on, if it knows."""
    is_indexed: bool
    """Whether a batch depends on its request alone."""
    has_epochs: bool
    """Whether it is meant to end, and to go on after a reset."""
    loads_state: bool
    """Whether it continues from a state that the user's object gave, which cannot be checked."""

    def pull(self, request: Request, state: SourceState) -> Pulled:
        """The batch that follows `state`, wherever the source stands."""

    def seek(self, state: SourceState, strict: bool) -> SourceState:
        """Go to `state`, or raise why not. Unless `strict`, a near one will do, and is returned."""

    def close(self) -> None: ...


class Inbox:
    """Batches that the user feeds, from any thread. Each stays until it has been delivered."""

    sample: int | None = None
    is_indexed = has_epochs = loads_state = is_fed_on_demand = False

    def __init__(self, blocking: bool, repeat_last: bool) -> None:
        self.first_state: SourceState = {"form": "fed", "taken": 0}
        self._blocking = blocking
        self._repeat_last = repeat_last
        self._batches: deque[Sequence[Batch]] = deque()
        self.delivered = 0
        self._last: Sequence[Batch] | None = None
        self._lock, self._arrival = Lock(), Waiters()
        self.is_closed = False

    def put(self, batches: Sequence[Batch]) -> None:
        with self._lock:
            self._batches.append(batches)
        self._arrival.wake()

    def has(self, state: SourceState, is_due: bool, timeout: float | None) -> bool:
        """Whether `pull` can answer. Only a batch that is due is waited for, or repeated."""

        def arrived() -> bool:
            return bool(state["taken"] - self.delivered < len(self._batches))

        with self._lock:
            if is_due and not arrived() and self._repeat_last and self._last is not None:
                self._batches.append(self._last)
        if is_due and self._blocking:
            self._arrival.wait_until(lambda: arrived() or self.is_closed, timeout)
        return arrived()

    def pull(self, request: Request, state: SourceState) -> Pulled:
        taken = state["taken"]
        return Pulled(self._batches[taken - self.delivered], state | {"taken": taken + 1})

    def release(self, state: SourceState) -> None:
        while self.delivered < state["taken"]:
            self._last, self.delivered = self._batches[0], self.delivered + 1
            del self._batches[0]

    def drop(self) -> None:
        with self._lock:
            if self._batches:
                self._batches.popleft()

    def seek(self, state: SourceState, strict: bool) -> SourceState:
        return state

    def rebase(self, state: SourceState) -> None:
        """After a jump, what was fed to follow the old place would be the wrong data."""
        with self._lock:
            if self.delivered != state["taken"] and self._last is not None:
                self._batches.clear()
            self.delivered = state["taken"]

    def close(self) -> None:
        self.is_closed = True
        self._arrival.wake()
