"""The shortcut that reads a batch of files with a few calls, which do not hold the GIL."""

import sys
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, Batch, read_only
from batonpipe_executor.lazy import LazyList, TableBatch, rows_of
from batonpipe_executor.planner.stages import Shortcut, ShortcutContext, ShortcutResult, Step

_BYTE = np.dtype(np.uint8)
_FILES_PER_TASK = 64
_LARGEST = 2**25  # Larger files are read alone, so that none keeps a shared block alive.


class Files(TableBatch):
    """`places` has each file's address and length, which is 0 if it has to be read alone."""

    __slots__ = ("places",)
    places: Array


class ReadTogether(Shortcut):
    """The shortcut of `readers.file`, whose dataset it knows."""

    name = "read-together"

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def __call__(self, context: ShortcutContext) -> Generator[Any, None, ShortcutResult | None]:
        from ...kernels.files import read_files

        (step,), size = self.steps, context.size
        dataset: Any
        dataset, items = context.items(step)
        if dataset.is_remote:
            return None
        places = np.zeros((size, 2), np.int64)
        blocks: list[Any] = [None] * size

        def being_read(part: slice) -> int:
            done = np.flatnonzero(places[part, 1])
            return int(min(part.start + (done[-1] + 1 if len(done) else 0), part.stop - 1))

        def read(part: slice) -> None:
            paths, limit = dataset.paths(items[part].tolist()), min(dataset.limit, _LARGEST)
            blocks[part], seconds = read_files(paths, limit, places[part], context.host.scratch)
            dataset.note_time(seconds / (part.stop - part.start))

        def content(index: int) -> Array:
            address, length = places[index].tolist()
            return blocks[index][address - blocks[index].ctypes.data :][:length]

        yield from context.read_in_parts(step, _FILES_PER_TASK, read, being_read)
        lengths, labels = rows_of(places[:, 1:], tuple), Batch(read_only(dataset.labels[items]))
        files = Files(LazyList(size, content), lengths, _BYTE)
        files.places = places
        return ShortcutResult(
            np.flatnonzero(places[:, 1] == 0).tolist(),
            dict(zip(step.outputs, (lengths, labels.shapes), strict=True)),
            dict(zip(step.outputs, (_BYTE, labels.dtype), strict=True)),
            dict(zip(step.outputs, (files, labels), strict=True)),
        )


TRAITS: Any = {"shortcut": ReadTogether} if sys.platform == "linux" and sys.maxsize > 2**32 else {}
