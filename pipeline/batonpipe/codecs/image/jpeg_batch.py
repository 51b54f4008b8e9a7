"""A batch of ordinary JPEGs as tables, from which kernels decode and resample it."""

import ctypes
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batonpipe_executor.api.data import (
    Array,
    Batch,
    Buffer,
    DeviceSpace,
    DType,
    HostSpace,
    LazyArray,
    LazyList,
    Origin,
    Renderer,
    Shape,
    TableBatch,
    Task,
)
from batonpipe_executor.api.operators import OperatorRecord

from ...kernels.resample.resampled import run_tables
from ...types import BGR
from .encoded import DecodeOptions, codec, open_image
from .gpu_jpeg import CPU, NAMES, GpuJpegDecoders, Jpegs
from .header import reductions

_ROWS_PER_THREAD = 2
_USUAL_SCRATCH = 1 << 21
# These are nanoseconds. Cancelling has to wait for the end of a call.
_SHORTEST_CALL, _LONGEST_CALL = 2 * 10**6, 2 * 10**8
_POLLING_CALL = 5 * 10**6
_TASKS_PER_THREAD = 2
_UINT8 = np.dtype(np.uint8)


@dataclass
class JpegFiles:
    files: Sequence[Array]
    arguments: Mapping[str, Any]
    sizes: Array
    """These are heights and widths, which are 0 for a file that needs the ordinary decoder."""
    places: Array
    """This holds the address and length of each file, or the address of its cached pixels."""
    is_progressive: Array | None = None
    reductions: Array | None = None
    kept: list[Array | None] | None = None

    @classmethod
    def open(
        cls, batch: Batch, arguments: Mapping[str, Any], record: OperatorRecord
    ) -> "JpegFiles | None":
        files, places = batch.arrays, getattr(batch, "places", None)
        if batch.dtype != np.uint8 or codec("libjpeg").load() is None:
            return None
        if places is None:
            places = np.array([(f.ctypes.data, f.size * (f.strides == (1,))) for f in files], "i8")
        if arguments["cache_size"] or arguments["cache_policy"] != "score":
            if not record.memos:
                return None
            from ...kernels.io.checksums import digests

            # Cache misses go through the ordinary operators, which fill the cache.
            kept, places = record.memos[0].get_kept(digests(places))
            return cls(files, arguments, places[:, 1:], places, kept=kept)
        sizes, is_progressive = codec("jpeg").plain_headers(
            files, places, arguments["adjust_orientation"]
        )
        sizes[sizes[:, 0] * sizes[:, 1] > min(arguments["max_pixels"], 2**62)] = 0
        factors = None
        if (min_size := arguments["min_size"]) is not None:
            factors, sizes = reductions(sizes * (min_size > 0), min_size)
        return cls(files, arguments, sizes, places, is_progressive, factors)


class JpegTables(NamedTuple):
    """The windows to decode from the files at `indices`, and the resampler's three tables."""

    sources: JpegFiles
    indices: Array
    windows: Array
    jobs: Array
    axes: Array
    affine: Array
    rows: Sequence[int]
    """This maps a file's index to its row in the iteration."""
    decoder: OperatorRecord
    resampler: OperatorRecord
    comes_late: bool
    """The next batch's files may arrive while this one is being decoded."""

    def window(self, number: int, origin: Origin | None) -> Any:
        """Return one row's pixels as the ordinary decoder gives them."""
        index, sources, given = self.indices.item(number), self.sources, self.sources.arguments
        top, left, height, width = self.windows[number].tolist()
        if sources.kept is not None:
            kept: Array = sources.kept[index]
            return kept[top : top + height, left : left + width]
        image = open_image(sources.files[index], DecodeOptions.among(given))
        image.origin = origin
        return image.window((top, left), (height, width, 3))

    def decodes(self) -> Array | None:
        """Set the resampler's source rows, and return the decoder's jobs, or None if cached."""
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
class JpegRow(LazyArray):
    """One sample of `JpegBatch` alone, which is needed only around bad files."""

    tables: JpegTables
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


class JpegBatch(TableBatch):
    __slots__ = ("_tables",)

    def __init__(
        self,
        tables: JpegTables,
        shapes: list[Shape],
        dtype: DType,
        layout: str,
        xp: Any,
        origin: Callable[[int], Origin],
    ) -> None:
        def row(index: int) -> JpegRow:
            number = int(tables.indices.searchsorted(index))
            return JpegRow(shapes[index], dtype, tables, number, origin=origin(index))

        super().__init__(LazyList(len(shapes), row), shapes, dtype, layout, xp)
        self._tables = tables

    def prepare(
        self, buffer: Buffer, renderer: Renderer, redo: Callable[[Sequence[int]], None]
    ) -> list[Task]:
        tables, libjpeg, space = self._tables, codec("libjpeg"), renderer.space
        tables.jobs["target"] = buffer.offsets()[tables.indices] + space.address(buffer.flat)
        if not isinstance(space, HostSpace):
            return [partial(_render_on_device, tables, self.dtype, renderer, redo)]
        from ...kernels.io.files import CLOCK, libc
        from ...kernels.resample.resample_cpu import resampler

        shared = tables.decodes(), libjpeg.load().table, tables.jobs, tables.axes, tables.affine
        addresses = [0 if each is None else each.ctypes.data for each in shared]
        count = len(tables.indices)
        kernels = libjpeg.decode_all.address, resampler(_UINT8, self.dtype).address, libc()[CLOCK]
        work = np.array([0, count, *addresses, *kernels], np.int64)

        # One thread returns early, to get the next batch ready while the others go on with this.
        others = min(space.threads - 1, count // _ROWS_PER_THREAD - 1)
        first = (_SHORTEST_CALL if others > 1 else _LONGEST_CALL, _LONGEST_CALL)
        first = (_POLLING_CALL, _POLLING_CALL) if tables.comes_late and others > 0 else first
        lengths = [first] + [(_LONGEST_CALL, _LONGEST_CALL)] * others
        alive = shared, buffer
        return [_DecodeTask(work, each, tables, space, redo, alive) for each in lengths]


class _DecodeTask:
    """One thread's task. After a kernel the caches are cold and Python slow, so it does little."""

    def __init__(
        self,
        work: Array,
        nanoseconds: tuple[int, int],
        tables: JpegTables,
        space: HostSpace,
        redo: Callable[[Sequence[int]], None],
        alive: object,
    ) -> None:
        self._kernel = kernel = codec("decode_resize")
        self._progress = kernel.DecodeProgress(
            work=work.ctypes.data, nanoseconds=nanoseconds[0], row=-1
        )
        self._longest = nanoseconds[1]
        self._tables, self._space, self._redo = tables, space, redo
        self._alive = [None, work, alive]
        self._grow(_USUAL_SCRATCH)

    def _grow(self, room: int) -> None:
        self._alive[0] = scratch = self._space.scratch(room)
        self._progress.scratch, self._progress.room = scratch.ctypes.data, room

    def __call__(self) -> bool:
        start = time.perf_counter()
        kernel, progress, tables = self._kernel, self._progress, self._tables
        while (outcome := kernel.decode_resize.call(ctypes.addressof(progress))) > 0:
            self._grow(outcome)
        end = time.perf_counter()
        tables.decoder.add_span(start, end, progress.decoding * 1e-9)
        tables.resampler.add_span(start, end, progress.resampling * 1e-9)
        if outcome == kernel.FINISHED:
            self._alive.clear()
            return False
        if outcome == kernel.BAD_ROW:  # Pillow may get further, or else says what is wrong.
            self._redo([tables.indices.item(progress.row)])
        progress.decoding, progress.resampling, progress.row = 0, 0, -1
        progress.nanoseconds = min(4 * progress.nanoseconds, self._longest)
        return True


def _render_on_device(
    tables: JpegTables, dtype: DType, renderer: Renderer, redo: Callable[[Sequence[int]], None]
) -> None:
    assert renderer.gpu is not None
    start, jobs, axes, bad = time.perf_counter(), tables.jobs, tables.axes, []
    if (decodes := tables.decodes()) is not None:
        with renderer.charging(tables.decoder):
            _decode(tables, decodes, renderer.gpu)
        if (is_bad := decodes["problem"] != 0).any():
            jobs, axes, bad = jobs[~is_bad], axes[~is_bad], tables.indices[is_bad].tolist()
    middle = time.perf_counter()
    if len(jobs):
        with renderer.charging(tables.resampler):
            run_tables(jobs, axes.reshape(-1), tables.affine, _UINT8, dtype, renderer)
    renderer.charge(tables.decoder, start, middle)
    renderer.charge(tables.resampler, middle, time.perf_counter())
    redo(bad)


def _decode(tables: JpegTables, decodes: Array, space: DeviceSpace) -> None:
    """Decode the windows, and tell the resampler's jobs where they are."""
    sources, jobs, given = tables.sources, tables.jobs, tables.sources.arguments
    assert sources.is_progressive is not None
    chosen, decoders = np.flatnonzero(decodes["reduction"] == 1), np.full(len(jobs), CPU)
    indices = tables.indices[chosen]
    jpegs = Jpegs(
        LazyList(len(indices), lambda number: sources.files[indices.item(number)]),
        lengths=sources.places[indices, 1],
        sizes=sources.sizes[indices],
        windows=tables.windows[chosen],
        is_progressive=sources.is_progressive[indices],
        is_bgr=given["output_type"] is BGR,
    )
    decoded = space.gpu.attached(GpuJpegDecoders).decode(space, jpegs, given["hw_decoder_load"])
    decoders[chosen], jobs["source"][chosen], jobs["source_row"][chosen] = decoded
    if len(rest := np.flatnonzero(decoders == CPU)):
        own = decodes[rest]
        jobs["source"][rest], jobs["source_row"][rest] = _on_host(own, space), 3 * own["width"]
        decodes["problem"][rest] = own["problem"]
    rows = map(tables.rows.__getitem__, tables.indices.tolist())
    tables.decoder.note_rows("decoder", zip(rows, NAMES[decoders], strict=True))


def _on_host(decodes: Array, space: DeviceSpace) -> Array:
    """Decode into pinned memory, upload it, and return the addresses on the device."""
    lengths = 3 * decodes["height"] * decodes["width"]
    pinned = space.empty_pinned([(int(lengths.sum()),)], _UINT8)
    starts = np.cumsum(lengths) - lengths
    decodes["target"] = pinned.flat.ctypes.data + starts
    parts = np.array_split(decodes, min(_TASKS_PER_THREAD * space.gpu.threads or 1, len(decodes)))
    space.parallel([partial(codec("libjpeg").load().run, part) for part in parts])
    return space.address(space.upload(pinned).flat) + starts
