"""The CPU kernel that resizes, mirrors, normalises, converts and transposes in one pass.

For each output row it blends source rows into floats, filters those horizontally, and finishes
them into the target. The two rows of floats in between stay in the first-level cache.
"""

import functools
import math
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array, DType

from .jit import inner_jit, jit
from .simd import add_scaled, pointer_to, prefetch, same_bits, store, transpose, vectors_of
from .taps import empty_tables, fill_tables

_WIDE = 32
_zeros_wide, _load_wide = vectors_of(_WIDE)
_zeros4, _load4 = vectors_of(4)

AS_FLOAT, AS_HALF, AS_INTEGER = range(3)


@functools.cache
def type_arguments(source: DType, target: DType) -> tuple[Any, ...]:
    """The last four arguments of `resample`. Numba lacks float16, so that is written as bits."""
    like, form = target.type(0), (AS_FLOAT, 0, 0)
    if target == np.float16:
        like, form = np.uint16(0), (AS_HALF, 0, 0)
    elif target.kind != "f":
        form = (AS_INTEGER, np.iinfo(target).min, np.iinfo(target).max)
    sizes = source.itemsize, target.itemsize
    return source.type(0), like, sizes, (form[0], np.float32(form[1]), np.float32(form[2]))


@inner_jit
def _blend_rows(
    row: int, source: int, stride: int, length: int, weights: Any, taps: int, like: Any
) -> None:
    if length < _WIDE:
        values, blended = pointer_to(source, like), pointer_to(row, np.float32(0))
        for x in range(length):
            total = np.float32(-0.0)
            for tap in range(taps):
                total += np.float32(values[tap * stride + x]) * weights[tap]
            blended[x] = total
        return
    for block in range(0, length, _WIDE):
        x = min(block, length - _WIDE)  # The last block overlaps, so none reads past the row.
        totals = _zeros_wide()
        for tap in range(taps):
            totals = add_scaled(totals, _load_wide(source, tap * stride + x, like), weights[tap])
        store(row, x, totals)


@inner_jit
def _filter_row(
    line: int, pitch: int, row: int, channels: int, count: int, taps: int, firsts: Any, weights: Any
) -> None:
    """Four pixels of four channels at a time. `pitch` parts the line's planes, or is 0."""
    like = np.float32(0)
    # Interleaved vectors spill into the next pixel's first channels, so those are written last.
    for channel in range((channels - 1) // 4 * 4, -1, -4):
        for x in range(0, count, 4):
            a = b = c = d = _zeros4()
            at_a, at_b = firsts[x] * channels, firsts[x + 1] * channels
            at_c, at_d = firsts[x + 2] * channels, firsts[x + 3] * channels
            column = row + 4 * channel
            for tap in range(x * taps, (x + 1) * taps):
                a = add_scaled(a, _load4(column, at_a, like), weights[tap])
                b = add_scaled(b, _load4(column, at_b, like), weights[tap + taps])
                c = add_scaled(c, _load4(column, at_c, like), weights[tap + 2 * taps])
                d = add_scaled(d, _load4(column, at_d, like), weights[tap + 3 * taps])
                column += 4 * channels
            at, step = x * channels + channel, channels
            if pitch:
                a, b, c, d = transpose(a, b, c, d)
                at, step = channel * pitch + x, pitch
            store(line, at, a)
            store(line, at + step, b)
            store(line, at + 2 * step, c)
            store(line, at + 3 * step, d)


@inner_jit
def _half_bits(value: Any) -> Any:
    """The nearest float16, ties to even. Not every processor has an instruction for this."""
    size = np.int32(same_bits(value) & 0x7FFFFFFF)
    bits = np.int32((size - 0x38000000 + 0xFFF + ((size >> 13) & 1)) >> 13)
    if size < 0x38800000:  # Subnormal: adding a half lets the float unit do the rounding.
        bits = np.int32(same_bits(same_bits(size) + np.float32(0.5)) - 0x3F000000)
    if size >= 0x47800000:
        bits = np.int32(0x7E00 if size > 0x7F800000 else 0x7C00)
    return np.uint16(bits | ((same_bits(value) >> 16) & 0x8000))


@inner_jit
def _normalized(value: Any, low: Any, high: Any, mean: Any, scale: Any) -> Any:
    if low < high:
        value = min(max(np.rint(value), low), high) + np.float32(0)  # An integer has no -0.
    return (value - mean) * scale


@inner_jit
def _finish(
    target: Any, line: Any, means: Any, scales: Any, length: int, low: Any, high: Any, form: Any
) -> None:
    kind, least, most = form
    if kind == AS_FLOAT:
        for x in range(length):
            target[x] = _normalized(line[x], low, high, means[x], scales[x])
    elif kind == AS_HALF:
        for x in range(length):
            target[x] = _half_bits(_normalized(line[x], low, high, means[x], scales[x]))
    else:
        for x in range(length):
            value = _normalized(line[x], low, high, means[x], scales[x])
            value += math.copysign(np.float32(0.49999997), value)  # Ties go away from zero.
            target[x] = np.int32(min(max(value, least), most)) if value == value else 0


def resample(jobs: Array, axes: Array, affine: Array, *types: Any) -> None:
    """Run the jobs. `axes` has two rows per job, vertical first; `types` are `type_arguments`."""
    resample_all(jobs, axes, affine, 0, *scratch_for(jobs, axes), *types)


def scratch_for(jobs: Array, *groups: Array) -> tuple[Array, ...]:
    """The working memory for a call of `resample_all` with any one of these groups of axes."""
    tables, longest = empty_tables(*groups)
    return *tables, np.zeros(4 * (longest + 16) * (max(jobs["channels"].tolist()) + 4), np.float32)


@jit
def resample_all(
    jobs: Any,
    axes: Any,
    affine: Any,
    base: int,
    firsts: Any,
    weights: Any,
    taps: Any,
    scratch: Any,
    source_like: Any,
    target_like: Any,
    sizes: Any,
    form: Any,
) -> None:
    """The jobs' sources count from `base`."""
    fill_tables(axes, firsts, weights, taps)
    real, index_like = np.float32(0), np.int32(0)
    for number in range(len(jobs)):
        job, down, across = jobs[number], axes[2 * number], axes[2 * number + 1]
        channels, count = job.channels, across.count
        one, other = firsts[across.firsts], firsts[across.firsts + count - 1]
        left, right = min(one, other) * channels, (max(one, other) + across.taps) * channels

        padded = (count + 15) // 16 * 16
        pitch = padded if job.target_channel else 0
        length = padded * (channels + 4)
        line = np.int64(scratch.ctypes.data)
        row = line + 12 * length
        for channel in range(channels):
            for x in range(count):
                at = channel * pitch + x if pitch else x * channels + channel
                scratch[length + at] = affine[job.affine + channel]
                scratch[2 * length + at] = affine[job.affine + channels + channel]

        x_firsts = pointer_to(np.int64(firsts.ctypes.data) + 4 * across.firsts, index_like)
        x_weights = pointer_to(np.int64(weights.ctypes.data) + 4 * across.weights, real)
        for plane in range(job.planes):
            for y in range(down.count):
                first = plane * job.source_plane + firsts[down.firsts + y] * job.source_row + left
                y_weights = np.int64(weights.ctypes.data) + 4 * (down.weights + y * down.taps)
                _blend_rows(
                    row + 4 * left,
                    base + job.source + first * sizes[0],
                    job.source_row,
                    right - left,
                    pointer_to(y_weights, real),
                    down.taps,
                    source_like,
                )
                _filter_row(line, pitch, row, channels, count, across.taps, x_firsts, x_weights)
                for run in range(channels if pitch else 1):
                    at = plane * job.target_plane + y * job.target_row + run * job.target_channel
                    start, values = line + 4 * run * pitch, count if pitch else count * channels
                    # The batch is not in any cache, so the next row's lines are asked for now.
                    ahead = job.target + (at + job.target_row) * sizes[1]
                    for offset in range(0, values * sizes[1], 64):
                        prefetch(ahead + offset)
                    _finish(
                        pointer_to(job.target + at * sizes[1], target_like),
                        pointer_to(start, real),
                        pointer_to(start + 4 * length, real),
                        pointer_to(start + 8 * length, real),
                        values,
                        job.low,
                        job.high,
                        form,
                    )
