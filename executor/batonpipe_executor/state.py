"""Everything that a pipeline remembers between batches, into and out of a checkpoint."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any

from . import plain
from .checkpoint import Checkpoint, writable
from .cursors import Cursor, EndlessCursor, Ordering, make_cursor
from .errors import CheckpointError, OperatorError, explain
from .fingerprint import describe_graph
from .foresight import Foresight
from .graph import Graph, Node
from .operator import Dataset, Kind
from .random import derive_key
from .settings import Settings
from .source import Source

NO_READER = ""
"""The key of the cursor that numbers samples where there is no reader."""


class State:
    """The readers' cursors, the sources, the stateful objects and the random streams, by key."""

    def __init__(self, graph: Graph, settings: Settings) -> None:
        self._graph = graph
        self.batch_size = settings.batch_size
        self.nodes = {graph.keys[node]: node for node in graph.nodes}
        self.datasets: dict[str, Dataset] = {}
        self.sources: dict[str, Source] = {}
        self.cursors: dict[str, Cursor] = {} if graph.readers else {NO_READER: EndlessCursor()}
        self.foresights: dict[str, Foresight] = {}
        self.instances: dict[str, Any] = {}
        self.streams: dict[str, int] = {}
        self.chosen_streams: dict[str, int] = {}
        """The streams that follow from a seed that the user gave."""
        for key, node in self.nodes.items():
            if node.operator.is_random:
                own = node.seed is not None
                parts = (node.seed or 0,) if own else (settings.seed, key)
                self.streams[key] = derive_key(*parts)
                if own or settings.seed_is_given:
                    self.chosen_streams[key] = self.streams[key]
            try:
                self._construct(node, key, settings)
            except Exception as error:
                self.close()
                raise OperatorError(f"{node} cannot start: {explain(error)}", key) from error
        self.keepers = {key: self.nodes[key] for key in self.instances}
        """The nodes that have an object with a state."""
        self.leader = next(iter(self.cursors))
        """The key of the cursor that defines epochs and positions."""
        self.first_states: dict[str, Any] = {}
        if settings.keeps_checkpoints:
            self._for_instances("save", lambda key: self._save(self.first_states, key))

    def _construct(self, node: Node, key: str, settings: Settings) -> None:
        kind = node.operator.kind
        if kind is Kind.READER:
            given = node.constructor_arguments(settings)
            shared = {f.name: given.pop(f.name) for f in fields(Ordering) if f.name in given}
            ordering = Ordering(**shared)
            dataset = self.datasets[key] = node.operator.implementation(**given)
            seed = settings.seed if node.seed is None else node.seed
            self.cursors[key] = make_cursor(dataset, ordering, seed)
            if getattr(dataset, "foresight", 0):
                self.foresights[key] = Foresight(dataset, self.cursors[key], self.batch_size)
        elif kind in (Kind.STATEFUL, Kind.SOURCE):
            made = self.sources if kind is Kind.SOURCE else self.instances
            made[key] = node.operator.implementation(**node.constructor_arguments(settings))
        elif node.keeper is not None:
            self.instances[key] = node.keeper

    def close(self) -> None:
        """End the processes that readers and sources have started."""
        for each in (*self.datasets.values(), *self.sources.values()):
            getattr(each, "close", lambda: None)()

    @cached_property
    def identity(self) -> dict[str, Any]:
        datasets = {
            key: {"size": len(dataset), "sha256": dataset.fingerprint()}
            for key, dataset in self.datasets.items()
        }
        graph = describe_graph(self._graph)
        return {"batch_size": self.batch_size, "graph": graph, "datasets": datasets}

    def blank_checkpoint(self, iteration: int, mark: dict[str, Any] | None) -> Checkpoint:
        """A checkpoint with empty slots, for the stages of one iteration to fill."""
        slots = {"iteration": iteration, "seeds": self.streams, "cursors": {}, "states": {}}
        return Checkpoint(self.identity | slots | ({"sources": mark} if self.sources else {}))

    def follow_sources(self, epoch: int, step: int) -> None:
        """Without a reader, it is the sources that say where an epoch ends."""
        if cursor := self.cursors.get(NO_READER):
            cursor.epoch, cursor.offset = epoch, step * self.batch_size

    def record_cursors(self, checkpoint: Checkpoint) -> None:
        body = writable(checkpoint)
        body["cursors"] = {key: cursor.state_dict() for key, cursor in self.cursors.items()}
        body["epoch"] = self.cursors[self.leader].epoch

    def record_instance(self, checkpoint: Checkpoint, key: str) -> None:
        self._save(writable(checkpoint)["states"], key)

    def _save(self, states: dict[str, Any], key: str) -> None:
        states[key] = plain.encode(self.instances[key].state_dict())

    def capture(self, iteration: int, mark: dict[str, Any] | None) -> Checkpoint:
        """A checkpoint of a pipeline with nothing in flight."""
        checkpoint = self.blank_checkpoint(iteration, mark)
        self.record_cursors(checkpoint)
        self._for_instances("save", lambda key: self.record_instance(checkpoint, key))
        return checkpoint

    def load(self, body: dict[str, Any]) -> None:
        """Take over the body of a checkpoint that fits this pipeline."""
        self.streams = body["seeds"]
        for key, cursor in self.cursors.items():
            cursor.load_state_dict(body["cursors"][key])

        def load_instance(key: str) -> None:
            self.instances[key].load_state_dict(plain.decode(body["states"][key]))

        self._for_instances("load", load_instance)

    def obstacle_to_seeking(self) -> Node | None:
        """A node whose state at another step is unknown, if there is one."""
        blind = [
            self.nodes[key]
            for key, source in self.sources.items()
            if not source.is_indexed or self.datasets  # Their epochs need not be the reader's.
        ]
        return next(iter([*self.keepers.values(), *blind]), None)

    def _for_instances(self, verb: str, action: Callable[[str], None]) -> None:
        for key, node in self.keepers.items():
            try:
                action(key)
            except Exception as error:
                message = f"{node} cannot {verb} its state: {explain(error)}"
                raise CheckpointError(message) from error
