"""Turns a finished flight into what the user receives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from .checkpoint import Checkpoint
from .cursors import Draw
from .device import Device
from .flight import Flight
from .iteration import IterationData
from .memory import Buffer, PackedBatch
from .operator import Dataset
from .skipping import SkippedSample
from .trace import Trace


@dataclass(frozen=True)
class Output:
    """A finished output. `device` is None on the host, and `name` gives a sample's name."""

    buffer: Buffer
    layout: str
    device: Device | None
    name: Callable[[int], str]


Presenter: TypeAlias = Callable[[list[Output]], tuple[Any, ...]]


def deliver(
    flight: Flight,
    present: Presenter,
    checkpoint: Checkpoint | None,
    skipped: tuple[SkippedSample, ...],
) -> IterationData:
    plan, state = flight.runtime.plan, flight.runtime.state
    if flight.ready is not None:
        flight.ready.synchronize()
    outputs = []
    for port, slot in zip(plan.graph.outputs, plan.outputs, strict=True):
        batch = flight.values[slot]
        assert isinstance(batch, PackedBatch)
        device = None
        if flight.device and batch.buffer.lease and plan.is_on_device(slot):
            device = flight.device.device
            batch.buffer.lease.block.delivered = True
        readers = plan.graph.readers_of(port.node)
        origin = (state.datasets[readers[0]], flight.draws[readers[0]]) if readers else None
        outputs.append(Output(batch.buffer, batch.layout, device, partial(_sample_name, origin)))
    presented = present(outputs)
    flight.values.clear()
    for record in flight.records.values():
        record.memos = []  # A trace that is kept must not keep a cache alive.
    return IterationData(
        index=flight.index,
        epoch=flight.draw.epoch,
        outputs=presented,
        trace=Trace(plan.headings, flight.records),
        checkpoint=checkpoint,
        _draw=flight.draw,
        _rows=range(flight.size) if flight.size == flight.full_size else flight.rows,
        _source=partial(_item_source, state.datasets.get(state.leader)),
        skipped=skipped,
    )


def _item_source(dataset: Dataset | None, index: int) -> str | None:
    return None if dataset is None else dataset.source(index)


def _sample_name(origin: tuple[Dataset, Draw] | None, sample: int) -> str:
    if origin is None:
        return ""
    dataset, draw = origin
    return dataset.name(int(draw.indices[sample]))
