"""Takes every item of a pipeline's datasets through its graph once, and notes those that fail."""

import logging
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import NamedTuple

from batonpipe_executor.errors import explain
from batonpipe_executor.graph.dataset import Ordering
from batonpipe_executor.graph.graph import Graph, Node, Port
from batonpipe_executor.graph.operator import Kind
from batonpipe_executor.runtime.iteration_state import IterationState
from batonpipe_executor.skipping import SKIP_HINT

from ..data_node import DataNode
from ..pipeline import Pipeline
from .targets import unbuilt_twin
from .terminal import BadInput

_ORDERING = {"weights", *(field.name for field in fields(Ordering))}
_log = logging.getLogger("batonpipe")


class Bad(NamedTuple):
    """`index` is the item's place in its dataset. A Python source's sample has no `file`."""

    file: str | None
    index: int  # type: ignore[assignment]
    operator: str
    reason: str


class _WhollyBadError(Exception):
    def __init__(self, iteration: IterationState) -> None:
        self.iteration = iteration


class Sweep:
    """Iterating runs it, and gives the number of samples that each batch has added."""

    def __init__(self, pipe: Pipeline, limit: int | None) -> None:
        self._pipe = unbuilt_twin(pipe, {"on_error": "skip", "max_skipped": None})
        _put_in_order(self._pipe)
        self._executor = self._pipe._built()
        sizes = [len(dataset) for dataset in self._executor.state.datasets.values()]
        if not sizes and limit is None:
            self._pipe.close()
            raise BadInput("This pipeline has no reader, and so no known length. Pass --limit N.")
        self.total = min(filter(None, [max(sizes, default=None), limit]))
        self.checked = 0
        self.bad: dict[tuple[str, int], Bad] = {}
        # A run gives up where a batch and its stand-ins are all bad, and names only the last file.
        self._executor.on_finished = self._note
        _log.addFilter(_is_news)

    def __iter__(self) -> Iterator[int]:
        executor, has_ended = self._executor, False
        while self.checked < self.total:
            before = self.checked
            try:
                executor.next()
            except _WhollyBadError as error:
                executor.drop(error.iteration.source_batch, [])
            except StopIteration:
                if not executor.state.datasets:
                    return
                if has_ended:
                    raise BadInput("A source has ended before the readers have.") from None
                self._pipe.reset()
            has_ended = self.checked == before
            yield self.checked - before

    def _note(self, iteration: IterationState) -> None:
        state, graph = self._executor.state, self._executor.plan.graph
        # The last batch is filled up with items from the start.
        count = min(iteration.full_size, self.total - self.checked)
        for row, error in sorted(iteration.failures.items()):
            if row < count:
                key = error.operator or ""
                reader = next(iter(graph.readers_of(state.nodes[key])), state.primary_reader)
                index = (
                    int(iteration.indices_by_reader[reader].indices[row])
                    if reader
                    else self.checked + row
                )
                reason = explain(error.__cause__ or error).removesuffix(f" {SKIP_HINT}")
                self.bad.setdefault((reader, index), Bad(error.source, index, key, reason))
        self.checked += count
        if not iteration.rows:
            raise _WhollyBadError(iteration)

    def close(self) -> None:
        _log.removeFilter(_is_news)
        self._pipe.close()


def _is_news(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Left out a sample")


def _put_in_order(pipe: Pipeline) -> None:
    """Take shuffles, shards and weights off the readers, so that each item comes exactly once."""
    new: dict[Node, Node] = {}

    def moved(port: Port) -> Port:
        return Port(new[port.node], port.output)

    ports = pipe._ports()
    for node in sorted(Graph(ports, pipe._written).keys, key=lambda node: node.serial):
        dropped = _ORDERING if node.operator.kind is Kind.READER else ()
        new[node] = replace(
            node,
            inputs=tuple(map(moved, node.inputs)),
            constants={k: value for k, value in node.constants.items() if k not in dropped},
            varying={name: moved(port) for name, port in node.varying.items()},
            guard=node.guard and node.guard._replace(condition=moved(node.guard.condition)),
        )
    pipe._written = list(new.values())
    pipe._outputs = [DataNode(moved(port)) for port in ports]
