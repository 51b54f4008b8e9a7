"""A batch of ordinary JPEGs as tables, whose rows are decoded and resampled a few to a call."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array, Batch
from batonpipe_executor.deferred import Preparable, Renderer
from batonpipe_executor.trace import Record

from ..types import BGR
from .encoded import Encoded, codec, open_image
from .header import reductions

_UINT8 = np.dtype(np.uint8)


@dataclass
class Sources:
    """The files, which of them can be rows, and their sizes as windows. `kept` is from a cache."""

    files: list[Array]
    arguments: Mapping[str, Any]
    usable: Array
    whole: Array
    places: Array
    """The address and length of each file, or of its kept pixels."""
    is_progressive: Array | None = None
    reductions: Array | None = None
    kept: list[Array | None] | None = None

    @classmethod
    def open(cls, batch: Batch, arguments: Mapping[str, Any], record: Record) -> "Sources | None":
        files = batch.arrays
        if batch.dtype != _UINT8 or files[0].ndim != 1 or codec("libjpeg").load() is None:
            return None
        places = np.array([(_address(f), f.size * (f.strides == (1,))) for f in files], np.int64)
        whole = np.ones((len(files), 4), np.int64) * (0, 0, 1, 1)
        if arguments["cache_size"] or arguments["cache_policy"] != "score":
            if not record.memos:
                return None
            from ..kernels.digest import digests

            # Misses take the steps as written, which fill the cache.
            kept = record.memos[0].get_kept(digests(places))
            usable = np.array([each is not None for each in kept])
            if usable.any():
                whole[usable, 2:] = [each.shape[:2] for each in kept if each is not None]
                places[usable, 0] = [_address(each) for each in kept if each is not None]
            return cls(files, arguments, usable, whole, places, kept=kept)
        sizes, usable, is_progressive = codec("jpeg").plain_headers(
            files, places, arguments["adjust_orientation"]
        )
        usable &= sizes.prod(axis=1) <= min(arguments["max_pixels"], 2**62)
        factors = np.ones(len(files), np.int64)
        if (min_size := arguments["min_size"]) is not None:
            factors, sizes = reductions(sizes, min_size)
            usable &= min_size > 0
        whole[usable, 2:] = sizes[usable]
        return cls(files, arguments, usable, whole, places, is_progressive, factors)


def _address(array: Array) -> int:
    address: int = array.ctypes.data
    return address


class Tables:
    """For the files at `indices`, the windows to decode, and the resampler's three tables."""

    def __init__(
        self,
        sources: Sources,
        indices: list[int],
        windows: Array,
        resampling: tuple[Array, Array, Array],
        resampler: Record,
    ) -> None:
        self.sources, self.indices, self.windows, self.resampler = (
            sources,
            indices,
            windows,
            resampler,
        )
        self.jobs, self.axes, self.affine = resampling
        self.decodes = None
        places, widths = sources.places[indices], sources.whole[indices, 3]
        if sources.is_progressive is None or sources.reductions is None:
            self.jobs["source"] = places[:, 0] + 3 * (windows[:, 0] * widths + windows[:, 1])
            self.jobs["source_row"] = 3 * widths
            return
        libjpeg, arguments = codec("libjpeg"), sources.arguments
        table = np.zeros((len(indices), len(libjpeg.JOB)), np.int64)
        table[:, :2], table[:, 2:6] = places, windows
        self.decodes = decodes = table.view(libjpeg.JOB)[:, 0]
        decodes["margin"] = np.where(sources.is_progressive[indices], widths, libjpeg.MARGIN)
        decodes["space"] = libjpeg.BGR if arguments["output_type"] is BGR else libjpeg.RGB
        decodes["reduction"] = sources.reductions[indices]
        decodes["fast"] = arguments["use_fast_idct"]
        self.jobs["source_row"] = 3 * windows[:, 3]


@dataclass(slots=True, eq=False)
class Row(Preparable):
    tables: Tables
    number: int

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        (task,) = cls.prepare(items, list(map(_address, into)), [range(len(items))], 1, renderer)
        task()

    @classmethod
    def prepare(
        cls,
        items: Sequence[Any],
        addresses: Sequence[int],
        parts: Sequence[range],
        threads: int,
        renderer: Renderer,
    ) -> list[Callable[[], None]]:
        from ..kernels import resample_cpu as resampler

        libjpeg = codec("libjpeg")
        tables, numbers = items[0].tables, np.array([item.number for item in items])
        jobs, axes = tables.jobs.take(numbers), tables.axes.take(numbers, axis=0)
        jobs["target"] = addresses
        groups = [axes[part.start : part.stop].reshape(-1) for part in parts]
        decodes, most = None, 0
        if tables.decodes is not None:  # The rows of a part lie one after another in its memory.
            decodes = tables.decodes.take(numbers)
            edges = [0, *np.cumsum(3 * decodes["height"] * decodes["width"]).tolist()]
            starts = [edges[number] - edges[part.start] for part in parts for number in part]
            jobs["source"] = decodes["target"] = starts
            most = max(edges[part.stop] - edges[part.start] for part in parts)
        first = resampler.scratch_for(jobs, *groups)
        benches = []
        for _ in range(min(threads, len(parts))):
            pixels, rows = (
                renderer.scratch(most),
                None if decodes is None else libjpeg.scratch_for(decodes),
            )
            benches.append(
                (pixels, _address(pixels) if most else 0, rows, tuple(map(np.zeros_like, first)))
            )
        types, table = resampler.type_arguments(_UINT8, items[0].dtype), libjpeg.load().table
        decoder = items[0].origin.record

        def run(part: range, own_decodes: Array | None, own_jobs: Array, own_axes: Array) -> None:
            pixels, base, rows, scratch = bench = benches.pop()
            try:
                start = time.perf_counter()
                if own_decodes is not None and libjpeg.decode_all(table, own_decodes, rows, base):
                    for offset in np.flatnonzero(own_decodes["problem"]).tolist():
                        _decode_alone(items[part[offset]], pixels[starts[part[offset]] :], renderer)
                middle = time.perf_counter()
                resampler.resample_all(own_jobs, own_axes, tables.affine, base, *scratch, *types)
                renderer.charge(decoder, start, middle)
                renderer.charge(tables.resampler, middle, time.perf_counter())
            finally:
                benches.append(bench)

        cuts = [slice(part.start, part.stop) for part in parts]
        return [
            partial(run, part, None if decodes is None else decodes[cut], jobs[cut], group)
            for part, cut, group in zip(parts, cuts, groups, strict=True)
        ]


def _decode_alone(row: Row, pixels: Array, renderer: Renderer) -> None:
    """The ordinary decoder either gets further, or says what is wrong with the file."""
    tables, given = row.tables, row.tables.sources.arguments
    top, left, height, width = tables.windows[row.number].tolist()
    data = tables.sources.files[tables.indices[row.number]]
    how = given["output_type"], _UINT8, False, given["use_fast_idct"], False, given["max_pixels"]
    request = open_image(data, *how, given["min_size"]).request
    part = Encoded((height, width, 3), _UINT8, request, top, left, origin=row.origin)
    Encoded.render([part], [pixels[: 3 * height * width].reshape(part.shape)], renderer)
