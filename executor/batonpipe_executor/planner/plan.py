"""Arranges a graph's steps into a sequence of stages that every iteration passes through.

Batch operators run as early as they can, so that flags and windows exist before the per-sample
operators that use them, which then form regions as long as possible.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from ..device.streams import Gpu
from ..graph.arguments import Mark
from ..graph.graph import Graph
from ..graph.operator import Kind
from ..trace import TraceHeader
from .lowering import Lowering
from .remote_segments import find_remote_segments
from .stages import Chain, Shortcut, Stage, Step, StepKind, join_pointwise


class Plan:
    """With `shows_all`, every value outlasts its stage's work, so that it can be looked at.

    With `local_keys`, there are workers, which get all that they can but the nodes with these keys.
    """

    def __init__(
        self,
        graph: Graph,
        use_device: bool,
        optimize: bool,
        shows_all: bool = False,
        local_keys: Collection[str] | None = None,
    ) -> None:
        self.graph = graph
        self.use_device, self.local_keys = use_device, local_keys
        self._shows_all = shows_all
        lowered = Lowering(graph, use_device, optimize)
        steps, self.slots = lowered.steps, lowered.slots
        self.outputs = tuple(lowered.slots[port] for port in graph.outputs)
        self.producers = {slot: step for step in steps for slot in step.outputs}
        self.sources = [
            s for s in steps if s.node.operator.kind is Kind.SOURCE and s.kind is StepKind.BATCH
        ]
        self.uploaded = frozenset(s.inputs[0] for s in steps if s.kind is StepKind.UPLOAD)
        self.duplicates = {
            graph.keys[node]: graph.keys[original] for node, original in lowered.duplicates.items()
        }
        self._readers: dict[int, list[Step | None]] = defaultdict(list)
        """By slot. None is the user."""
        for step in (*steps, None):
            for slot in step.reads if step else self.outputs:
                self._readers[slot].append(step)
        self._fused: dict[str, list[str]] = {step.key: [step.key] for step in steps}
        stages = _arrange(steps, [], local_keys or ())
        if optimize and (shortcuts := self._shortcuts(steps, stages)):
            stages = _arrange(steps, shortcuts, local_keys or ())
        self.stages = [self._finish(stages, n, optimize) for n in range(len(stages))]
        remote_segments = (
            ()
            if local_keys is None
            else find_remote_segments(self.stages, self.producers, local_keys)
        )
        self.remote_segments = {segment.stages.start: segment for segment in remote_segments}
        """By the number of their first stage."""
        self.remote_stages = {
            self.stages[number]
            for segment in self.remote_segments.values()
            for number in segment.stages
        }
        self.trace_headers = {
            key: TraceHeader(
                node.operator.name,
                node.location,
                node.device if use_device else "cpu",
                tuple(
                    other for other in self._fused[self.duplicates.get(key, key)] if other != key
                ),
            )
            for node in graph.nodes
            if self.duplicates.get(key := graph.keys[node], key) in self._fused
        }

    def is_on_device(self, slot: int) -> bool:
        producer = self.producers[slot]
        return producer.on_device and producer.kind is not StepKind.DOWNLOAD

    def _shortcuts(self, steps: list[Step], plain: list[Stage]) -> list[Shortcut]:
        """Ask the operators' rules. A reader is asked only if it feeds another shortcut."""
        found: dict[Step | None, Shortcut] = {}
        for step in reversed(steps):
            rule, readers = step.node.operator.shortcut, self._readers
            if rule is None or step.kind is not StepKind.SAMPLES or step.is_constant or step.guard:
                continue
            if step.node.operator.kind is Kind.READER:
                feeds_one = any(each in found for slot in step.outputs for each in readers[slot])
                shortcut = rule([step]) if feeds_one else None
            else:
                # Waiting for a later stage would change when its bad samples drop out.
                stage_steps = next(stage.steps for stage in plain if step in stage.steps)
                chain = itertools.takewhile(stage_steps.__contains__, self._lazy_chain(step))
                shortcut = rule(list(chain))
            if shortcut is not None:
                found[step] = shortcut
        return list(found.values())

    def _lazy_chain(self, first: Step) -> list[Step]:
        """The steps that take a lazy value on from one another."""
        chain = [first]
        while (
            len(chain[-1].outputs) == 1 and len(readers := self._readers[chain[-1].outputs[0]]) == 1
        ):
            step = readers[0]
            if (
                step is None
                or step.kind is not StepKind.SAMPLES
                or step.inputs[:1] != chain[-1].outputs
            ):
                break
            takes_lazy = Mark.LAZY in step.node.operator.input(0).marks
            if not takes_lazy or step.guard or step.on_device != first.on_device:
                break
            chain.append(step)
        return chain

    def _finish(self, stages: list[Stage], number: int, optimize: bool) -> Stage:
        stage = stages[number]
        later = {slot for s in stages[number + 1 :] for step in s.steps for slot in step.reads}
        later.update(self.outputs)
        made = [slot for step in stage.steps for slot in step.outputs]
        read = {slot for step in stage.steps for slot in step.reads}
        unpacked = {slot for slot in made if self.producers[slot].guard}
        lazy = {slot for slot in made if slot in later and slot not in read} - unpacked
        for step in stage.steps if optimize and stage.is_per_sample else ():
            for index, slot in enumerate(step.inputs):
                # A sample that a branch leaves out must still be computed, in case it is bad.
                guard = (step.inputs[0], index == 1) if step.node.operator.merges else step.guard
                takes_lazy = Mark.LAZY in step.node.operator.input(index).marks
                takes_lazy &= self.producers[slot].guard == guard
                # With a second reader, deferring would compute the value twice.
                if takes_lazy and slot in made and len(self._readers[slot]) == 1:
                    lazy.add(slot)
                    self._fuse(self.producers[slot], step)
        work = (
            join_pointwise(stage.steps, self._readers)
            if optimize and not stage.is_per_sample
            else stage.steps
        )
        for chain in (each for each in work if isinstance(each, Chain)):
            for producer, consumer in itertools.pairwise(chain.steps):
                self._fuse(producer, consumer)
        unpacked |= {
            slot
            for slot in (made if stage.steps[0].node.operator.kind is Kind.READER else ())
            if all(each and each.kind is StepKind.SAMPLES for each in self._readers[slot])
        }
        return replace(
            stage,
            work=work,
            exports=tuple(slot for slot in made if slot in later or self._shows_all),
            lazy=frozenset(lazy),
            unpacked=frozenset(unpacked),
            expired=tuple(read.union(made) - later),
        )

    def _fuse(self, producer: Step, consumer: Step) -> None:
        chain = self._fused[producer.key]
        chain += self._fused[consumer.key]
        self._fused.update(dict.fromkeys(chain, chain))

    def explain(self, gpu: Gpu | None) -> str:
        lines, rules = (
            [],
            [f"share-equal: {key} is {original}" for key, original in self.duplicates.items()],
        )
        for number, stage in enumerate(self.stages, 1):
            how = "per sample" if stage.is_per_sample else "per batch"
            how += ", in iteration order" if stage.is_ordered else ""
            how += ", on the workers" if stage in self.remote_stages else ""
            keys = ", ".join(step.key for step in stage.steps)
            if stage.steps[0].is_constant:
                how += ", once"
                rules.append(f"fold-constants: {keys}")
            if stage.shortcut:
                rules.append(f"{stage.shortcut.name}: {keys}")
            lines.append(f"stage {number}: {'gpu' if stage.on_device else 'cpu'}, {how}")
            for step in stage.steps:
                line = f"  {step.key} ({step.node.location})"
                if step.guard:
                    line += f" if {'not ' * (not step.guard[1])}{self.producers[step.guard[0]].key}"
                if step.kind in (StepKind.UPLOAD, StepKind.DOWNLOAD):
                    line += f": {step.kind.value}"
                elif (
                    step.node.operator.through_host and self.trace_headers[step.key].device == "gpu"
                ):
                    line += ": passes through the host"
                elif partners := self.trace_headers[step.key].fused_with:
                    line += f", fused with {', '.join(partners)}"
                    if self._fused[step.key][0] == step.key:
                        rules.append(f"fuse: {', '.join(self._fused[step.key])}")
                if gpu and step.on_device and step.node.operator.describe_on_device:
                    line += f": {step.node.operator.describe_on_device(gpu)}"
                lines.append(line)
        return "\n".join([*lines, "rules:" if rules else "rules: none", *(f"  {r}" for r in rules)])


def _arrange(
    steps: list[Step], shortcuts: Sequence[Shortcut], local_keys: Collection[str]
) -> list[Stage]:
    """Repeatedly take all steps that are ready, of the first sort that has any."""
    shortcut_of = {step: each for each in shortcuts for step in each.steps}

    def sort(step: Step) -> tuple[int, bool, bool, int]:
        per_sample, lane = step.kind is StepKind.SAMPLES, 0
        if step.node.operator.kind is Kind.READER:
            lane = -2
        elif step in shortcut_of:
            lane = -1
        elif per_sample and step.in_order:
            lane = 1  # One that takes a sample at a time must not hold up a region of others.
        elif per_sample and step.key in local_keys:
            lane = 2
        # Samples are shuffled or pooled as late as can be, when the bad ones have dropped out.
        is_late = step.node.operator.is_built_in and step.node.mixes_samples and not step.in_order
        return (not step.is_constant) + 2 * is_late, step.on_device, per_sample, lane

    def side_by_side(one: Step, other: Step) -> bool:
        are_parallel = all(s.kind is StepKind.SAMPLES and not s.in_order for s in (one, other))
        return are_parallel and sort(one)[:2] == sort(other)[:2] and not one.is_constant

    def is_ready(step: Step) -> bool:
        unit = shortcut_of[step].steps if step in shortcut_of else [step]
        inner = {slot for each in unit for slot in each.outputs}
        return all(slot in ready or slot in inner for each in unit for slot in each.reads)

    stages, ready = list[Stage](), set[int]()
    while steps:
        candidates = list(filter(is_ready, steps))
        # Readers, shortcuts and the region around them count as one, so that rules cannot change
        # which bad samples have dropped out when a batch operator runs.
        if stages:
            last = stages[-1].steps[0]
            candidates = [step for step in candidates if side_by_side(last, step)] or candidates
        first = min(candidates, key=sort)
        shortcut, taken = shortcut_of.get(first), []
        if sort(first)[-1] < 0:  # Readers and shortcuts have stages of their own.
            taken = list(shortcut.steps) if shortcut else [first]
        else:
            for step in steps:
                if sort(step) == sort(first) and is_ready(step):
                    taken.append(step)
                    ready.update(step.outputs)
        ready.update(slot for step in taken for slot in step.outputs)
        stages.append(
            Stage(tuple(taken), first.kind is StepKind.SAMPLES, first.on_device, shortcut)
        )
        steps = [step for step in steps if step not in taken]
    return stages
