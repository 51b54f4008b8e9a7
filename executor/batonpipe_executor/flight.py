"""One iteration between submission and delivery: its values, trace, checkpoint and errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .arguments import Mark
from .batch import Array, Batch
from .checkpoint import Checkpoint
from .cursors import Draw
from .deferred import RenderError
from .device import Event
from .errors import OperatorError
from .graph import Node
from .plan import Plan, Step
from .random import Keys, mix, sample_words
from .state import State, explain
from .trace import Record
from .workspace import DeviceSpace, Gpu, HostSpace


@dataclass(frozen=True)
class Runtime:
    """What all iterations of a pipeline share."""

    plan: Plan
    state: State
    batch_size: int
    threads: int
    host: HostSpace
    gpu: Gpu | None

    @cached_property
    def call_arguments(self) -> Mapping[Node, dict[str, Any]]:
        """For each node, the keyword arguments that are the same in every call."""
        return {node: self._fixed_arguments(node) for node in self.plan.graph.nodes}

    def _fixed_arguments(self, node: Node) -> dict[str, Any]:
        fixed = {}
        for name, parameter in node.operator.arguments.items():
            if not parameter.of_constructor and name not in node.varying:
                value = node.constants.get(name, parameter.default)
                repeats = Mark.PER_SAMPLE in parameter.marks and value is not None
                fixed[name] = (value,) * self.batch_size if repeats else value
        return fixed


class Flight:
    def __init__(self, runtime: Runtime, index: int, checkpoint: Checkpoint | None) -> None:
        self.runtime = runtime
        self.index = index
        self.size = runtime.batch_size
        self.checkpoint = checkpoint
        self.draws: dict[str, Draw] = {}
        self.values: dict[int, Batch] = {}
        self.records = {key: Record() for key in runtime.plan.headings}
        self.device = DeviceSpace(runtime.gpu) if runtime.gpu else None
        self.ready: Event | None = None
        self._words: Keys | None = None

    @property
    def draw(self) -> Draw:
        return self.draws[self.runtime.state.leader]

    def advance_cursors(self) -> None:
        state = self.runtime.state
        self.draws = {key: cursor.advance(self.size) for key, cursor in state.cursors.items()}
        if self.checkpoint is not None:
            state.record_cursors(self.checkpoint)

    def space(self, on_device: bool) -> HostSpace | DeviceSpace:
        return self.device if on_device and self.device else self.runtime.host

    def random_keys(self, step: Step) -> Keys:
        if self._words is None:
            self._words = sample_words(self.draw.epochs, self.draw.positions)
        return mix(self._words ^ np.uint64(self.runtime.state.streams[step.key]))

    def error(self, node: Node, sample: int | None, cause: BaseException) -> OperatorError:
        """The error for the user, naming the operator as written and the sample's file."""
        graph, state = self.runtime.plan.graph, self.runtime.state
        where, source = f"in iteration {self.index}", None
        if sample is not None:
            where = f"on sample {sample} of iteration {self.index}"
            keys = graph.readers_of(node) or list(state.datasets)[:1]
            files = [state.datasets[k].source(int(self.draws[k].indices[sample])) for k in keys]
            if files:
                source = files[0]
                where = f"on {' and '.join(files)} (sample {sample} of iteration {self.index})"
        message = f"{node} failed {where}: {explain(cause)}"
        error = OperatorError(message, graph.keys[node], self.index, sample, source)
        error.__cause__ = cause
        return error

    def render_error(self, failure: RenderError, fallback: Node) -> OperatorError:
        origin = failure.origin
        sample = None if origin is None or failure.whole_call else origin.sample
        return self.error(origin.node if origin else fallback, sample, failure.__cause__ or failure)


class SampleError(Exception):
    """Lets a batch operator say which sample is at fault. The reason is the `__cause__`."""

    def __init__(self, sample: int) -> None:
        self.sample = sample


def argument_value(step: Step, name: str, array: Array) -> Any:
    """One sample's value of an argument that was given as a node."""
    try:
        return step.node.operator.arguments[name].convert(array)
    except (TypeError, ValueError) as error:
        raise ValueError(f'the argument "{name}": {error}') from None
