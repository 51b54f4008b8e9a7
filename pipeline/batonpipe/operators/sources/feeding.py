"""An `external_source` that has no source, and so is fed by the user or by `iter_setup`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from batonpipe_executor.api.operators import FeedQueue, SourceOutput, SourceRequest, SourceState

from .validator import BatchValidator


class FedSource(FeedQueue):
    """One output of an `external_source` that has no source."""

    def __init__(self, validator: BatchValidator, blocking: bool, repeat_last: bool) -> None:
        super().__init__(blocking, repeat_last)
        self._validator = validator
        self.demand: Demand | None = None

    def convert(self, data: Any, layout: str | None, wait: bool) -> Any:
        (spec,) = self._validator.specs
        if layout and spec.layout and layout != spec.layout:
            raise ValueError(f'it declares the layout "{spec.layout}", and is fed "{layout}".')
        spec = spec._replace(layout=layout or spec.layout)
        validator = replace(self._validator, specs=(spec,), wait=wait or self._validator.wait)
        return validator.convert(data)

    def has(self, state: SourceState, is_due: bool, timeout: float | None) -> bool:
        if self.demand is not None:
            self.demand.ask(state["taken"])
        return self._is_at_the_end(state) or super().has(state, is_due, timeout)

    def pull(self, request: SourceRequest, state: SourceState) -> SourceOutput:
        if self._is_at_the_end(state):
            return SourceOutput(None, state)
        return super().pull(request, state)

    def _is_at_the_end(self, state: SourceState) -> bool:
        demand = self.demand
        return demand is not None and demand.has_ended and state["taken"] >= demand.served

    def drop(self) -> None:
        super().drop()
        if self.demand is not None and self is self.demand.feed_queues[0]:
            self.demand.served -= 1

    def rebase(self, state: SourceState) -> None:
        super().rebase(state)
        if self.demand is not None:
            self.demand.served, self.demand.has_ended = state["taken"] + len(self._batches), False


@dataclass
class Demand:
    """Calls a function that feeds, once for each iteration, when the engine looks for its data."""

    function: Callable[[], None]
    feed_queues: list[FedSource]
    served: int = 0
    has_ended: bool = False
    """If set, the epoch ends after the iterations that have been served."""

    def ask(self, taken: int) -> None:
        if taken < self.served or self.has_ended:
            return
        lengths = [len(feed_queue._batches) for feed_queue in self.feed_queues]
        try:
            self.function()
            self.served = taken + 1
        except BaseException as error:
            # What it has fed so far would be paired with the next call's other inputs.
            for feed_queue, length in zip(self.feed_queues, lengths, strict=True):
                while len(feed_queue._batches) > length:
                    feed_queue._batches.pop()
            self.has_ended = isinstance(error, StopIteration)
            if not self.has_ended:
                raise
