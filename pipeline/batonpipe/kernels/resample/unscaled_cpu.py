"""The CPU kernels that blend no pixels: mirroring, normalising, and nearest-neighbour resizing.

They give the resampler's bytes without its two rows of floats.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array

from ..common.jit import inner_jit, jit
from ..common.simd import copy_bytes, pointer_to


@inner_jit
def _normalize(source: Any, target: Any, plane: int, count: int, step: int, affine: Any) -> None:
    for channel in range(3):
        mean, scale, at = affine[channel], affine[3 + channel], channel * plane
        if step > 0:
            for x in range(count):
                target[at + x] = (np.float32(source[3 * x + channel]) - mean) * scale
        else:
            for x in range(count):
                target[at + x] = (np.float32(source[channel - 3 * x]) - mean) * scale


@inner_jit
def _move(source: Any, target: Any, count: int, step: int) -> None:
    if step > 0:
        for x in range(3 * count):
            target[x] = source[x]
    else:
        for x in range(count):
            red, green, blue = source[-3 * x], source[1 - 3 * x], source[2 - 3 * x]
            target[3 * x], target[3 * x + 1], target[3 * x + 2] = red, green, blue


@jit
def copy_all(jobs: Any, axes: Any, affine: Any) -> None:
    """Run the jobs. Those with planar targets write float32, and the others copy the bytes."""
    for number in range(len(jobs)):
        job, down, across = jobs[number], axes[2 * number], axes[2 * number + 1]
        own = pointer_to(np.int64(affine.ctypes.data) + 4 * job.affine, np.float32(0))
        for y in range(down.count):
            row = job.source + (down.start - down.shift + y * down.step) * job.source_row
            source = pointer_to(row + 3 * (across.start - across.shift), np.uint8(0))
            if job.target_channel:
                floats = pointer_to(job.target + 4 * y * job.target_row, np.float32(0))
                _normalize(source, floats, job.target_channel, across.count, across.step, own)
            else:
                target = pointer_to(job.target + y * job.target_row, np.uint8(0))
                _move(source, target, across.count, across.step)


# The kernels below only move the pixels of rows, to mirror or to resize by nearest neighbour.
# NumPy takes such pixels one at a time, at a third of the speed.


def take_pixels(source: Array, indices: Sequence[Array], target: Array) -> None:
    """Set `target[...] = source[np.ix_(*indices)]`, where the last indexed axis has no gaps.

    Any axes after that one are the pixel's.
    """
    *outer, columns = (each.astype(np.int64) for each in indices)
    offsets = [each * stride for each, stride in zip(outer, source.strides, strict=False)]
    rows = source.ctypes.data + functools.reduce(np.add.outer, offsets).ravel()
    pixel = target.nbytes // (len(rows) * len(columns))
    if pixel in (1, 2, 4) and (np.diff(columns) == -1).all():
        word = np.dtype(f"u{pixel}").type(0)
        _mirror(rows + columns[0] * pixel, len(columns), target.ctypes.data, pixel, word)
        return
    unit = next(size for size in (16, 4, 2, 1) if pixel % size == 0)
    starts = np.add.outer(columns * pixel, np.arange(0, pixel, unit)).ravel()
    _pick(rows, starts, unit, target.ctypes.data)


@jit
def _mirror(lasts: Any, count: int, target: int, size: int, like: Any) -> None:
    for n in range(len(lasts)):
        last, into = pointer_to(lasts[n], like), pointer_to(target + n * count * size, like)
        for x in range(count):
            into[x] = last[-x]


@jit
def _pick(rows: Any, offsets: Any, unit: int, target: int) -> None:
    """From the row at each address, copy `unit` bytes at each offset."""
    count, starts = len(offsets), pointer_to(offsets.ctypes.data, np.int64(0))
    for n in range(len(rows)):
        row, into = rows[n], target + n * count * unit
        if n and row == rows[n - 1]:
            copy_bytes(into, into - count * unit, count * unit)
        elif unit == 1:  # With a fixed size, a copy is one instruction.
            for x in range(count):
                copy_bytes(into + x, row + starts[x], 1)
        elif unit == 2:
            for x in range(count):
                copy_bytes(into + 2 * x, row + starts[x], 2)
        elif unit == 4:
            for x in range(count):
                copy_bytes(into + 4 * x, row + starts[x], 4)
        else:
            for x in range(count):
                copy_bytes(into + 16 * x, row + starts[x], 16)
