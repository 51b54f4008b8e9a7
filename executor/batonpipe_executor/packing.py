"""Puts a batch's samples into one buffer, rendering those that are deferred on the way."""

import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial

import numpy as np

from .batch import Array, Batch
from .chunking import tasks_for
from .columns import Tabular
from .deferred import Deferred, Renderer, RenderError
from .flight import Flight
from .memory import Buffer, PackedBatch
from .scheduler import Task, Wave

_WORTH_SHARING_BYTES = 1 << 20
_SMALL_BYTES = 1 << 16


def is_deferred(batch: Batch) -> bool:
    if isinstance(batch, PackedBatch) or batch.dense is not None:
        return isinstance(batch.dense, Deferred)
    return any(issubclass(kind, Deferred) for kind in set(map(type, batch.arrays)))


def pack(flight: Flight, slot: int) -> Iterator[Wave]:
    """Pack the slot's batch, sharing the work among threads if it is large.

    A sample that cannot be rendered is noted in the flight, and its place is left unwritten.
    """
    batch = flight.values[slot]
    buffer = _allocate(flight, slot, batch)
    # One array is copied by one call, which takes far less than a task for each few samples.
    least = _WORTH_SHARING_BYTES * (8 if isinstance(batch.dense, np.ndarray) else 1)
    is_large = batch.xp is np and buffer.flat.nbytes >= least
    if isinstance(batch, Tabular) or is_large or (batch.xp is np and is_deferred(batch)):
        yield _wave(flight, slot, batch, buffer)
    else:
        _fill_whole(flight, slot, batch, buffer)
    flight.values[slot] = PackedBatch(buffer, batch.layout, batch.xp)


def _wave(flight: Flight, slot: int, batch: Batch, buffer: Buffer) -> Wave:
    into, node = functools.cache(buffer.arrays), flight.runtime.plan.producers[slot].node

    def fill(part: Sequence[int]) -> None:
        _fill(flight, slot, batch.arrays, into(), part)

    def run(task: Task) -> bool | None:
        if flight.cancelled:
            raise CancelledError
        try:
            with flight.working_on(node):
                return task()
        except MemoryError as error:
            raise flight.error(node, None, error) from error

    rest, tasks = list(range(len(batch))), list[Task]()
    if isinstance(batch, Tabular):
        renderer = Renderer(flight.space(batch.xp is not np))
        if prepared := batch.prepare(buffer, renderer, fill):
            rest, tasks = sorted(batch.column.assigned), [partial(run, each) for each in prepared]
    others = tasks_for(flight, fill, rest, slot) if batch.xp is np else [partial(fill, rest)]
    return Wave([*others, *tasks], bulk=bool(tasks))


def pack_now(flight: Flight, slot: int, batch: Batch) -> PackedBatch:
    """A packed form of `batch`, made in the calling thread."""
    if isinstance(batch, PackedBatch):
        return batch
    buffer = _allocate(flight, slot, batch)
    _fill_whole(flight, slot, batch, buffer)
    return PackedBatch(buffer, batch.layout, batch.xp)


def host_arrays(flight: Flight, slot: int, batch: Batch) -> list[Array]:
    """The samples on the host. A copy from the device counts for no operator."""
    if flight.device is None or not flight.runtime.plan.is_on_device(slot):
        return list(batch.arrays)
    with flight.device.active():
        packed = pack_now(flight, slot, batch)
        flight.device.record = None
        return flight.device.download(packed.buffer).arrays()


def _allocate(flight: Flight, slot: int, batch: Batch) -> Buffer:
    plan = flight.runtime.plan
    try:
        if flight.device and slot in plan.uploaded:
            return flight.device.empty_pinned(batch.shapes, batch.dtype)
        return flight.space(plan.is_on_device(slot)).empty(batch.shapes, batch.dtype)
    except MemoryError as error:
        cause = MemoryError(f"{error}. Check its sizes, or lower the batch size.")
        raise flight.error(plan.producers[slot].node, None, cause) from error


def _fill_whole(flight: Flight, slot: int, batch: Batch, buffer: Buffer) -> None:
    if batch.xp is np and isinstance(batch.dense, np.ndarray):
        buffer.flat.reshape(batch.dense.shape)[...] = batch.dense
    elif batch.xp is np and buffer.flat.nbytes < _SMALL_BYTES and not is_deferred(batch):
        np.concatenate(list(batch.arrays), axis=None, out=buffer.flat)
    elif batch.dense is None:
        _fill(flight, slot, batch.arrays, buffer.arrays(), range(len(batch)))
    else:
        _fill(flight, slot, [batch.dense], [buffer.dense()], [0])


def _fill(
    flight: Flight, slot: int, items: Sequence[Array], into: Sequence[Array], part: Sequence[int]
) -> None:
    if flight.cancelled:
        raise CancelledError
    plan, rows = flight.runtime.plan, flight.rows
    renderer, node = Renderer(flight.space(plan.is_on_device(slot))), plan.producers[slot].node
    while part:
        try:
            with flight.working_on(node, [rows[index] for index in part]):
                renderer.fill([items[index] for index in part], [into[index] for index in part])
            return
        except RenderError as failure:
            flight.fail_to_render(failure, node)
            part = [index for index in part if rows[index] not in flight.failures]
