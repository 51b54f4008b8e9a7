"""One iteration between submission and delivery: its values, trace, checkpoint and errors."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .arguments import Mark, unchanged
from .batch import Array, Batch
from .branching import members, part_of
from .checkpoint import Checkpoint
from .cursors import Draw
from .deferred import RenderError
from .device import Event
from .errors import OperatorError, explain
from .escaping import printable
from .gpu import DeviceSpace, Gpu
from .graph import Node
from .intake import Pull
from .plan import Plan
from .random import Keys, mix, sample_words
from .scheduler import Turn
from .settings import Settings
from .skipping import SKIP_HINT, SkippedSample, give_up, is_samples_fault
from .state import State
from .steps import Leg, Step
from .trace import Record
from .workspace import HostSpace

if TYPE_CHECKING:
    from .handover import Crew

_UNTIMED = nullcontext()


@dataclass(frozen=True)
class Runtime:
    """What all iterations of a pipeline share."""

    plan: Plan
    state: State
    settings: Settings
    host: HostSpace
    gpu: Gpu | None
    crew: "Crew | None" = None

    @cached_property
    def folded(self) -> dict[Any, Any]:
        """By constant stage, the batch size that it last ran with, its exports, and its records."""
        return {}

    @cached_property
    def paces(self) -> dict[Any, float]:
        """By piece of work, the processor's seconds that a sample has lately taken."""
        return {}

    @cached_property
    def memos(self) -> Mapping[str, list[Any]]:
        return {key: [] for key in self.plan.headings}

    @cached_property
    def _call_arguments(self) -> Mapping[Node, dict[str, Any]]:
        size = self.settings.batch_size
        return {node: _fixed_arguments(node, size) for node in self.plan.graph.nodes}

    def call_arguments(self, node: Node, size: int) -> dict[str, Any]:
        """The keyword arguments that are the same in every call with `size` samples."""
        is_full = size == self.settings.batch_size
        return dict(self._call_arguments[node]) if is_full else _fixed_arguments(node, size)


def _fixed_arguments(node: Node, size: int) -> dict[str, Any]:
    fixed = {}
    for name, parameter in node.operator.arguments.items():
        if not parameter.of_constructor and name not in node.varying:
            value = node.constants.get(name, parameter.default)
            repeats = Mark.PER_SAMPLE in parameter.marks and value is not None
            fixed[name] = (value,) * size if repeats else value
    return fixed


class Flight:
    """A sample's *row* is its place in the batch as drawn, which it keeps when others drop out.

    `stand_in` numbers the attempt to fill a wholly bad batch from elsewhere in the dataset.
    """

    def __init__(
        self,
        runtime: Runtime,
        index: int,
        checkpoint: Checkpoint | None,
        pull: Pull | None = None,
        stand_in: int | None = None,
    ) -> None:
        self.runtime = runtime
        self.index = index
        self.checkpoint = checkpoint
        self.pull = pull
        self.streams: Mapping[str, int] = runtime.state.streams
        self.stand_in = stand_in
        self.full_size = pull.size if pull and pull.size else runtime.settings.batch_size
        self.rows = list(range(self.full_size if stand_in is None else 1))
        self.drawn: dict[str, Draw] = {}
        """By row."""
        self.draws: dict[str, Draw] = {}
        """For the samples that are in the batch now."""
        self.failures: dict[int, OperatorError] = {}
        self.is_reshaped = False
        """Whether samples have dropped out since the values were last packed."""
        self.values: dict[int, Batch] = {}
        self.records = {key: Record(memos, key) for key, memos in runtime.memos.items()}
        self.records |= {key: self.records[twin] for key, twin in runtime.plan.twins.items()}
        self.device = DeviceSpace(runtime.gpu) if runtime.gpu else None
        self.ready: Event | None = None
        self.running: dict[int, tuple[Node, Sequence[int]]] = {}
        """By thread, the node and the rows that it works on."""
        self.leg: Leg | None = None
        """What it waits for a worker to do."""
        self.turns: list[Turn] = []
        self.digests: list[list[str]] | None = None
        self.watch: Callable[[Flight, Sequence[int]], None] | None = None
        """It is told of slots as soon as they have their values."""
        self.cancelled = self.is_light = False
        self._words: Keys | None = None
        self._members: dict[tuple[int, bool], list[int]] = {}

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def draw(self) -> Draw:
        return self.draws[self.runtime.state.leader]

    def advance_cursors(self) -> None:
        state = self.runtime.state
        if self.pull:
            state.follow_sources(self.pull.epoch, self.pull.step)
        for key, foresight in state.foresights.items():
            if not any(key in leg.keys for leg in self.runtime.plan.legs.values()):
                foresight.before_draw()
        for key, cursor in state.cursors.items():
            draw = cursor.draw(state.batch_size)
            if self.stand_in is not None:
                draw = cursor.stand_in(draw, self.stand_in)
            self.drawn[key] = draw if self.size == len(draw) else draw.select(self.rows)
        self.draws = self.drawn
        if self.checkpoint is not None:
            state.record_cursors(self.checkpoint)

    def space(self, on_device: bool) -> HostSpace | DeviceSpace:
        return self.device if on_device and self.device else self.runtime.host

    def random_keys(self, step: Step) -> Keys:
        if self._words is None:
            self._words = sample_words(self.draw.epochs, self.draw.positions)
        return mix(self._words ^ np.uint64(self.streams[step.key]))

    def members(self, guard: tuple[int, bool]) -> list[int]:
        """The present samples that take this branch."""
        if guard not in self._members:
            batch = self.values[guard[0]]
            flags = batch.arrays if batch.dense is None else batch.dense.tolist()
            self._members[guard] = members(flags, guard[1])
        return self._members[guard]

    def names(self, node: Node, indices: Sequence[int]) -> list[str]:
        """What the dataset behind the node calls these of the present samples."""
        for key in self.runtime.plan.graph.readers_of(node):
            items = self.draws[key].indices[indices].tolist()
            return list(map(self.runtime.state.datasets[key].name, items))
        return [""] * len(indices)

    def timed(self, step: Step) -> AbstractContextManager[None]:
        """Count what this block queues on the device for the step."""
        if self.device is None or not step.on_device:
            return _UNTIMED
        self.device.record = self.records[step.key]
        return self.device.timed()

    @contextmanager
    def working_on(self, node: Node, rows: Sequence[int] = ()) -> Iterator[None]:
        """Leave word for the message that a timeout gives."""
        thread = threading.get_ident()
        self.running[thread] = node, rows
        try:
            yield
        finally:
            self.running.pop(thread, None)

    # Bad samples

    def fail(self, node: Node, row: int, cause: BaseException) -> None:
        """Note a bad sample. The others go on, so that the error does not depend on the threads."""
        self.failures.setdefault(row, self.error(node, row, cause))

    def fail_to_render(self, failure: RenderError, fallback: Node) -> None:
        origin, cause = failure.origin, failure.__cause__ or failure
        if origin is None or failure.whole_call:
            raise self.error(origin.node if origin else fallback, None, cause) from cause
        self.fail(origin.node, origin.sample, cause)
        for other in failure.others:
            self.fail_to_render(other, fallback)

    def drop_failed(self) -> None:
        """Take the bad samples out of everything or, where that is not allowed, raise the first."""
        if self.failures.keys().isdisjoint(self.rows):
            return
        raises = self.runtime.settings.on_error == "raise"
        if fatal := [e for e in self.failures.values() if raises or not is_samples_fault(e)]:
            keys = list(self.records)
            first = min(fatal, key=lambda error: (keys.index(error.operator or ""), error.sample))
            # A copy: once raised, its traceback holds the pipeline, which this must not keep alive.
            raise copy.copy(first) from first.__cause__
        for node in (self.runtime.plan.producers[slot].node for slot in self.values):
            if node.operator.gives_places:
                why = f"A sample cannot drop out while the indices of {node} are in use."
                last = self.failures[min(self.failures.keys() & set(self.rows))]
                raise give_up(f"{why} Permute after the operator that failed.", last)
        self.select([index for index, row in enumerate(self.rows) if row not in self.failures])

    def select(self, indices: Sequence[int], padding: Sequence[bool] | None = None) -> None:
        """Go on with these of the present samples, in this order."""
        self.rows = [self.rows[index] for index in indices]
        self.draws = {key: draw.select(self.rows, padding) for key, draw in self.drawn.items()}
        for slot, batch in self.values.items():
            self.values[slot] = part_of(batch, indices)
        for key, record in self.records.items():
            if key not in self.runtime.plan.twins:
                record.select(indices)
        self._words, self._members, self.is_reshaped = None, {}, True

    def skipped(self) -> list[tuple[SkippedSample, OperatorError]]:
        """The bad samples. Padding repeats a sample that is accounted for elsewhere."""
        draw = self.drawn[self.runtime.state.leader]
        return [
            (
                SkippedSample(
                    int(draw.indices[row]),
                    int(draw.epochs[row]),
                    e.source,
                    e.operator or "",
                    str(e),
                ),
                e,
            )
            for row, e in sorted(self.failures.items())
            if not draw.padding[row]
        ]

    # Messages

    def where(self, node: Node, row: int | None) -> tuple[str, str | None]:
        """A phrase that names the iteration, the sample and its files; and the first file."""
        if row is None:
            return f"in iteration {self.index}", None
        state, place = self.runtime.state, f"sample {row} of iteration {self.index}"
        if node in self.runtime.plan.graph.moved:
            return f"on {place}, after the batch was permuted", None
        keys = self.runtime.plan.graph.readers_of(node) or list(state.datasets)[:1]
        files = [state.datasets[key].source(int(self.drawn[key].indices[row])) for key in keys]
        return (
            (f"on {printable(' and '.join(files))} ({place})", files[0])
            if files
            else (f"on {place}", None)
        )

    def error(self, node: Node, row: int | None, cause: BaseException) -> OperatorError:
        """The error for the user, naming the operator as written and the sample's file."""
        where, source = self.where(node, row)
        key = self.runtime.plan.graph.keys[node]
        message = f"{node} failed {where}: {explain(cause)}"
        if self.runtime.settings.on_error != "raise":
            message = message.removesuffix(f" {SKIP_HINT}")
        error = OperatorError(message, key, self.index, row, source)
        error.__cause__ = cause
        return error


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


def check_not_by_frame(step: Step, name: str, layout: str) -> None:
    """An argument that is flattened would take a value per frame for a value per axis."""
    parameter = step.node.operator.arguments[name]
    if (
        layout[:1] == "F"
        and parameter.convert is not unchanged
        and Mark.FRAMES not in parameter.marks
    ):
        raise ValueError(f'the argument "{name}" cannot vary by frame. Give one value per sample.')
