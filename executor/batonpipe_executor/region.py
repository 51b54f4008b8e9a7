"""Runs a region of per-sample steps: each task takes a chunk of samples through all of them."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from .batch import Batch, DType, Sample, Shape, read_only
from .deferred import Deferred, Origin, Renderer, RenderError
from .flight import Flight, SampleError, argument_value
from .operator import Kind
from .packing import chunks, pack, run_chunks
from .plan import Stage, Step
from .random import Random
from .results import as_sample, check_alike, split_outputs
from .scheduler import Wave
from .trace import Context

_SAMPLES_PER_TASK = 8


class Region:
    """One iteration's pass through one region."""

    def __init__(self, flight: Flight, stage: Stage) -> None:
        self._flight = flight
        self._stage = stage
        self._space = flight.space(stage.on_device)
        made = [slot for step in stage.steps for slot in step.outputs]
        self._shapes: dict[int, list[Shape]] = {slot: [()] * flight.size for slot in made}
        self._dtypes: dict[int, DType] = {}
        self._exports: dict[int, list[Any]] = {s: [None] * flight.size for s in stage.exports}
        self._keys = {
            step: flight.random_keys(step).tolist()
            for step in stage.steps
            if step.node.operator.rng_parameter
        }

    def run(self) -> Iterator[Wave]:
        flight = self._flight
        if self._stage.on_device:
            self._run_chunk(range(flight.size))  # One chunk, so that each kernel is one launch.
        else:
            parts = chunks(flight, _SAMPLES_PER_TASK)
            yield from run_chunks([partial(self._run_chunk, part) for part in parts], flight)
        for step in self._stage.steps:
            record = flight.records[step.key]
            record.shapes = [self._shapes[slot] for slot in step.outputs]
            record.dtypes = [self._dtypes[slot] for slot in step.outputs]
        for slot in self._stage.exports:
            samples = self._exports.pop(slot)
            try:
                check_alike(samples)
            except SampleError as failure:
                node, cause = flight.runtime.plan.producers[slot].node, failure.__cause__ or failure
                raise flight.error(node, failure.sample, cause) from cause
            batch = Batch([sample.data for sample in samples], samples[0].layout, self._space.xp)
            yield from pack(flight, slot, batch)

    def _run_chunk(self, part: range) -> None:
        values: dict[int, list[Sample]] = {}
        for step in self._stage.steps:
            for slot in step.reads:
                if slot not in values:
                    batch = self._flight.values[slot]
                    values[slot] = [batch[index] for index in part]
            for slot, samples in zip(step.outputs, self._call(step, part, values), strict=True):
                self._shapes[slot][part.start : part.stop] = [s.data.shape for s in samples]
                self._dtypes[slot] = samples[0].data.dtype
                if slot not in self._stage.deferred:
                    self._compute(step, samples)
                if slot in self._exports:
                    self._exports[slot][part.start : part.stop] = samples
                values[slot] = samples

    def _call(self, step: Step, part: range, values: dict[int, list[Sample]]) -> list[list[Sample]]:
        """Call the operator on each sample of the chunk, and return the samples by output."""
        flight, node, xp = self._flight, step.node, self._space.xp
        operator, record = node.operator, flight.records[step.key]
        start = time.perf_counter()
        function = operator.implementation
        columns: list[list[Any]] = [values[slot] for slot in step.inputs]
        if operator.kind is Kind.READER:
            function = flight.runtime.state.datasets[step.key]
            columns = [flight.draws[step.key].indices[part.start : part.stop].tolist()]
        arguments = dict(flight.runtime.call_arguments[node])
        outputs: list[list[Sample]] = [[] for _ in step.outputs]
        for offset, index in enumerate(part):
            try:
                for name, slot in step.varying.items():
                    arguments[name] = argument_value(step, name, values[slot][offset].data)
                if operator.rng_parameter:
                    arguments[operator.rng_parameter] = Random(self._keys[step][index])
                if operator.context_parameter:
                    arguments[operator.context_parameter] = Context(record, flight.size, xp, index)
                result = function(*[column[offset] for column in columns], **arguments)
                for output, each in zip(outputs, split_outputs(result, len(outputs)), strict=True):
                    sample = as_sample(each, xp)
                    if isinstance(sample.data, Deferred) and sample.data.origin is None:
                        sample.data.origin = Origin(node, record, index)
                    output.append(sample)
            except Exception as error:
                raise flight.error(node, index, error) from error
        end = time.perf_counter()
        record.spans.append((start, end, end - start))
        return outputs

    def _compute(self, step: Step, samples: list[Sample]) -> None:
        try:
            arrays = Renderer(self._space).compute([sample.data for sample in samples])
        except RenderError as failure:
            error = self._flight.render_error(failure, step.node)
            raise error from error.__cause__
        except MemoryError as error:
            raise self._flight.error(step.node, None, error) from error
        for sample, array in zip(samples, arrays, strict=True):
            sample.data = self._space.adopt(read_only(array))
