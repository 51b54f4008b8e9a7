"""Runs a region of per-sample steps: each task takes a chunk of samples through all of them."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from .arguments import convert_all
from .batch import Batch, DType, Sample, read_only
from .branching import branches_disagree, members, part_of
from .chunking import chunks, tasks_for
from .columns import Tabular
from .deferred import Deferred, Origin, Renderer, RenderError
from .flight import Flight, SampleError, argument_value, check_not_by_frame
from .operator import Kind
from .packing import pack
from .random import Random
from .results import as_sample, check_alike, split_outputs
from .scheduler import WAITING_THREADS, Wave
from .steps import Done, Stage, Step
from .trace import Context

_ABSENT = Sample(None)


def is_slow(flight: Flight, step: Step) -> bool:
    """Whether it reads from slow storage, which many threads can wait for without a core each."""
    return bool(getattr(flight.runtime.state.datasets.get(step.key), "is_slow", False))


class Region:
    """One iteration's pass through one region. Bad samples drop out on the way."""

    def __init__(self, flight: Flight, stage: Stage) -> None:
        self._flight = flight
        self._stage = stage
        self._space = flight.space(stage.on_device)
        made = [slot for step in stage.steps for slot in step.outputs]
        self._shapes: dict[int, list[Any]] = {slot: [None] * flight.size for slot in made}
        self._dtypes: dict[int, DType] = {}
        self._exports: dict[int, dict[int, Sample]] = {slot: {} for slot in stage.exports}
        self._keys: dict[Step, list[int]] = {}
        self._arguments: dict[Step, dict[str, list[Any]]] = {}
        self._merged: dict[Step, Sample] = {}

    def run(self) -> Iterator[Wave]:
        flight, stage = self._flight, self._stage
        done = yield from self._take_shortcut()
        rest = done.rest if done else range(flight.size)
        if stage.on_device or stage.is_ordered:
            self._run_chunk(rest)  # One launch per kernel, and one call at a time.
        elif rest and is_slow(flight, stage.steps[0]):
            parts = chunks(flight, len(rest), len(rest), WAITING_THREADS)
            yield Wave(
                [partial(self._run_chunk, rest[p.start : p.stop]) for p in parts], waits=True
            )
        elif rest:
            may_block = any(step.node.operator.may_block for step in stage.steps)
            yield Wave(tasks_for(flight, self._run_chunk, rest, None if may_block else stage))
        for step in stage.steps:
            record = flight.records[step.key]
            record.shapes = [self._shapes[slot] for slot in step.outputs]
            if not record.spans:  # No sample has taken its branch.
                record.spans.append((time.perf_counter(),) * 2 + (0.0,))
        rows = flight.rows
        flight.drop_failed()
        if not flight.rows:
            return
        good: Sequence[int] = range(len(rows))
        if flight.rows is not rows:
            good = [index for index, row in enumerate(rows) if row not in flight.failures]
        for step in stage.steps:
            flight.records[step.key].dtypes = [self._dtypes.get(slot) for slot in step.outputs]
        for slot, samples in self._exports.items():
            if done is None:
                flight.values[slot] = self._batch(slot, [samples.get(i, _ABSENT) for i in good])
                continue
            batch = done.batches[slot]
            if isinstance(batch, Tabular):
                batch.column.assigned.update({index: s.data for index, s in samples.items()})
            flight.values[slot] = batch if flight.rows is rows else part_of(batch, good)
        self._exports.clear()
        for slot in stage.exports:
            if flight.rows and slot not in stage.loose:
                yield from pack(flight, slot)
                flight.drop_failed()

    def _take_shortcut(self) -> Generator[Wave, None, Done | None]:
        flight, shortcut = self._flight, self._stage.shortcut
        if shortcut is None or flight.cancelled:
            return None
        try:
            done = yield from shortcut(flight)
        except MemoryError as error:
            raise flight.error(shortcut.steps[0].node, None, error) from error
        if done is not None:
            self._dtypes.update(done.dtypes)
            self._shapes.update(done.shapes)
        return done

    def _batch(self, slot: int, samples: list[Sample]) -> Batch:
        flight = self._flight
        present = [index for index, sample in enumerate(samples) if sample.data is not None]
        try:
            check_alike([samples[index] for index in present])
        except SampleError as failure:
            node, cause = flight.runtime.plan.producers[slot].node, failure.__cause__ or failure
            raise flight.error(node, flight.rows[present[failure.sample]], cause) from cause
        layout = samples[present[0]].layout if present else ""
        return Batch([sample.data for sample in samples], layout, self._space.xp)

    def _run_chunk(self, part: Sequence[int]) -> None:
        flight = self._flight
        values: dict[int, list[Any]] = {}
        taken: dict[object, list[int]] = {}
        try:
            for step in self._stage.steps if part else ():
                offsets: Sequence[int] = range(len(part))
                if step.guard:
                    if (step.guard, len(part)) not in taken:
                        flags = [each.data for each in self._column(step.guard[0], part, values)]
                        taken[step.guard, len(part)] = members(flags, step.guard[1])
                    offsets = taken[step.guard, len(part)]
                if not offsets:
                    values.update(dict.fromkeys(step.outputs, [_ABSENT] * len(part)))
                    continue
                with flight.timed(step):
                    outputs = self._call(step, part, offsets, values)
                values.update(zip(step.outputs, outputs, strict=True))
                part = self._survivors(part, values)
                for slot in step.outputs:
                    while slot not in self._stage.deferred and not self._compute(
                        step, values[slot]
                    ):
                        part = self._survivors(part, values)
                if not part:
                    return
                for slot in step.outputs:
                    self._note(step, slot, part, values[slot])
        finally:
            flight.running.pop(threading.get_ident(), None)

    def _column(self, slot: int, part: Sequence[int], values: dict[int, list[Any]]) -> list[Any]:
        if slot not in values:
            batch = self._flight.values[slot]
            arrays, layout, xp = batch.arrays, batch.layout, batch.xp
            values[slot] = [Sample(arrays[index], layout, xp) for index in part]
        return values[slot]

    def _converted(self, step: Step) -> dict[str, list[Any]]:
        """The step's arguments that could be converted for the whole batch at once."""
        if step not in self._arguments:
            found, known = {}, step.node.operator.arguments
            for name, slot in step.varying.items():
                batch = self._flight.values.get(slot)
                if batch is not None and batch.dense is not None and batch.layout[:1] != "F":
                    found[name] = convert_all(known[name].convert, batch.dense)
            self._arguments[step] = {name: each for name, each in found.items() if each}
        return self._arguments[step]

    def _note(self, step: Step, slot: int, part: Sequence[int], samples: list[Sample]) -> None:
        shapes, exports = self._shapes[slot], self._exports.get(slot)
        for index, sample in zip(part, samples, strict=True):
            if sample is not _ABSENT:
                shapes[index], self._dtypes[slot] = sample.data.shape, sample.data.dtype
                if exports is not None:
                    exports[index] = sample
                if step.node.operator.merges:
                    first = self._merged.setdefault(step, sample)
                    if error := branches_disagree(first, sample):
                        raise self._flight.error(step.node, None, error) from error

    def _survivors(self, part: Sequence[int], values: dict[int, list[Any]]) -> Sequence[int]:
        """The chunk without its bad samples, which also leave `values`."""
        failures, rows = self._flight.failures, self._flight.rows
        if not failures:
            return part
        kept = [offset for offset, index in enumerate(part) if rows[index] not in failures]
        for slot, samples in values.items():
            values[slot] = [samples[offset] for offset in kept]
        return [part[offset] for offset in kept]

    def _call(
        self, step: Step, part: Sequence[int], offsets: Sequence[int], values: dict[int, list[Any]]
    ) -> list[Any]:
        """Call the operator on these samples of the chunk, and return the samples by output."""
        flight, node, xp = self._flight, step.node, self._space.xp
        operator, record, size = node.operator, flight.records[step.key], flight.size
        start, thread = time.perf_counter(), threading.get_ident()
        function = operator.implementation
        columns = [self._column(slot, part, values) for slot in step.inputs]
        ready = self._converted(step) if step.varying else {}
        varying = [
            (n, self._column(s, part, values)) for n, s in step.varying.items() if n not in ready
        ]
        if operator.kind is Kind.READER:
            function = flight.runtime.state.datasets[step.key]
            indices = flight.draws[step.key].indices.tolist()
            columns = [[indices[index] for index in part]]
        arguments = flight.runtime.call_arguments(node, size)
        if operator.rng_parameter and step not in self._keys:
            self._keys[step] = flight.random_keys(step).tolist()
        outputs = [[_ABSENT] * len(part) for _ in step.outputs]
        for offset in offsets:
            if flight.cancelled:
                raise CancelledError
            row = flight.rows[index := part[offset]]
            flight.running[thread] = node, (row,)
            try:
                for name, whole in ready.items():
                    arguments[name] = whole[index]
                for name, column in varying:
                    given, parameter = column[offset], operator.arguments[name]
                    if parameter.by_frame and given.layout[:1] == "F":
                        arguments[name] = parameter.by_frame(given.data)
                    else:
                        check_not_by_frame(step, name, given.layout)
                        arguments[name] = argument_value(step, name, given.data)
                if operator.rng_parameter:
                    arguments[operator.rng_parameter] = Random(self._keys[step][index])
                if operator.context_parameter:
                    arguments[operator.context_parameter] = Context(record, size, xp, index)
                result = function(*[column[offset] for column in columns], **arguments)
                for output, each in zip(outputs, split_outputs(result, len(outputs)), strict=True):
                    sample = output[offset] = as_sample(each, xp)
                    if isinstance(sample.data, Deferred) and sample.data.origin is None:
                        sample.data.origin = Origin(node, record, row)
            except Exception as error:
                flight.fail(node, row, error)
        end = time.perf_counter()
        record.spans.append((start, end, end - start))
        return outputs

    def _compute(self, step: Step, samples: list[Sample]) -> bool:
        """Turn the samples' data into arrays. False if one of them has turned out to be bad."""
        try:
            arrays = Renderer(self._space).compute([sample.data for sample in samples])
        except RenderError as failure:
            self._flight.fail_to_render(failure, step.node)
            return False
        except MemoryError as error:
            raise self._flight.error(step.node, None, error) from error
        for sample, array in zip(samples, arrays, strict=True):
            if array is not None:
                sample.data = self._space.adopt(read_only(array))
        return True
