"""The contract for Python sources of batches, and the one that the user feeds by hand."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from ..data.batch import Batch
from ..locks import Lock, Waiters

SourceState: TypeAlias = dict[str, Any]
"""This holds JSON values and is never changed in place. `form` names the kind of source in words.
"""


class SourceRequest(NamedTuple):
    """Which batch is wanted, and the seed of the source's random numbers."""

    epoch: int
    step: int
    seed: int


class SourceOutput(NamedTuple):
    """A batch for each output, or None at an epoch's end. A failed row holds another sample."""

    batches: Sequence[Batch] | None
    state: SourceState
    failures: Mapping[int, Exception] = {}

    @property
    def size(self) -> int:
        return 0 if self.batches is None else len(self.batches[0])


class Source(Protocol):
    """The base of all sources. The defaults describe one that has none of these properties."""

    first_state: SourceState
    sample: int | None = None
    """This is the sample that the source is working on or has failed on, if it knows."""
    is_indexed: bool = False
    """This says whether a batch depends on its request alone."""
    has_epochs: bool = False
    """This says whether it is meant to end, and to go on after a reset."""
    loads_state: bool = False
    """This is set if it continues from a state of the user's object, which cannot be checked."""
    may_change: bool = False
    """This says whether starting it again could change what it gives from then on."""
    last_batches: Sequence[Batch] | None = None
    """After a seek, this is the batch before the new position if the source came across it."""

    def pull(self, request: SourceRequest, state: SourceState) -> SourceOutput:
        """Return the batch that follows `state`, wherever the source stands now."""

    def seek(self, state: SourceState, strict: bool) -> SourceState:
        """Go to `state` or, unless `strict`, near it. Return the state reached, or raise."""
        return state

    def close(self) -> None: ...


class FeedQueue(Source):
    """Batches that the user feeds, from any thread. Each stays until it has been delivered."""

    is_fed_on_demand = False
    """This says whether the pipeline's `iter_setup` feeds it, in place of the user's loop."""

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
        """Return whether `pull` can answer. Only a batch that is due is waited for, or repeated."""

        def arrived() -> bool:
            return bool(state["taken"] - self.delivered < len(self._batches))

        with self._lock:
            if is_due and not arrived() and self._repeat_last and self._last is not None:
                self._batches.append(self._last)
        if is_due and self._blocking:
            self._arrival.wait_until(lambda: arrived() or self.is_closed, timeout)
        return arrived()

    def pull(self, request: SourceRequest, state: SourceState) -> SourceOutput:
        taken = state["taken"]
        return SourceOutput(self._batches[taken - self.delivered], state | {"taken": taken + 1})

    def release(self, state: SourceState) -> None:
        while self.delivered < state["taken"]:
            self._last, self.delivered = self._batches[0], self.delivered + 1
            del self._batches[0]

    def drop(self) -> None:
        with self._lock:
            if self._batches:
                self._batches.popleft()

    def rebase(self, state: SourceState) -> None:
        """Drop what was fed before a jump, since it was meant to follow the old position."""
        with self._lock:
            if self.delivered != state["taken"] and self._last is not None:
                self._batches.clear()
            self.delivered = state["taken"]

    def close(self) -> None:
        self.is_closed = True
        self._arrival.wake()
