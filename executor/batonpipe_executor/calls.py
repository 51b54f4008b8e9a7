"""Runs the steps that take a whole batch: operators, chains of them, and copies."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import numpy as np

from .arguments import Unconverted, convert_all, unchanged
from .batch import Batch, read_only
from .branching import part_of, spread
from .errors import OperatorError
from .flight import Flight, SampleError, argument_value, check_not_by_frame
from .gaps import settle
from .memory import PackedBatch
from .operator import Kind
from .packing import is_deferred, pack_now
from .random import Random
from .results import as_batch, split_outputs
from .steps import Chain, Step, Work
from .trace import Context


def run_chain(flight: Flight, chain: Chain) -> None:
    start, batch, array = time.perf_counter(), flight.values[chain.steps[0].inputs[0]], None
    raised = None
    if batch.dense is not None:
        try:
            array, dtypes = chain.apply(batch.dense)
        except Exception as error:
            raised = error
    if array is None:
        for step in chain.steps:
            run_step(flight, step)
        if raised and flight.is_light:  # The steps do not raise it, so a signal's handler has.
            raise raised
        return
    flight.values[chain.steps[-1].outputs[0]] = batch.with_data(read_only(array))
    shapes, end = [batch.shapes], time.perf_counter()
    span = start, end, (end - start) / len(dtypes)
    for step, dtype in zip(chain.steps, dtypes, strict=True):
        record = flight.records[step.key]
        record.spans, record.shapes, record.dtypes = [span], shapes, [dtype]


def run_step(flight: Flight, step: Step) -> None:
    while not _try_step(flight, step):
        settle(flight)


def _try_step(flight: Flight, step: Step) -> bool:
    """False if it has found a bad sample, and can be run again without that."""
    if flight.cancelled:
        raise CancelledError
    start, thread, size = time.perf_counter(), threading.get_ident(), flight.size
    indices = flight.members(step.guard) if step.guard else range(size)
    flight.running[thread] = step.node, ()
    outputs: Sequence[Batch] = ()
    try:
        if indices:
            outputs = (_call if step.work is Work.BATCH else _copy)(flight, step, indices)
    except SampleError as failure:
        cause = failure.__cause__ or failure
        row = flight.rows[indices[failure.sample]]
        if step.in_order or step.node.mixes_samples:
            raise flight.error(step.node, row, cause) from cause
        flight.fail(step.node, row, cause)
        return False
    except Exception as error:
        if isinstance(error, OperatorError) and error.iteration == flight.index:
            raise
        raise flight.error(step.node, None, error) from error
    finally:
        flight.running.pop(thread, None)
    record, end = flight.records[step.key], time.perf_counter()
    record.spans.append((start, end, end - start))
    shapes: list[Any] = [batch.shapes for batch in outputs]
    dtypes: list[Any] = [batch.dtype for batch in outputs]
    if not indices:
        outputs = [Batch([None] * size) for _ in step.outputs]
        shapes, dtypes = [[None] * size for _ in outputs], [None] * len(outputs)
    elif len(indices) < size:
        outputs = [batch.with_data(spread(batch.arrays, indices, size)) for batch in outputs]
        shapes = [spread(each, indices, size) for each in shapes]
    flight.values.update(zip(step.outputs, outputs, strict=True))
    if not record.shapes or step.work is Work.BATCH:
        record.shapes, record.dtypes = shapes, dtypes
    return True


def _input(flight: Flight, step: Step, slot: int, indices: Sequence[int]) -> Batch:
    batch, operator = flight.values[slot], step.node.operator
    if len(indices) < flight.size:
        if isinstance(batch.dense, np.ndarray) and step.work is Work.BATCH:
            return batch.with_data(read_only(batch.dense[indices]))
        batch = part_of(batch, indices)
    # Users' operators are promised one array wherever the shapes agree.
    if batch.dense is None and not operator.is_built_in and len(set(batch.shapes)) == 1:
        return pack_now(flight, slot, batch)
    return batch


def _call(flight: Flight, step: Step, indices: Sequence[int]) -> Sequence[Batch]:
    operator, size = step.node.operator, len(indices)
    if operator.kind is Kind.SOURCE:
        return [flight.values[slot] for slot in step.outputs]
    space = flight.space(step.on_device)
    arguments = flight.runtime.call_arguments(step.node, size)
    for name, slot in step.varying.items():
        arguments[name] = _per_sample(step, name, _input(flight, step, slot, indices))
    if operator.rng_parameter:
        keys = flight.random_keys(step)
        arguments[operator.rng_parameter] = Random(keys[indices] if step.guard else keys)
    if operator.context_parameter:
        context = Context(flight.records[step.key], size, space.xp)
        context._names = partial(flight.names, step.node, indices)
        arguments[operator.context_parameter] = context
    function = operator.batch_form or operator.implementation
    if operator.kind is Kind.STATEFUL:
        function = flight.runtime.state.instances[step.key]
    inputs = [_input(flight, step, slot, indices) for slot in step.inputs]
    with flight.timed(step):
        result = function(*inputs, **arguments)
    results = split_outputs(result, len(step.outputs))
    outputs = [
        # A built-in operator may pack its own result. One that hands on its input shares memory.
        each
        if isinstance(each, PackedBatch)
        and each.xp is space.xp
        and each not in inputs
        and operator.is_built_in
        else space.adopt_batch(as_batch(each, size, space.xp))
        for each in results
    ]
    # The next iteration may change a stateful operator's arrays while this one still reads them.
    return [
        pack_now(flight, slot, batch) if step.in_order or is_deferred(batch) else batch
        for slot, batch in zip(step.outputs, outputs, strict=True)
    ]


def _per_sample(step: Step, name: str, batch: Batch) -> list[Any]:
    check_not_by_frame(step, name, batch.layout)
    dense, convert = batch.dense, step.node.operator.arguments[name].convert
    if convert is unchanged:
        return Unconverted(batch)
    if dense is not None and (values := convert_all(convert, dense)) is not None:
        return values
    values = []
    for index, array in enumerate(batch.arrays):
        try:
            values.append(argument_value(step, name, array))
        except ValueError as error:
            raise SampleError(index) from error
    return values


def _copy(flight: Flight, step: Step, indices: Sequence[int]) -> Sequence[Batch]:
    device, (slot,) = flight.device, step.inputs
    assert device is not None
    source = pack_now(flight, slot, _input(flight, step, slot, indices))
    copy, xp = (device.upload, device.xp) if step.work is Work.UPLOAD else (device.download, np)
    device.record = flight.records[step.key]
    return [PackedBatch(copy(source.buffer), source.layout, xp)]
