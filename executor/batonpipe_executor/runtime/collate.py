"""Packs a batch's samples into one buffer, and packs them again when bad ones have dropped out.

Lazy samples are rendered straight into that buffer, so packing is where most pixels are computed.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np

from ..data.batch import Array, Batch
from ..data.buffers import Buffer, PackedBatch
from ..lazy import LazyArray, Renderer, RenderError, TableBatch, Task
from ..skipping import NothingLeftError
from .iteration_state import IterationState
from .scheduler import TaskGroup

_WORTH_SHARING_BYTES = 1 << 20
_SMALL_BYTES = 1 << 16


def has_lazy_samples(batch: Batch) -> bool:
    if isinstance(batch, PackedBatch) or batch.dense is not None:
        return isinstance(batch.dense, LazyArray)
    return any(issubclass(kind, LazyArray) for kind in set(map(type, batch.arrays)))


def pack(iteration: IterationState, slot: int) -> Iterator[TaskGroup]:
    """Pack the slot's batch, and share the work among the threads if there is much of it.

    A sample that cannot be rendered is noted as bad, and its part of the buffer is left unwritten.
    """
    batch = iteration.values[slot]
    buffer = _allocate(iteration, slot, batch)
    # A dense batch is copied by one call, which takes far less than a task for each few samples.
    least = _WORTH_SHARING_BYTES * (8 if isinstance(batch.dense, np.ndarray) else 1)
    if isinstance(batch, TableBatch) or (
        batch.xp is np and (buffer.flat.nbytes >= least or has_lazy_samples(batch))
    ):
        yield _filling_tasks(iteration, slot, batch, buffer)
    else:
        _fill_whole(iteration, slot, batch, buffer)
    iteration.values[slot] = PackedBatch(buffer, batch.layout, batch.xp)


def pack_now(iteration: IterationState, slot: int, batch: Batch) -> PackedBatch:
    """Return the batch in packed form, doing any work in the calling thread."""
    if isinstance(batch, PackedBatch):
        return batch
    buffer = _allocate(iteration, slot, batch)
    _fill_whole(iteration, slot, batch, buffer)
    return PackedBatch(buffer, batch.layout, batch.xp)


def drop_or_replace(iteration: IterationState) -> None:
    """Close the gaps that bad samples leave or, under `on_error="replace"`, fill them."""
    if not iteration.failures and iteration.substitute is None:
        return
    iteration.drop_failed()
    if not iteration.rows:
        raise NothingLeftError
    if iteration.runtime.settings.on_error == "replace" and iteration.size < iteration.full_size:
        # Each good sample goes back to its own row, and the good ones take turns in the gaps.
        own = {row: index for index, row in enumerate(iteration.rows)}
        spares, rows = itertools.cycle(own.values()), range(iteration.full_size)
        indices = [own[row] if row in own else next(spares) for row in rows]
        iteration.select(indices, [row not in own for row in rows])
    if iteration.needs_packing:
        with iteration.device.active() if iteration.device else nullcontext():
            for slot, batch in iteration.values.items():
                if not iteration.runtime.plan.producers[slot].guard:
                    iteration.values[slot] = pack_now(iteration, slot, batch)
        iteration.needs_packing = False


def host_arrays(iteration: IterationState, slot: int, batch: Batch) -> list[Array]:
    """Return the samples on the host. A copy from the device counts towards no operator's time."""
    if iteration.device is None or not iteration.runtime.plan.is_on_device(slot):
        return list(batch.arrays)
    with iteration.device.active():
        packed = pack_now(iteration, slot, batch)
        iteration.device.record = None
        return iteration.device.download(packed.buffer).arrays()


def _allocate(iteration: IterationState, slot: int, batch: Batch) -> Buffer:
    plan = iteration.runtime.plan
    try:
        if iteration.device and slot in plan.uploaded:
            return iteration.device.empty_pinned(batch.shapes, batch.dtype)
        return iteration.space(plan.is_on_device(slot)).empty(batch.shapes, batch.dtype)
    except MemoryError as error:
        cause = MemoryError(f"{error}. Check its sizes, or lower the batch size.")
        raise iteration.error(plan.producers[slot].node, None, cause) from error


def _filling_tasks(iteration: IterationState, slot: int, batch: Batch, buffer: Buffer) -> TaskGroup:
    targets, runtime = functools.cache(buffer.arrays), iteration.runtime

    def fill(chunk: Sequence[int]) -> None:
        _fill(iteration, slot, batch.arrays, targets(), chunk)

    def run(task: Task) -> bool | None:
        iteration.check_not_cancelled()
        with iteration.working_on(runtime.plan.producers[slot].node):
            return task()

    rest, table_tasks = list(range(len(batch))), list[Task]()
    if isinstance(batch, TableBatch):
        renderer = Renderer(iteration.space(batch.xp is not np))
        if prepared := batch.prepare(buffer, renderer, fill):
            rest = sorted(batch.samples.assigned)
            table_tasks = [partial(run, each) for each in prepared]
    others = runtime.chunker.tasks(fill, rest, slot) if batch.xp is np else [partial(fill, rest)]
    return TaskGroup([*others, *table_tasks], bulk=bool(table_tasks))


def _fill_whole(iteration: IterationState, slot: int, batch: Batch, buffer: Buffer) -> None:
    if batch.xp is np and isinstance(batch.dense, np.ndarray):
        buffer.flat.reshape(batch.dense.shape)[...] = batch.dense
    elif batch.xp is np and buffer.flat.nbytes < _SMALL_BYTES and not has_lazy_samples(batch):
        np.concatenate(list(batch.arrays), axis=None, out=buffer.flat)
    elif batch.dense is None:
        _fill(iteration, slot, batch.arrays, buffer.arrays(), range(len(batch)))
    else:
        _fill(iteration, slot, [batch.dense], [buffer.dense()], [0])


def _fill(
    iteration: IterationState,
    slot: int,
    samples: Sequence[Array],
    targets: Sequence[Array],
    chunk: Sequence[int],
) -> None:
    """Render or copy these samples into their targets, going on without those that fail."""
    iteration.check_not_cancelled()
    plan, rows = iteration.runtime.plan, iteration.rows
    renderer, node = Renderer(iteration.space(plan.is_on_device(slot))), plan.producers[slot].node
    while chunk:
        try:
            with iteration.working_on(node, [rows[index] for index in chunk]):
                renderer.fill([samples[i] for i in chunk], [targets[i] for i in chunk])
            return
        except RenderError as failure:
            iteration.fail_to_render(failure, node)
            chunk = [index for index in chunk if rows[index] not in iteration.failures]
