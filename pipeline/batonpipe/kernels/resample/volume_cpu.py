"""The CPU kernel that resizes a volume in one pass over its memory.

Each slice is resized once, into a ring of those that the filter in depth spans. All work is on
floats in rows with spare room, so one compiled kernel serves every type, and vectors may overrun.
"""

from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ..common.jit import inner_jit, jit
from ..common.simd import add_scaled, copy_bytes, pointer_to, store, transpose, vectors_of
from ..common.tables import NEAREST_ROW
from .resample_cpu import filter_row
from .taps import tap_tables
from .unscaled_cpu import take_pixels

_WIDE = 32
_zeros, _load = vectors_of(_WIDE)
_, _load4 = vectors_of(4)
_TYPES = ("float32", "uint8", "uint16", "int16")
_FLOATS, _BYTES, _WORDS, _SIGNED_WORDS = range(4)
_REAL = np.float32(0)


def resample_volume(source: Array, target: Array, axes: Array) -> None:
    """Resize a DHWC volume whose rows are contiguous. `axes` has depth, height and width."""
    firsts, weights = tap_tables(axes)
    (_, height, width, channels), counts = source.shape, axes["count"].tolist()
    if source.dtype == target.dtype and (axes["filter"] <= NEAREST_ROW).all():
        nearest = [firsts[at:][:n] for at, n in zip(axes["firsts"], counts, strict=True)]
        take_pixels(source, nearest, target)
        return
    pitch, out_pitch = (((n + 4) * channels // _WIDE + 2) * _WIDE for n in (width, counts[2]))
    slices = int(axes["taps"][0]) * (counts[1] + 3) + 1
    scratch = np.zeros((height + 8) * pitch + slices * out_pitch + 16, np.float32)
    _resample(
        (source.ctypes.data, *source.strides[:2], _TYPES.index(source.dtype.name)),
        (target.ctypes.data, target.itemsize, _TYPES.index(target.dtype.name)),
        (channels, 4 * pitch, 4 * out_pitch, (scratch.ctypes.data + 63) & -64),
        axes,
        (firsts.ctypes.data, weights.ctypes.data),
    )


@inner_jit
def _read(row: int, source: int, length: int, kind: int) -> None:
    """Read a row as floats. The last vector overlaps the one before, so none reads past the end."""
    if kind == _FLOATS:
        copy_bytes(row, source, 4 * length)
        return
    if length < _WIDE:
        copy_bytes(row + 4 * _WIDE, source, length if kind == _BYTES else 2 * length)
        source, length = row + 4 * _WIDE, _WIDE
    for block in range(0, length, _WIDE):
        x = min(block, length - _WIDE)
        if kind == _BYTES:
            store(row, x, _load(source, x, np.uint8(0)))
        elif kind == _WORDS:
            store(row, x, _load(source, x, np.uint16(0)))
        else:
            store(row, x, _load(source, x, np.int16(0)))


@inner_jit
def _write(target: int, line: int, length: int, kind: int) -> None:
    values = pointer_to(line, _REAL)
    if kind == _FLOATS:
        copy_bytes(target, line, 4 * length)
    elif kind == _BYTES:
        levels = pointer_to(target, np.uint8(0))
        for x in range(length):
            levels[x] = np.int32(min(max(np.rint(values[x]), _REAL), np.float32(255)))
    else:
        words, low = pointer_to(target, np.uint16(0)), np.float32(0 if kind == _WORDS else -32768)
        for x in range(length):
            words[x] = np.int32(min(max(np.rint(values[x]), low), low + np.float32(65535)))


@inner_jit
def _blend(line: int, length: int, rows: Any, first: int, weights: Any, taps: int) -> None:
    """Blend rows of the ring `rows`, which is an address, the bytes per row and a row count."""
    start, stride, count = rows
    for x in range(0, length, _WIDE):
        totals, row = _zeros(), first
        for tap in range(taps):
            totals = add_scaled(totals, _load(start + row * stride, x, _REAL), weights[tap])
            row = row + 1 if row + 1 < count else 0
        store(line, x, totals)


@inner_jit
def _taps(axis: Any, tables: Any, index: int) -> Any:
    """Return the first source pixels and the weights, from this output pixel on."""
    firsts = pointer_to(tables[0] + 4 * (axis.firsts + index), np.int32(0))
    return firsts, pointer_to(tables[1] + 4 * (axis.weights + index * axis.taps), _REAL)


@inner_jit
def _resize_slice(target: int, room: Any, down: Any, across: Any, tables: Any) -> None:
    """Resize a slice. With one channel, four rows go through `filter_row` as four channels."""
    channels, pitch, out_pitch, staged = room
    rows, length = staged + down.extent * pitch, across.extent * channels
    lefts, columns = _taps(across, tables, np.int64(0))
    together = 4 if channels == 1 else 1
    for y in range(0, down.count, together):
        for n in range(together):
            tops, weights = _taps(down, tables, y + n)
            ring = staged, pitch, down.extent
            _blend(rows + n * pitch, length, ring, np.int64(tops[0]), weights, down.taps)
        row, lanes, apart = rows, channels, 0
        if channels == 1:
            row, lanes, apart = rows + 4 * pitch, 4, out_pitch // 4
            for x in range(0, length, 4):
                a, b = _load4(rows, x, _REAL), _load4(rows + pitch, x, _REAL)
                c, d = _load4(rows + 2 * pitch, x, _REAL), _load4(rows + 3 * pitch, x, _REAL)
                a, b, c, d = transpose(a, b, c, d)
                store(row, 4 * x, a)
                store(row, 4 * x + 4, b)
                store(row, 4 * x + 8, c)
                store(row, 4 * x + 12, d)
        line = target + y * out_pitch
        filter_row(line, apart, row, lanes, across.count, across.taps, lefts, columns)


@jit
def _resample(source: Any, target: Any, room: Any, axes: Any, tables: Any) -> None:
    (origin, slice_stride, row_stride, kind), (into, size, out_kind) = source, target
    (channels, pitch, out_pitch, staged), deep, down, across = room, axes[0], axes[1], axes[2]
    line, length = staged + (down.extent + 8) * pitch, across.count * channels
    ring, sheet = line + out_pitch, (down.count + 3) * out_pitch
    held = -deep.taps  # This is the first slice that the ring holds.
    for z in range(deep.count):
        fronts, weights = _taps(deep, tables, z)
        front = np.int64(fronts[0])
        for layer in range(front, front + deep.taps):
            if not held <= layer < held + deep.taps:
                for y in range(down.extent):
                    at = origin + layer * slice_stride + y * row_stride
                    _read(staged + y * pitch, at, across.extent * channels, kind)
                _resize_slice(ring + layer % deep.taps * sheet, room, down, across, tables)
        held, oldest = front, front % deep.taps
        for y in range(down.count):
            rows = ring + y * out_pitch, sheet, deep.taps
            _blend(line, length, rows, oldest, weights, deep.taps)
            _write(into, line, length, out_kind)
            into += length * size
