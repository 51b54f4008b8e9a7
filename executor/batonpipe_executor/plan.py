"""Turns a graph into a sequence of stages that every iteration passes through.

Batch operators run as early as they can, so that flags and windows exist before the per-sample
operators that use them, which then form regions as long as possible. Values live in numbered slots.
"""

import enum
import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from .arguments import Mark
from .graph import Graph, Node, Port
from .operator import Kind
from .trace import Heading


class Work(enum.Enum):
    SAMPLES = "per sample"
    BATCH = "per batch"
    UPLOAD = "upload"
    DOWNLOAD = "download"


@dataclass(frozen=True, eq=False)
class Step:
    """A node's work on one device. A "mixed" node is two steps: its own, and an upload."""

    node: Node
    key: str
    work: Work
    on_device: bool
    inputs: tuple[int, ...]
    varying: Mapping[str, int]
    outputs: tuple[int, ...]

    @property
    def reads(self) -> tuple[int, ...]:
        return (*self.inputs, *self.varying.values())

    @cached_property
    def in_order(self) -> bool:
        return self.work in (Work.SAMPLES, Work.BATCH) and self.node.in_order


@dataclass(frozen=True, eq=False)
class Stage:
    """Steps that run together: a region of per-sample steps in chunks, or batch steps in turn."""

    steps: tuple[Step, ...]
    is_region: bool
    on_device: bool
    exports: tuple[int, ...] = ()
    """The slots that later stages or the user read."""
    deferred: frozenset[int] = frozenset()
    """The slots that need not be computed when their step ends."""
    expired: tuple[int, ...] = ()
    """The slots that nothing reads after this stage."""

    @cached_property
    def is_ordered(self) -> bool:
        return any(step.in_order for step in self.steps)


class Plan:
    """With `use_device=False`, the GPU part of the graph runs on the host and copies vanish."""

    def __init__(self, graph: Graph, use_device: bool, optimize: bool) -> None:
        self.graph = graph
        steps, slots = _lower(graph, use_device)
        self.outputs = tuple(slots[port] for port in graph.outputs)
        self.producers = {slot: step for step in steps for slot in step.outputs}
        self.sources = [
            s for s in steps if s.node.operator.kind is Kind.SOURCE and s.work is Work.BATCH
        ]
        self.uploaded = frozenset(s.inputs[0] for s in steps if s.work is Work.UPLOAD)
        self._readers = Counter([slot for step in steps for slot in step.reads] + [*self.outputs])
        self._fused: dict[str, list[str]] = {step.key: [step.key] for step in steps}
        stages = _arrange(steps)
        self.stages = [self._finish(stages, n, optimize) for n in range(len(stages))]
        self.headings = {
            step.key: Heading(
                step.node.operator.name,
                step.node.location,
                step.node.device if use_device else "cpu",
                tuple(key for key in self._fused[step.key] if key != step.key),
            )
            for step in steps
        }

    def is_on_device(self, slot: int) -> bool:
        producer = self.producers[slot]
        return producer.on_device and producer.work is not Work.DOWNLOAD

    def _finish(self, stages: list[Stage], number: int, optimize: bool) -> Stage:
        stage = stages[number]
        later = {slot for s in stages[number + 1 :] for step in s.steps for slot in step.reads}
        later.update(self.outputs)
        made = [slot for step in stage.steps for slot in step.outputs]
        read = {slot for step in stage.steps for slot in step.reads}
        deferred = {slot for slot in made if slot in later and slot not in read}
        for step in stage.steps if optimize and stage.is_region else ():
            for index, slot in enumerate(step.inputs):
                is_lazy = Mark.LAZY in step.node.operator.input(index).marks
                # With a second reader, deferring would compute the value twice.
                if is_lazy and slot in made and self._readers[slot] == 1:
                    deferred.add(slot)
                    self._fuse(self.producers[slot], step)
        return replace(
            stage,
            exports=tuple(slot for slot in made if slot in later),
            deferred=frozenset(deferred),
            expired=tuple(read.union(made) - later),
        )

    def _fuse(self, producer: Step, consumer: Step) -> None:
        chain = self._fused[producer.key]
        chain.append(consumer.key)
        self._fused[consumer.key] = chain

    def explain(self) -> str:
        lines = []
        for number, stage in enumerate(self.stages, 1):
            how = "per sample" if stage.is_region else "per batch"
            how += ", in iteration order" if stage.is_ordered else ""
            lines.append(f"stage {number}: {'gpu' if stage.on_device else 'cpu'}, {how}")
            for step in stage.steps:
                is_copy = step.work in (Work.UPLOAD, Work.DOWNLOAD)
                line = f"  {step.key} ({step.node.location})"
                if is_copy:
                    line += f": {step.work.value}"
                elif partners := self.headings[step.key].fused_with:
                    line += f", fused with {', '.join(partners)}"
                lines.append(line)
        return "\n".join(lines)


def _lower(graph: Graph, use_device: bool) -> tuple[list[Step], dict[Port, int]]:
    steps: list[Step] = []
    slots: dict[Port, int] = {}
    from_regions: set[int] = set()

    def add(node: Node, work: Work, on_device: bool, inputs: list[int], count: int) -> list[int]:
        first = sum(len(step.outputs) for step in steps)
        outputs = range(first, first + count)
        is_own_work = work in (Work.SAMPLES, Work.BATCH)
        varying = {name: slots[port] for name, port in node.varying.items() if is_own_work}
        key = graph.keys[node]
        steps.append(Step(node, key, work, on_device, tuple(inputs), varying, tuple(outputs)))
        return list(outputs)

    for node in graph.nodes:
        kind, values = node.operator.kind, [slots[port] for port in node.inputs]
        if kind is not Kind.COPY:
            on_device = use_device and node.device == "gpu" and kind is not Kind.SOURCE
            per_sample = kind in (Kind.PER_SAMPLE, Kind.READER)
            if node.operator.batch_form is not None:
                # One call beats many, unless it would cut a host region in two.
                per_sample = not on_device and not from_regions.isdisjoint(values)
            work = Work.SAMPLES if per_sample else Work.BATCH
            values = add(node, work, on_device, values, node.num_outputs)
            from_regions.update(values if per_sample else ())
        is_mixed = node.device == "mixed" or (kind is Kind.SOURCE and node.device == "gpu")
        if use_device and (kind is Kind.COPY or is_mixed):
            work = Work.DOWNLOAD if node.device == "cpu" else Work.UPLOAD
            values = [add(node, work, True, [value], 1)[0] for value in values]
        slots.update({Port(node, index): value for index, value in enumerate(values)})
    return steps, slots


def _arrange(steps: list[Step]) -> list[Stage]:
    """Repeatedly take all steps that are ready, of the first sort that has any."""
    stages, ready = [], set[int]()
    while steps:
        for on_device, is_region, is_serial in itertools.product((False, True), repeat=3):
            taken = []
            for step in steps:
                # A step that takes one sample at a time must not hold up a region of others.
                per_sample = step.work is Work.SAMPLES
                sort = (step.on_device, per_sample, per_sample and step.in_order)
                if sort == (on_device, is_region, is_serial) and ready.issuperset(step.reads):
                    taken.append(step)
                    ready.update(step.outputs)
            if taken:
                stages.append(Stage(tuple(taken), is_region, on_device))
                steps = [step for step in steps if step not in taken]
                break
    return stages
