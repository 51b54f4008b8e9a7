"""Puts a batch's samples into one buffer, rendering those that are deferred on the way."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from .batch import Array, Batch
from .deferred import Deferred, Renderer, RenderError
from .errors import OperatorError
from .flight import Flight
from .memory import Buffer, PackedBatch
from .scheduler import Wave

# Few enough that what they decode is still in the core's cache when the next kernel reads it.
_RENDERED_PER_TASK = 4
_WORTH_SHARING_BYTES = 1 << 20


def chunks(flight: Flight, longest: int) -> list[range]:
    """Split the batch finely enough that all threads stay busy to its end."""
    length = max(1, min(longest, flight.size // (4 * max(1, flight.runtime.threads))))
    return [range(i, min(i + length, flight.size)) for i in range(0, flight.size, length)]


def run_chunks(work: Sequence[Callable[[], None]], flight: Flight) -> Iterator[Wave]:
    """Run all the work, then raise the failure that a single thread would have met first."""
    errors: list[OperatorError] = []

    def attempt(task: Callable[[], None]) -> None:
        try:
            task()
        except OperatorError as error:
            errors.append(error)

    yield Wave([partial(attempt, task) for task in work])
    if errors:
        keys = list(flight.records)
        raise min(errors, key=lambda error: (keys.index(error.operator or ""), error.sample or 0))


def is_deferred(batch: Batch) -> bool:
    parts = batch.arrays if batch.dense is None else [batch.dense]
    return any(isinstance(part, Deferred) for part in parts)


def pack(flight: Flight, slot: int, batch: Batch) -> Iterator[Wave]:
    """Store a packed form of `batch` in the slot, sharing the work among threads if it is large."""
    buffer = _allocate(flight, slot, batch)
    if batch.xp is np and (is_deferred(batch) or buffer.flat.nbytes >= _WORTH_SHARING_BYTES):
        items, into = batch.arrays, buffer.arrays()
        work = [
            partial(
                _fill, flight, slot, items[part.start : part.stop], into[part.start : part.stop]
            )
            for part in chunks(flight, _RENDERED_PER_TASK)
        ]
        yield from run_chunks(work, flight)
    else:
        _fill_whole(flight, slot, batch, buffer)
    flight.values[slot] = PackedBatch(buffer, batch.layout, batch.xp)


def pack_now(flight: Flight, slot: int, batch: Batch) -> PackedBatch:
    """A packed form of `batch`, made in the calling thread."""
    if isinstance(batch, PackedBatch):
        return batch
    buffer = _allocate(flight, slot, batch)
    _fill_whole(flight, slot, batch, buffer)
    return PackedBatch(buffer, batch.layout, batch.xp)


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
    if batch.dense is None:
        _fill(flight, slot, batch.arrays, buffer.arrays())
    else:
        _fill(flight, slot, [batch.dense], [buffer.dense()])


def _fill(flight: Flight, slot: int, items: Sequence[Array], into: Sequence[Array]) -> None:
    plan = flight.runtime.plan
    try:
        Renderer(flight.space(plan.is_on_device(slot))).fill(items, into)
    except RenderError as failure:
        error = flight.render_error(failure, plan.producers[slot].node)
        raise error from error.__cause__
