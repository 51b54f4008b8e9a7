"""The reader that draws from several others in fixed proportions."""

import bisect
import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from batonpipe_executor.api.graph import Kind, Node, Port, describe_constants
from batonpipe_executor.api.operators import (
    Closable,
    Dataset,
    Evidence,
    HasEvidence,
    MayBeSlow,
    Ordering,
    Prefetching,
    Settings,
    Unrecorded,
    Weights,
    split_outputs,
)

from ...data_node import DataNode
from ...frontend import scope
from ...frontend.operator import front_of, reader


def _count(arguments: Mapping[str, Any]) -> int:
    return len(arguments["parts"][0][1])


@reader(name="readers.mix", devices=["cpu"], outputs=_count)
class _Mix:
    """A dataset of the items of all parts, one part after another. A part is (node, outputs)."""

    def __init__(
        self, settings: Settings, parts: Unrecorded[Any], weights: Weights | None = None
    ) -> None:
        self._parts: list[tuple[Node, tuple[int, ...]]] = list(parts)
        self._datasets: list[Dataset] = []
        self._call_arguments: list[dict[str, Any]] = []
        """These are the arguments that go with each call to a part's dataset."""
        for node, _ in self._parts:
            try:
                arguments = node.constructor_arguments(settings)
                self._datasets.append(node.operator.implementation(**arguments))
                known = node.operator.arguments
                self._call_arguments.append(
                    {n: v for n, v in node.constants.items() if not known[n].of_constructor}
                )
            except ValueError as error:
                self.close()
                raise ValueError(f"in {node}, {error}") from error
        lengths = [len(dataset) for dataset in self._datasets]
        self._starts = list(itertools.accumulate(lengths, initial=0))
        self.mixture = lengths, lengths if weights is None else weights.tolist()
        self._may_be_slow = [each for each in self._datasets if isinstance(each, MayBeSlow)]
        self._prefetching = {
            part: dataset
            for part, dataset in enumerate(self._datasets)
            if isinstance(dataset, Prefetching) and dataset.read_ahead
        }

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def is_slow(self) -> bool:
        return any(each.is_slow for each in self._may_be_slow)

    @property
    def read_ahead(self) -> int:
        return min((each.read_ahead for each in self._prefetching.values()), default=0)

    def prefetch(self, indices: Sequence[int]) -> None:
        found = list(map(self._find, indices))
        for part, dataset in self._prefetching.items():
            dataset.prefetch([index for owner, index in found if owner == part])

    def cancel_prefetch(self) -> None:
        for dataset in self._prefetching.values():
            dataset.cancel_prefetch()

    def _find(self, index: int) -> tuple[int, int]:
        part = bisect.bisect_right(self._starts, index) - 1
        return part, index - self._starts[part]

    def __call__(self, index: int) -> Any:
        part, index = self._find(index)
        node, chosen = self._parts[part]
        item = self._datasets[part](index, **self._call_arguments[part])
        values = split_outputs(item, node.num_outputs)
        return tuple(values[output] for output in chosen)

    def name(self, index: int) -> str:
        part, index = self._find(index)
        return self._datasets[part].name(index)

    def source(self, index: int) -> str:
        part, index = self._find(index)
        return self._datasets[part].source(index)

    def fingerprint(self) -> str:
        parts = [
            [node.operator.name, describe_constants(node), chosen, len(each), each.fingerprint()]
            for (node, chosen), each in zip(self._parts, self._datasets, strict=True)
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def evidence(self) -> Evidence:
        digests, sizes = dict[str, str](), dict[str, Any]()
        for part, dataset in enumerate(self._datasets):
            own = dataset.evidence() if isinstance(dataset, HasEvidence) else Evidence()
            digests |= {f"{label}#{part}": value for label, value in own.digests.items()}
            sizes |= {f"{label} in its reader {part}": value for label, value in own.sizes.items()}
        return Evidence(digests, sizes)

    def close(self) -> None:
        for dataset in self._datasets:
            if isinstance(dataset, Closable):
                dataset.close()


@front_of(_Mix)
def mix(*readers: Any, weights: Any = None, **ordering: Any) -> Any:
    """Draw from several readers in fixed proportions, as one reader that shards and resumes.

    Every epoch has `samples_per_epoch` samples, by default as many as the readers together. None
    of a reader's items comes again before the epoch in which all of them have come.

    Args:
        readers: For each, the outputs to take from it. They must agree in number, type and axes.
            Order and shards are arguments of the mix, which shuffles unless told otherwise.
        weights: Each reader's share of the samples; by default its length.
    """
    with scope.blaming("readers.mix"):
        parts = tuple(map(_part, readers))
        if len({len(outputs) for _, outputs in parts}) != 1:
            raise ValueError("it needs at least one reader, and as many outputs from each.")
        if weights is not None and len(weights) != len(parts):
            raise ValueError(f"it has {len(parts)} readers and {len(weights)} weights.")
    if not ordering.get("shuffle_after_epoch"):
        ordering.setdefault("random_shuffle", True)
    return _Mix(parts=parts, weights=weights, **ordering)


def _part(outputs: Any) -> tuple[Node, tuple[int, ...]]:
    given = outputs if isinstance(outputs, list | tuple) else [outputs]
    ports: list[Port] = [each._port for each in given if isinstance(each, DataNode)]
    nodes = {port.node for port in ports}
    if len(ports) != len(given) or [node.operator.kind for node in nodes] != [Kind.READER]:
        raise TypeError("each of its inputs is what one reader returned. Decode after mixing.")
    (node,) = nodes
    if node.operator.name == "readers.mix":
        raise TypeError("a mix cannot hold a mix. Give it all the readers, with their weights.")
    if node.varying:
        raise ValueError(f"{node} has a node for {min(node.varying)}. Use fn.slice after the mix.")
    own = [f.name for f in fields(Ordering) if f.name in node.constants]
    if own or node.seed is not None:
        raise ValueError(f"{node} has {(own or ['seed'])[0]}. Move that to the mix.")
    return node, tuple(port.output for port in ports)
