"""Takes one iteration through the plan, as a generator of waves for the scheduler."""

import copy
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from .batch import Batch, read_only
from .errors import OperatorError
from .flight import Flight, SampleError, argument_value
from .intake import Pull
from .memory import PackedBatch
from .operator import Kind
from .packing import is_deferred, pack, pack_now
from .random import Random
from .region import Region
from .results import as_batch, split_outputs
from .scheduler import Wave
from .skipping import NothingLeftError
from .steps import Chain, Stage, Step, Work
from .trace import Context


def fly(flight: Flight) -> Iterator[Wave]:
    plan = flight.runtime.plan
    yield Wave([flight.advance_cursors], ordered=True)
    if flight.pull:
        _take_sources(flight, flight.pull)
    _settle(flight)
    for stage in plan.stages:
        if stage.steps[0].is_constant:
            yield from _run_constant(flight, stage)
        elif stage.is_ordered:
            yield Wave([partial(_run_whole, flight, stage)], ordered=True)
        elif stage.is_region and not stage.on_device:
            yield from Region(flight, stage).run()
        else:
            _run_whole(flight, stage)
        for slot in stage.expired:
            flight.values.pop(slot, None)
        _settle(flight)

    # An output must not share memory with a constant or with an operator's state.
    for slot in plan.outputs:
        if not plan.is_on_device(slot) and not isinstance(flight.values[slot], PackedBatch):
            yield from pack(flight, slot)
    if flight.device:
        with flight.device.active():
            for slot in plan.outputs:
                flight.values[slot] = pack_now(flight, slot, flight.values[slot])
            flight.ready = flight.device.record()


def _run_constant(flight: Flight, stage: Stage) -> Iterator[Wave]:
    """Run the stage if it has not yet run for a batch of this size, and else reuse its results."""
    size, values, records = flight.runtime.folded.get(stage, (None, {}, {}))
    if size == flight.size:
        now = [(time.perf_counter(),) * 2 + (0.0,)]
        for key, record in records.items():
            vars(flight.records[key]).update(vars(record), spans=now)
    else:
        size = flight.size
        if stage.is_region:
            yield from Region(flight, stage).run()
        else:
            _run_whole(flight, stage)
        if flight.size != size:
            return
        # As plain batches, they are copied before they reach the user.
        batches = {slot: flight.values[slot] for slot in stage.exports}
        values = {
            s: b.with_data(b.arrays if b.dense is None else b.dense) for s, b in batches.items()
        }
        records = {step.key: copy.copy(flight.records[step.key]) for step in stage.steps}
        flight.runtime.folded[stage] = size, values, records
    flight.values.update(values)


def _take_sources(flight: Flight, pull: Pull) -> None:
    state = flight.runtime.state
    for step in flight.runtime.plan.sources:
        batches, _, failures = pull.results[step.key]
        if flight.stand_in is not None and batches:
            row = pull.good_rows[flight.stand_in % len(pull.good_rows)]
            batches, failures = [b.with_data(b.arrays[row][None], b.layout) for b in batches], {}
        if state.datasets and pull.size != state.batch_size:
            problem = f"it gave {pull.size} samples beside a reader's {state.batch_size}."
            raise flight.error(step.node, None, ValueError(f"{problem} Give full batches."))
        flight.values.update(zip(step.outputs, batches or (), strict=True))
        start, end = pull.spans[step.key]
        flight.records[step.key].spans.append((start, end, end - start))
        for row, error in failures.items():
            flight.fail(step.node, row, error)


def _settle(flight: Flight) -> None:
    """Between stages, close or refill the gaps that bad samples have left."""
    if not flight.failures and flight.stand_in is None:
        return
    flight.drop_failed()
    if not flight.rows:
        raise NothingLeftError
    if flight.runtime.settings.on_error == "replace" and flight.size < flight.full_size:
        # Each good sample goes back to its own row, and the good ones take turns in the gaps.
        own = {row: index for index, row in enumerate(flight.rows)}
        spares, rows = itertools.cycle(own.values()), range(flight.full_size)
        indices = [own[row] if row in own else next(spares) for row in rows]
        flight.select(indices, [row not in own for row in rows])
    if flight.is_reshaped:
        with flight.device.active() if flight.device else nullcontext():
            for slot, batch in flight.values.items():
                flight.values[slot] = pack_now(flight, slot, batch)
        flight.is_reshaped = False


def _run_whole(flight: Flight, stage: Stage) -> None:
    """Run a stage in one thread. A device's current stream is per thread, so it cannot yield."""
    with flight.device.active() if flight.device and stage.on_device else nullcontext():
        if stage.is_region:
            for wave in Region(flight, stage).run():
                for task in wave.tasks:
                    task()
        for each in stage.work:
            if isinstance(each, Chain):
                _run_chain(flight, each)
                continue
            if not stage.is_region:
                _run_step(flight, each)
            if each.in_order and each.key in flight.runtime.state.instances:
                _record_state(flight, each)


def _run_chain(flight: Flight, chain: Chain) -> None:
    start, batch, array = time.perf_counter(), flight.values[chain.steps[0].inputs[0]], None
    if batch.dense is not None:
        with suppress(Exception):
            array, dtypes = chain.apply(batch.dense)
    if array is None:
        for step in chain.steps:
            _run_step(flight, step)
        return
    flight.values[chain.steps[-1].outputs[0]] = batch.with_data(read_only(array))
    shapes, end = [batch.shapes], time.perf_counter()
    span = start, end, (end - start) / len(dtypes)
    for step, dtype in zip(chain.steps, dtypes, strict=True):
        record = flight.records[step.key]
        record.spans, record.shapes, record.dtypes = [span], shapes, [dtype]


def _record_state(flight: Flight, step: Step) -> None:
    try:
        if flight.checkpoint is not None:
            flight.runtime.state.record_instance(flight.checkpoint, step.key)
    except Exception as error:
        raise flight.error(step.node, None, error) from error


def _run_step(flight: Flight, step: Step) -> None:
    if flight.cancelled:
        raise CancelledError
    start, thread = time.perf_counter(), threading.get_ident()
    flight.running[thread] = step.node, ()
    try:
        outputs = _call(flight, step) if step.work is Work.BATCH else [_copy(flight, step)]
    except SampleError as failure:
        cause = failure.__cause__ or failure
        raise flight.error(step.node, flight.rows[failure.sample], cause) from cause
    except Exception as error:
        if isinstance(error, OperatorError) and error.iteration == flight.index:
            raise
        raise flight.error(step.node, None, error) from error
    finally:
        flight.running.pop(thread, None)
    flight.values.update(zip(step.outputs, outputs, strict=True))
    record, end = flight.records[step.key], time.perf_counter()
    record.spans.append((start, end, end - start))
    if not record.shapes:
        record.shapes = [batch.shapes for batch in outputs]
        record.dtypes = [batch.dtype for batch in outputs]


def _call(flight: Flight, step: Step) -> Sequence[Batch]:
    operator, state = step.node.operator, flight.runtime.state
    if operator.kind is Kind.SOURCE:
        return [flight.values[slot] for slot in step.outputs]
    space = flight.space(step.on_device)
    arguments = flight.runtime.call_arguments(step.node, flight.size)
    for name, slot in step.varying.items():
        arguments[name] = _per_sample(step, name, flight.values[slot])
    if operator.rng_parameter:
        arguments[operator.rng_parameter] = Random(flight.random_keys(step))
    if operator.context_parameter:
        context = Context(flight.records[step.key], flight.size, space.xp)
        arguments[operator.context_parameter] = context
    function = operator.batch_form or operator.implementation
    if operator.kind is Kind.STATEFUL:
        function = state.instances[step.key]
    result = function(*[flight.values[slot] for slot in step.inputs], **arguments)
    results = split_outputs(result, len(step.outputs))
    outputs = [space.adopt_batch(as_batch(each, flight.size, space.xp)) for each in results]
    # The next iteration may change a stateful operator's arrays while this one still reads them.
    return [
        pack_now(flight, slot, batch) if step.in_order or is_deferred(batch) else batch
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
