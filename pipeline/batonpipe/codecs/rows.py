"""A batch of ordinary JPEGs as tables, from which kernels decode and resample it."""

import ctypes
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.data.batch import Array, DType, Shape
from batonpipe_executor.data.buffers import Buffer, HostSpace
from batonpipe_executor.lazy import LazyArray, LazyList, Origin, Renderer, TableBatch
from batonpipe_executor.runtime.scheduler import Task
from batonpipe_executor.trace import OperatorRecord

from ..kernels.resampled import run_tables
from ..types import BGR
from .encoded import codec, open_image
from .plain import Sources

_UINT8 = np.dtype(np.uint8)
_ROWS_PER_THREAD = 2
_USUAL_SCRATCH = 1 << 21
_SHORTEST_TURN, _LONGEST_TURN = 2 * 10**6, 2 * 10**8  # ns. Cancelling waits for the end of one.
_WATCHFUL_TURN = 5 * 10**6


class Tables(NamedTuple):
    """For the files at `indices`, the windows to decode, and the resampler's three tables."""

    sources: Sources
    indices: Array
    windows: Array
    jobs: Array
    axes: Array
    affine: Array
    rows: Sequence[int]
    """Of the flight, by index."""
    decoder: OperatorRecord
    resampler: OperatorRecord
    comes_late: bool
    """Whether the next batch's files may arrive while this one is being decoded."""

    def window(self, number: int, origin: Origin | None) -> Any:
        """One row's pixels as the ordinary decoder gives them."""
        index, sources, given = self.indices.item(number), self.sources, self.sources.arguments
        top, left, height, width = self.windows[number].tolist()
        if sources.kept is not None:
            kept: Array = sources.kept[index]
            return kept[top : top + height, left : left + width]
        how = given["output_type"], _UINT8, False, given["use_fast_idct"], False
        image = open_image(
            sources.files[index],
            *how,
            given["max_pixels"],
            given["hw_decoder_load"],
            given["min_size"],
        )
        image.origin = origin
        return image.window((top, left), (height, width, 3))

    def decodes(self) -> Array | None:
        """The decoder's jobs, or None for kept pixels. It tells the resampler's jobs their rows."""
        sources, indices, windows, jobs = self.sources, self.indices, self.windows, self.jobs
        places, widths = sources.places[indices], sources.sizes[indices, 1]
        if sources.is_progressive is None:
            jobs["source"] = places[:, 0] + 3 * (windows[:, 0] * widths + windows[:, 1])
            jobs["source_row"] = 3 * widths
            return None
        libjpeg, given = codec("libjpeg"), sources.arguments
        space = libjpeg.BGR if given["output_type"] is BGR else libjpeg.RGB
        table = np.empty((len(indices), len(libjpeg.JOB)), np.int64)
        table[:, :2], table[:, 2:6] = places, windows
        table[:, 6] = np.where(sources.is_progressive[indices], widths, libjpeg.MARGIN)
        table[:, 7:] = space, given["use_fast_idct"], 1, 0, 0
        if sources.reductions is not None:
            table[:, 9] = sources.reductions[indices]
        jobs["source_row"] = 3 * windows[:, 3]
        return table.view(libjpeg.JOB)[:, 0]


@dataclass(slots=True, eq=False)
class Row(LazyArray):
    """One sample of `Rows` alone, which is needed only around bad files."""

    tables: Tables
    number: int

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        tables, numbers = items[0].tables, [item.number for item in items]
        sources = renderer.compute([tables.window(item.number, item.origin) for item in items])
        jobs, axes = tables.jobs[numbers], tables.axes[numbers]
        jobs["source"] = list(map(renderer.space.address, sources))
        jobs["source_row"] = [source.strides[0] for source in sources]
        jobs["target"] = list(map(renderer.space.address, into))
        with renderer.charging(tables.resampler):
            run_tables(jobs, axes.reshape(-1), tables.affine, _UINT8, into[0].dtype, renderer)


class Rows(TableBatch):
    __slots__ = ("_tables",)

    def __init__(
        self,
        tables: Tables,
        shapes: list[Shape],
        dtype: DType,
        layout: str,
        xp: Any,
        origin: Callable[[int], Origin],
    ) -> None:
        def row(index: int) -> Row:
            number = int(tables.indices.searchsorted(index))
            return Row(shapes[index], dtype, tables, number, origin=origin(index))

        super().__init__(LazyList(len(shapes), row), shapes, dtype, layout, xp)
        self._tables = tables

    def prepare(
        self, buffer: Buffer, renderer: Renderer, redo: Callable[[Sequence[int]], None]
    ) -> list[Task]:
        tables, libjpeg, space = self._tables, codec("libjpeg"), renderer.space
        tables.jobs["target"] = buffer.offsets()[tables.indices] + space.address(buffer.flat)
        if not isinstance(space, HostSpace):
            return [partial(codec("rows_on_device").render, tables, self.dtype, renderer, redo)]
        from ..kernels.files import CLOCK, libc
        from ..kernels.resample_cpu import resampler

        shared = tables.decodes(), libjpeg.load().table, tables.jobs, tables.axes, tables.affine
        addresses = [0 if each is None else each.ctypes.data for each in shared]
        count = len(tables.indices)
        kernels = libjpeg.decode_all.address, resampler(_UINT8, self.dtype).address, libc()[CLOCK]
        work = np.array([0, count, *addresses, *kernels], np.int64)

        # One thread soon looks up, to get the next batch ready while the others go on with this.
        others = min(space.threads - 1, count // _ROWS_PER_THREAD - 1)
        first = (_SHORTEST_TURN if others > 1 else _LONGEST_TURN, _LONGEST_TURN)
        first = (_WATCHFUL_TURN, _WATCHFUL_TURN) if tables.comes_late and others > 0 else first
        lengths = [first] + [(_LONGEST_TURN, _LONGEST_TURN)] * others
        alive = shared, buffer
        return [_Turns(work, each, tables, space, redo, alive) for each in lengths]


class _Turns:
    """One thread's task. After a kernel the caches are cold and Python slow, so it does little."""

    def __init__(
        self,
        work: Array,
        nanoseconds: tuple[int, int],
        tables: Tables,
        space: HostSpace,
        redo: Callable[[Sequence[int]], None],
        alive: object,
    ) -> None:
        self._relay = relay = codec("relay")
        self._turn = relay.Turn(work=work.ctypes.data, nanoseconds=nanoseconds[0], row=-1)
        self._longest = nanoseconds[1]
        self._tables, self._space, self._redo = tables, space, redo
        self._alive = [None, work, alive]
        self._grow(_USUAL_SCRATCH)

    def _grow(self, room: int) -> None:
        self._alive[0] = scratch = self._space.scratch(room)
        self._turn.scratch, self._turn.room = scratch.ctypes.data, room

    def __call__(self) -> bool:
        start, relay, turn, tables = time.perf_counter(), self._relay, self._turn, self._tables
        while (outcome := relay.relay.call(ctypes.addressof(turn))) > 0:
            self._grow(outcome)
        end = time.perf_counter()
        tables.decoder.add_span(start, end, turn.decoding * 1e-9)
        tables.resampler.add_span(start, end, turn.resampling * 1e-9)
        if outcome == relay.FINISHED:
            self._alive.clear()
            return False
        if outcome == relay.BAD_ROW:  # Pillow may get further, or else says what is wrong.
            self._redo([tables.indices.item(turn.row)])
        turn.decoding, turn.resampling, turn.row = 0, 0, -1
        turn.nanoseconds = min(4 * turn.nanoseconds, self._longest)
        return True
