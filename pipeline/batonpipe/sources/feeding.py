"""Hands the user's batches to the `external_source`s that wait for them."""

from collections.abc import Iterable
from typing import Any

from batonpipe_executor.executor import Executor

from ..data_node import DataNode
from .external import Fed


def feed(
    executor: Executor,
    batches: Iterable[tuple[DataNode | str, Any]],
    layout: str | None,
    cuda_stream: Any,
) -> None:
    """Queue all of the batches or, if one is refused, none."""
    executor.check_usable()
    state, keys = executor.state, executor.plan.graph.keys
    inboxes = {key: source for key, source in state.sources.items() if isinstance(source, Fed)}
    converted = []
    for target, data in batches:
        key = keys.get(target._port.node) if isinstance(target, DataNode) else target
        if key not in inboxes:
            raise ValueError(
                f"{target!r} cannot be fed. Those that can are the external_source nodes that have "
                f"no source and that an output needs: {list(inboxes)}."
            )
        try:
            converted.append((key, inboxes[key].convert(data, layout, cuda_stream is not None)))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{state.nodes[key]} cannot take this data: {error}") from None
    for key, batch in converted:
        inboxes[key].put(batch)
