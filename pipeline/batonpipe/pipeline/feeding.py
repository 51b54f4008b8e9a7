"""Hands the user's batches to those `external_source`s of a pipeline that wait for them."""

from collections.abc import Callable, Iterable
from typing import Any

from batonpipe_executor.api.running import Executor

from ..data_node import DataNode
from ..operators.sources.feeding import Demand, FedSource


def feed_on_demand(executor: Executor, function: Callable[[], None]) -> bool:
    """Have `function` called before each iteration. Return False if it has nothing to feed."""
    feed_queues = [
        source for source in executor.state.sources.values() if isinstance(source, FedSource)
    ]
    demand = Demand(function, feed_queues)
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
    feed_queues = {
        key: source for key, source in state.sources.items() if isinstance(source, FedSource)
    }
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
