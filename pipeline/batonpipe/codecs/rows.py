"""A batch of ordinary JPEGs as tables, whose rows are decoded and resampled a few to a call."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array, Batch
from batonpipe_executor.deferred import Deferred, Renderer
from batonpipe_executor.trace import Record

from ..types import BGR
from .encoded import Encoded, codec, open_image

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
        whole[usable, 2:] = sizes[usable]
        return cls(files, arguments, usable, whole, places, is_progressive)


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
        if sources.is_progressive is None:
            self.jobs["source"] = places[:, 0] + 3 * (windows[:, 0] * widths + windows[:, 1])
            self.jobs["source_row"] = 3 * widths
            return
        libjpeg, arguments = codec("libjpeg"), sources.arguments
        table = np.zeros((len(indices), len(libjpeg.JOB)), np.int64)
        table[:, :2], table[:, 2:6] = places, windows
        self.decodes = decodes = table.view(libjpeg.JOB)[:, 0]
        decodes["margin"] = np.where(sources.is_progressive[indices], widths, libjpeg.MARGIN)
        decodes["space"] = libjpeg.BGR if arguments["output_type"] is BGR else libjpeg.RGB
        decodes["fast"] = arguments["use_fast_idct"]
        self.jobs["source_row"] = 3 * windows[:, 3]
        self.lengths = (3 * windows[:, 2] * windows[:, 3]).tolist()


@dataclass(slots=True, eq=False)
class Row(Deferred):
    tables: Tables
    number: int

    @classmethod
    def render(cls, items: Sequence[Any], into: Sequence[Array], renderer: Renderer) -> None:
        from ..kernels.resample_cpu import resample, type_arguments

        tables, numbers = items[0].tables, np.array([item.number for item in items])
        jobs = tables.jobs.take(numbers)
        jobs["target"] = [_address(target) for target in into]
        if tables.decodes is not None:
            lengths = (tables.lengths[item.number] for item in items)
            *starts, total = itertools.accumulate(lengths, initial=0)
            pixels = renderer.scratch(total)
            decodes, base = tables.decodes.take(numbers), _address(pixels)
            jobs["source"] = decodes["target"] = [base + start for start in starts]
            codec("libjpeg").load().run(decodes)
            for item, start, problem in zip(
                items, starts, decodes["problem"].tolist(), strict=True
            ):
                if problem:
                    _decode_alone(item, pixels[start:], renderer)
        start = time.perf_counter()
        axes = tables.axes.take(numbers, axis=0).reshape(-1)
        resample(jobs, axes, tables.affine, *type_arguments(_UINT8, items[0].dtype))
        renderer.charge(tables.resampler, start, time.perf_counter())


def _decode_alone(row: Row, pixels: Array, renderer: Renderer) -> None:
    """The ordinary decoder either gets further, or says what is wrong with the file."""
    tables, given = row.tables, row.tables.sources.arguments
    top, left, height, width = tables.windows[row.number].tolist()
    data = tables.sources.files[tables.indices[row.number]]
    how = given["output_type"], _UINT8, False, given["use_fast_idct"], False, given["max_pixels"]
    request = open_image(data, *how).request
    part = Encoded((height, width, 3), _UINT8, request, top, left, origin=row.origin)
    Encoded.render([part], [pixels[: 3 * height * width].reshape(part.shape)], renderer)
