"""Everything that a pipeline remembers between batches, and how a checkpoint replaces it."""

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any

from . import plain
from .arguments import snapshot
from .checkpoint import Checkpoint, contents, freeze, writable
from .cursors import Cursor, EndlessCursor, Ordering, make_cursor
from .errors import CheckpointError, CheckpointMismatchError, OperatorError
from .fingerprint import describe_graph, differences
from .graph import Graph, Node
from .operator import Dataset, Kind
from .random import derive_key

NO_READER = ""
"""The key of the cursor that numbers samples where there is no reader."""


class State:
    """The readers' cursors, the instances of stateful operators, and the random streams, by key."""

    def __init__(self, graph: Graph, batch_size: int, seed: int, seed_is_given: bool) -> None:
        self._graph = graph
        self._batch_size = batch_size
        self.datasets: dict[str, Dataset] = {}
        self.cursors: dict[str, Cursor] = {} if graph.readers else {NO_READER: EndlessCursor()}
        self.instances: dict[str, Any] = {}
        self.streams: dict[str, int] = {}
        self._chosen_streams: dict[str, int] = {}
        self._stateful: dict[str, Node] = {}
        for node in graph.nodes:
            key = graph.keys[node]
            if node.operator.rng_parameter:
                own = node.seed is not None
                self.streams[key] = derive_key(node.seed or 0) if own else derive_key(seed, key)
                if own or seed_is_given:
                    self._chosen_streams[key] = self.streams[key]
            try:
                self._construct(node, key, seed)
            except Exception as error:
                raise OperatorError(f"{node} cannot start: {explain(error)}", key) from error
        self.leader = next(iter(self.cursors))
        """The key of the cursor that defines epochs and positions."""

    def _construct(self, node: Node, key: str, seed: int) -> None:
        operator = node.operator
        # A copy, because an instance may go on to change what it was given.
        constants = snapshot(dict(node.constants))
        given = {k: v for k, v in constants.items() if operator.arguments[k].of_constructor}
        if operator.kind is Kind.STATEFUL:
            self.instances[key] = operator.implementation(**given)
            self._stateful[key] = node
        elif operator.kind is Kind.READER:
            shared = {f.name: given.pop(f.name) for f in fields(Ordering) if f.name in given}
            ordering = Ordering(**shared)
            dataset = self.datasets[key] = operator.implementation(**given)
            own_seed = seed if node.seed is None else node.seed
            self.cursors[key] = make_cursor(len(dataset), ordering, own_seed)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        datasets = {
            key: {"size": len(dataset), "sha256": dataset.fingerprint()}
            for key, dataset in self.datasets.items()
        }
        graph = describe_graph(self._graph)
        return {"batch_size": self._batch_size, "graph": graph, "datasets": datasets}

    def blank_checkpoint(self, iteration: int) -> Checkpoint:
        """A checkpoint with empty slots, for the stages of one iteration to fill."""
        slots = {"iteration": iteration, "seeds": self.streams, "cursors": {}, "states": {}}
        return Checkpoint(self._identity | slots)

    def record_cursors(self, checkpoint: Checkpoint) -> None:
        body = writable(checkpoint)
        body["cursors"] = {key: cursor.state_dict() for key, cursor in self.cursors.items()}
        body["epoch"] = self.cursors[self.leader].epoch

    def record_instance(self, checkpoint: Checkpoint, key: str) -> None:
        writable(checkpoint)["states"][key] = plain.encode(self.instances[key].state_dict())

    def capture(self, iteration: int) -> Checkpoint:
        """A checkpoint of a pipeline with nothing in flight."""
        checkpoint = self.blank_checkpoint(iteration)
        self.record_cursors(checkpoint)
        self._for_instances("save", lambda key: self.record_instance(checkpoint, key))
        return freeze(checkpoint)

    def check(self, checkpoint: Checkpoint) -> None:
        """Raise unless this pipeline can continue exactly from the checkpoint."""
        body, identity = contents(checkpoint), self._identity
        if changes := differences(body["graph"], identity["graph"]):
            more = f"; and {len(changes) - 5} more" if len(changes) > 5 else ""
            raise CheckpointMismatchError(
                f"The graph has changed since this checkpoint: {'; '.join(changes[:5])}{more}. "
                "Undo the change, or start without the checkpoint."
            )
        for key, now in identity["datasets"].items():
            if (then := body["datasets"][key]) != now:
                change = (
                    f"had {then['size']:,} samples when this checkpoint was taken, "
                    f"and has {now['size']:,} now"
                    if then["size"] != now["size"]
                    else "lists other names or labels, or in another order, than in this checkpoint"
                )
                raise CheckpointMismatchError(
                    f'"{key}" {change}. Restore the dataset, or start without the checkpoint.'
                )
        for key, cursor in self.cursors.items():
            if not cursor.continues(body["cursors"][key]):
                shard, shards = body["cursors"][key]["shard"]
                raise CheckpointMismatchError(
                    f'"{key}" reads contiguous shards, and this checkpoint of shard {shard} of '
                    f"{shards} does not say where shard {cursor.ordering.shard_id} of "
                    f"{cursor.ordering.num_shards} continues. Restore it on the shard that took "
                    "it. To reshard, use pad_last_batch=True and an epoch's last checkpoint, or "
                    "random_shuffle=True without stick_to_shard, which allows it at any step."
                )
        if self._stateful and not (self._is_own(body) and body["batch_size"] == self._batch_size):
            raise CheckpointMismatchError(
                f"{next(iter(self._stateful.values()))} is stateful, and its state cannot move to "
                "another shard or batch size. Restore with the shard and the batch size "
                f"({body['batch_size']}) that took this checkpoint."
            )

    def load(self, checkpoint: Checkpoint) -> None:
        """Take over a checkpoint that has passed `check`."""
        body = contents(checkpoint)
        # Another shard's checkpoint must not give its seeds to a rank that was given its own.
        self.streams = body["seeds"] | ({} if self._is_own(body) else self._chosen_streams)
        for key, cursor in self.cursors.items():
            cursor.load_state_dict(body["cursors"][key])
        states = {key: plain.decode(state) for key, state in body["states"].items()}
        self._for_instances("load", lambda key: self.instances[key].load_state_dict(states[key]))

    def locate(self, epoch: int, step: int) -> int:
        """The index of this step of this epoch in a run from the start."""
        if self._stateful:
            raise CheckpointError(
                f"{next(iter(self._stateful.values()))} is stateful, so its state at another "
                "step is unknown. Restore a checkpoint instead of seeking."
            )
        cursor = self.cursors[self.leader]
        first = cursor.first_iteration(epoch, self._batch_size)
        steps = cursor.first_iteration(epoch + 1, self._batch_size) - first
        if epoch < 0 or not 0 <= step < steps:
            has = f"it has {steps}" if epoch >= 0 else "epochs start at 0"
            raise ValueError(f"Epoch {epoch} has no step {step}: {has}, counted from 0.")
        return first + step

    def jump(self, iteration: int) -> None:
        for cursor in self.cursors.values():
            cursor.jump(iteration, self._batch_size)

    def _is_own(self, body: dict[str, Any]) -> bool:
        return all(cursor.is_own(body["cursors"][key]) for key, cursor in self.cursors.items())

    def _for_instances(self, verb: str, action: Callable[[str], None]) -> None:
        for key, node in self._stateful.items():
            try:
                action(key)
            except Exception as error:
                message = f"{node} cannot {verb} its state: {explain(error)}"
                raise CheckpointError(message) from error


def explain(error: BaseException) -> str:
    """An exception as the end of a sentence. Those that carry no advice keep their type's name."""
    if type(error) in (ValueError, TypeError) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}"
