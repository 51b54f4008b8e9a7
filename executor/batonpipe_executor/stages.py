"""Takes one iteration through the plan, as a generator of waves for the scheduler."""

import copy
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

from .calls import run_chain, run_step
from .flight import Flight
from .gaps import settle
from .handover import hand_over
from .intake import Pull
from .memory import PackedBatch
from .packing import pack, pack_now
from .recorder import take_digests
from .region import Region
from .scheduler import Wave, run_inline
from .steps import Chain, Stage, Step


def fly(flight: Flight) -> Iterator[Wave]:
    plan = flight.runtime.plan
    if flight.pull:
        _take_sources(flight, flight.pull)
    settle(flight)
    for number, stage in enumerate(plan.stages):
        if number in plan.legs:
            yield from hand_over(flight, plan.legs[number])
            settle(flight)
        elif stage not in plan.away:
            yield from run_stage(flight, stage)

    # An output must not share memory with a constant or with an operator's state.
    for slot in plan.outputs:
        if not plan.is_on_device(slot) and not isinstance(flight.values[slot], PackedBatch):
            yield from pack(flight, slot)
    if flight.device:
        with flight.device.active():
            for slot in plan.outputs:
                flight.values[slot] = pack_now(flight, slot, flight.values[slot])
            flight.ready = flight.device.gpu.compute.record()
    if flight.runtime.settings.record_digests:
        take_digests(flight)


def run_stage(flight: Flight, stage: Stage) -> Iterator[Wave]:
    if stage.steps[0].is_constant:
        yield from _run_constant(flight, stage)
    elif stage.is_ordered:
        yield Wave([partial(_run_whole, flight, stage)], ordered=True)
    elif stage.is_region and not stage.on_device:
        yield from Region(flight, stage).run()
    else:
        _run_whole(flight, stage)
    if flight.watch:
        flight.watch(flight, stage.exports)
    for slot in stage.expired:
        flight.values.pop(slot, None)
    settle(flight)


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
        if state.datasets and pull.size != state.batch_size:
            problem = f"it gave {pull.size} samples beside a reader's {state.batch_size}."
            raise flight.error(step.node, None, ValueError(f"{problem} Give full batches."))
        flight.values.update(zip(step.outputs, batches or (), strict=True))
        start, end = pull.spans[step.key]
        flight.records[step.key].spans.append((start, end, end - start))
        for row, error in failures.items():
            flight.fail(step.node, row, error)


def _run_whole(flight: Flight, stage: Stage) -> None:
    """Run a stage in one thread. A device's current stream is per thread, so it cannot yield."""
    with flight.device.active() if flight.device and stage.on_device else nullcontext():
        if stage.is_region:
            run_inline(Region(flight, stage).run())
        for each in stage.work:
            if isinstance(each, Chain):
                run_chain(flight, each)
                continue
            if not stage.is_region:
                run_step(flight, each)
            if each.in_order and each.key in flight.runtime.state.instances:
                _record_state(flight, each)


def _record_state(flight: Flight, step: Step) -> None:
    try:
        if flight.checkpoint is not None:
            flight.runtime.state.record_instance(flight.checkpoint, step.key)
    except Exception as error:
        raise flight.error(step.node, None, error) from error
