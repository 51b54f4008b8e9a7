"""Takes one iteration through the plan, as a generator of waves for the scheduler."""

import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from .batch import Batch
from .errors import OperatorError
from .flight import Flight, SampleError, argument_value
from .memory import PackedBatch
from .operator import Kind
from .packing import is_deferred, pack, pack_now
from .plan import Stage, Step, Work
from .random import Random
from .region import Region
from .results import as_batch, split_outputs
from .scheduler import Wave
from .trace import Context


def fly(flight: Flight) -> Iterator[Wave]:
    plan = flight.runtime.plan
    yield Wave([flight.advance_cursors], ordered=True)
    for stage in plan.stages:
        if stage.is_region and not stage.on_device:
            yield from Region(flight, stage).run()
        elif stage.is_ordered:
            yield Wave([partial(_run_whole, flight, stage)], ordered=True)
        else:
            _run_whole(flight, stage)
        for slot in stage.expired:
            flight.values.pop(slot, None)

    # An output must not share memory with a constant or with an operator's state.
    for slot in plan.outputs:
        if not plan.is_on_device(slot) and not isinstance(flight.values[slot], PackedBatch):
            yield from pack(flight, slot, flight.values[slot])
    if flight.device:
        with flight.device.active():
            for slot in plan.outputs:
                flight.values[slot] = pack_now(flight, slot, flight.values[slot])
            flight.ready = flight.device.record()


def _run_whole(flight: Flight, stage: Stage) -> None:
    """Run a stage in one thread. A device's current stream is per thread, so it cannot yield."""
    with flight.device.active() if flight.device and stage.on_device else nullcontext():
        if stage.is_region:
            for wave in Region(flight, stage).run():
                for task in wave.tasks:
                    task()
            return
        for step in stage.steps:
            _run_step(flight, step)


def _run_step(flight: Flight, step: Step) -> None:
    start = time.perf_counter()
    try:
        outputs = _call(flight, step) if step.work is Work.BATCH else [_copy(flight, step)]
    except SampleError as failure:
        cause = failure.__cause__ or failure
        raise flight.error(step.node, failure.sample, cause) from cause
    except Exception as error:
        if isinstance(error, OperatorError) and error.iteration == flight.index:
            raise
        raise flight.error(step.node, None, error) from error
    flight.values.update(zip(step.outputs, outputs, strict=True))
    record, end = flight.records[step.key], time.perf_counter()
    record.spans.append((start, end, end - start))
    if not record.shapes:
        record.shapes = [batch.shapes for batch in outputs]
        record.dtypes = [batch.dtype for batch in outputs]


def _call(flight: Flight, step: Step) -> Sequence[Batch]:
    operator, state = step.node.operator, flight.runtime.state
    space = flight.space(step.on_device)
    arguments = dict(flight.runtime.call_arguments[step.node])
    for name, slot in step.varying.items():
        arguments[name] = _per_sample(step, name, flight.values[slot])
    if operator.rng_parameter:
        arguments[operator.rng_parameter] = Random(flight.random_keys(step))
    if operator.context_parameter:
        context = Context(flight.records[step.key], flight.size, space.xp)
        arguments[operator.context_parameter] = context
    is_stateful = operator.kind is Kind.STATEFUL
    function = state.instances.get(step.key, operator.batch_form or operator.implementation)
    result = function(*[flight.values[slot] for slot in step.inputs], **arguments)
    results = split_outputs(result, len(step.outputs))
    outputs = [space.adopt_batch(as_batch(each, flight.size, space.xp)) for each in results]
    if is_stateful and flight.checkpoint is not None:
        state.record_instance(flight.checkpoint, step.key)
    # The next iteration may change a stateful operator's arrays while this one still reads them.
    return [
        pack_now(flight, slot, batch) if is_stateful or is_deferred(batch) else batch
        for slot, batch in zip(step.outputs, outputs, strict=True)
    ]


def _per_sample(step: Step, name: str, batch: Batch) -> list[Any]:
    values = []
    for index, array in enumerate(batch.arrays):
        try:
            values.append(argument_value(step, name, array))
        except ValueError as error:
            raise SampleError(index) from error
    return values


def _copy(flight: Flight, step: Step) -> Batch:
    assert flight.device is not None
    source = pack_now(flight, step.inputs[0], flight.values[step.inputs[0]])
    if step.work is Work.UPLOAD:
        return PackedBatch(flight.device.upload(source.buffer), source.layout, flight.device.xp)
    return PackedBatch(flight.device.download(source.buffer), source.layout, flight.runtime.host.xp)
