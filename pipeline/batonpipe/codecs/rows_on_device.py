"""Renders a batch of rows on the device: the decoders in their streams, then one launch."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from batonpipe_executor.data.batch import Array, DType
from batonpipe_executor.device.streams import DeviceSpace
from batonpipe_executor.lazy import LazyList, Renderer

from ..kernels.resampled import run_tables
from ..types import BGR
from .card import CPU, NAMES, Card, Jpegs
from .encoded import codec
from .rows import Tables

_UINT8 = np.dtype(np.uint8)
_TASKS_PER_THREAD = 2


def render(
    tables: Tables, dtype: DType, renderer: Renderer, redo: Callable[[Sequence[int]], None]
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


def _decode(tables: Tables, decodes: Array, space: DeviceSpace) -> None:
    """Decode the windows, and tell the resampler's jobs where they are."""
    sources, jobs, given = tables.sources, tables.jobs, tables.sources.arguments
    assert sources.is_progressive is not None
    chosen, decoders = np.flatnonzero(decodes["reduction"] == 1), np.full(len(jobs), CPU)
    indices = tables.indices[chosen]
    jpegs = Jpegs(
        LazyList(len(indices), lambda number: sources.files[indices.item(number)]),
        *(sources.places[indices, 1], sources.sizes[indices], tables.windows[chosen]),
        *(sources.is_progressive[indices], given["output_type"] is BGR),
    )
    placed = space.gpu.attached(Card).decode(space, jpegs, given["hw_decoder_load"])
    decoders[chosen], jobs["source"][chosen], jobs["source_row"][chosen] = placed
    if len(rest := np.flatnonzero(decoders == CPU)):
        own = decodes[rest]
        jobs["source"][rest], jobs["source_row"][rest] = _on_host(own, space), 3 * own["width"]
        decodes["problem"][rest] = own["problem"]
    rows = map(tables.rows.__getitem__, tables.indices.tolist())
    tables.decoder.note_rows("decoder", zip(rows, NAMES[decoders], strict=True))


def _on_host(decodes: Array, space: DeviceSpace) -> Array:
    """Decode into pinned memory and upload it. Returns the addresses on the device."""
    lengths = 3 * decodes["height"] * decodes["width"]
    pinned, starts = (
        space.empty_pinned([(int(lengths.sum()),)], _UINT8),
        np.cumsum(lengths) - lengths,
    )
    decodes["target"] = pinned.flat.ctypes.data + starts
    parts = np.array_split(decodes, min(_TASKS_PER_THREAD * space.gpu.threads or 1, len(decodes)))
    space.parallel([partial(codec("libjpeg").load().run, part) for part in parts])
    return space.address(space.upload(pinned).flat) + starts
