"""Hands the user's batches to the `external_source`s that wait for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from batonpipe_executor.graph.source import FeedQueue, SourceOutput, SourceRequest, SourceState
from batonpipe_executor.runtime.executor import Executor

from ..data_node import DataNode
from .validator import Shaper


class Fed(FeedQueue):
    """One output of an `external_source` that has no source."""

    def __init__(self, validator: Shaper, blocking: bool, repeat_last: bool) -> None:
        super().__init__(blocking, repeat_last)
        self._validator = validator
        self.demand: _Demand | None = None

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
class _Demand:
    """Calls a function that feeds, once for each iteration, when the engine looks for its data."""

    function: Callable[[], None]
    feed_queues: list[Fed]
    served: int = 0
    has_ended: bool = False
    """Whether the epoch ends after those that are served."""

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


def feed_on_demand(executor: Executor, function: Callable[[], None]) -> bool:
    """Have `function` called before each iteration. False if there is nothing for it to feed."""
    feed_queues = [source for source in executor.state.sources.values() if isinstance(source, Fed)]
    demand = _Demand(function, feed_queues)
    for feed_queue in feed_queues:
        feed_queue.demand, feed_queue.is_fed_on_demand = demand, True
    return bool(feed_queues)


def feed(
    executor: Executor,
    batches: Iterable[tuple[DataNode | str, Any]],
    layout: str | None,
    cuda_stream: Any,
) -> None:
    """Queue all of the batches or, if one is refused, none."""
    executor.check_usable()
    state, keys = executor.state, executor.plan.graph.keys
    feed_queues = {key: source for key, source in state.sources.items() if isinstance(source, Fed)}
    converted = []
    for target, data in batches:
        key = keys.get(target._port.node) if isinstance(target, DataNode) else target
        if key not in feed_queues:
            raise ValueError(
                f"{target!r} cannot be fed. Those that can are the external_source nodes that have "
                f"no source and that an output needs: {list(feed_queues)}."
            )
        try:
            converted.append((key, feed_queues[key].convert(data, layout, cuda_stream is not None)))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{state.nodes[key]} cannot take this data: {error}") from None
    for key, batch in converted:
        feed_queues[key].put(batch)
