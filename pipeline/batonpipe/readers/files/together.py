"""The shortcut that reads a batch of files with a few calls, which do not hold the GIL."""

import sys
import time
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array, Batch, read_only
from batonpipe_executor.chunking import chunks
from batonpipe_executor.columns import Column, Tabular, rows_of
from batonpipe_executor.flight import Flight
from batonpipe_executor.region import is_slow
from batonpipe_executor.scheduler import WAITING_THREADS, Wave, run_inline
from batonpipe_executor.steps import Done, Step

_BYTE = np.dtype(np.uint8)
_FILES_PER_TASK = 64
_LARGEST = 2**25  # Larger files are read alone, so that none keeps a shared block alive.


class Files(Tabular):
    """`places` has each file's address and length, which is 0 if it has to be read alone."""

    __slots__ = ("places",)
    places: Array


class ReadTogether:
    """For a dataset with `paths(indices)`, `labels`, `limit`, `is_remote` and `note_time`."""

    name = "read-together"

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def warm_up(self) -> None:
        """Its kernel is the first that is needed."""

    def __call__(self, flight: Flight) -> Generator[Wave, None, Done | None]:
        from ...kernels.files import read_files

        (step,), host, size = self.steps, flight.runtime.host, flight.size
        dataset: Any = flight.runtime.state.datasets[step.key]
        if dataset.is_remote:
            return None
        items, places = flight.draws[step.key].indices, np.zeros((size, 2), np.int64)
        blocks: list[Any] = [None] * size

        def row_being_read(part: slice, _: int) -> int:
            done = np.flatnonzero(places[part, 1])
            return flight.rows[part][: done[-1] + 2 if len(done) else 1][-1]

        def read(part: slice) -> None:
            start, paths = time.perf_counter(), dataset.paths(items[part].tolist())
            limit = min(dataset.limit, _LARGEST)
            try:
                with flight.working_on(step.node, Column(1, partial(row_being_read, part))):
                    blocks[part], seconds = read_files(paths, limit, places[part], host.scratch)
            except MemoryError as error:
                raise flight.error(step.node, None, error) from error
            dataset.note_time(seconds / (part.stop - part.start))
            end = time.perf_counter()
            flight.records[step.key].spans.append((start, end, end - start))

        def content(index: int) -> Array:
            address, length = places[index].tolist()
            return blocks[index][address - blocks[index].ctypes.data :][:length]

        waits = is_slow(flight, step)
        parts = chunks(flight, _FILES_PER_TASK, size, WAITING_THREADS if waits else 1)
        wave = Wave([partial(read, slice(part.start, part.stop)) for part in parts], waits=waits)
        if waits or len(parts) > 1:
            yield wave
        else:
            run_inline([wave])
        lengths, labels = rows_of(places[:, 1:], tuple), Batch(read_only(dataset.labels[items]))
        files = Files(Column(size, content), lengths, _BYTE)
        files.places = places
        return Done(
            np.flatnonzero(places[:, 1] == 0).tolist(),
            dict(zip(step.outputs, (lengths, labels.shapes), strict=True)),
            dict(zip(step.outputs, (_BYTE, labels.dtype), strict=True)),
            dict(zip(step.outputs, (files, labels), strict=True)),
        )


TRAITS: Any = {"shortcut": ReadTogether} if sys.platform == "linux" and sys.maxsize > 2**32 else {}
