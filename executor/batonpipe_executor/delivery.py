"""Turns a finished flight into what the user receives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from .checkpoint import Checkpoint
from .cursors import Draw
from .device import Device, Event
from .flight import Flight
from .iteration import IterationData
from .memory import Buffer, PackedBatch
from .operator import Dataset
from .skipping import SkippedSample
from .trace import Trace


@dataclass(frozen=True)
class Output:
    """`name` gives a sample's name. On a `device`, the output is finished once `ready` is."""

    buffer: Buffer
    layout: str
    device: Device | None
    name: Callable[[int], str]
    ready: Event | None = None


Presenter: TypeAlias = Callable[[list[Output]], tuple[Any, ...]]


def deliver(
    flight: Flight,
    present: Presenter,
    checkpoint: Checkpoint | None,
    skipped: tuple[SkippedSample, ...],
) -> IterationData:
    plan, state = flight.runtime.plan, flight.runtime.state
    if flight.device and flight.ready:
        flight.device.gpu.retired.append((flight.ready, flight.device.in_use))
        flight.device.gpu.make_room()
    outputs = []
    for port, slot in zip(plan.graph.outputs, plan.outputs, strict=True):
        batch = flight.values[slot]
        assert isinstance(batch, PackedBatch)
        device = flight.device.device if flight.device and plan.is_on_device(slot) else None
        readers = plan.graph.readers_of(port.node)
        origin = (state.datasets[readers[0]], flight.draws[readers[0]]) if readers else None
        name = partial(_sample_name, origin)
        outputs.append(Output(batch.buffer, batch.layout, device, name, flight.ready))
    presented = present(outputs)
    flight.values.clear()
    for record in flight.records.values():
        record.memos = []  # A trace that is kept must not keep a cache alive.
    return IterationData(
        index=flight.index,
        epoch=flight.draw.epoch,
        outputs=presented,
        trace=Trace(plan.headings, flight.records, flight.rows),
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
