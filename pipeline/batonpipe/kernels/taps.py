"""Filter weights for resampling. Both devices use these same tables, and so agree to the bit."""

import math
from typing import Any

import numpy as np

from batonpipe_executor.batch import Array

from .jit import brief_jit, inner_jit, jit
from .tables import CUBIC, GAUSSIAN, NEAREST_ROW, TRIANGLE


@inner_jit
def _weight(kind: int, distance: float) -> float:
    """The filter at a distance given as a fraction of its radius."""
    if distance > 1:  # Only the Gaussian has not reached 0 by then, and it fades out quickly.
        return math.exp(-4) * max(1 - 32 * (distance - 1), 0) if kind == GAUSSIAN else 0.0
    if kind == TRIANGLE:
        return 1 - distance
    if kind == GAUSSIAN:
        return math.exp(-4 * distance * distance)
    if kind == CUBIC:
        x = 2 * distance
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2
    angle = math.pi * distance
    return math.sin(3 * angle) * math.sin(angle) / (3 * angle * angle) if angle > 1e-6 else 1.0


@inner_jit
def _nearest(axis: Any, firsts: Any, weights: Any) -> None:
    # Centres often fall exactly between two pixels, and DALI's float32 arithmetic picks the side:
    # that of a product for columns, and of a running sum for rows.
    origin, scale = np.float32(axis.origin), np.float32(axis.scale)
    centre = origin + np.float32(0.5) * scale
    for pixel in range(max(axis.start + 1, axis.start + axis.step * axis.count)):
        if axis.filter != NEAREST_ROW:
            centre = origin + np.float32(pixel + 0.5) * scale
        i = (pixel - axis.start) * axis.step
        if 0 <= i < axis.count:
            firsts[axis.firsts + i] = min(max(math.floor(centre) - axis.shift, 0), axis.extent - 1)
            weights[axis.weights + i] = 1
        centre += scale


@inner_jit
def _filtered(axis: Any, firsts: Any, weights: Any, row: Any) -> None:
    support, last = math.ceil(2 * axis.radius), axis.extent - 1
    for i in range(axis.count):
        centre = axis.origin + (axis.start + i * axis.step + 0.5) * axis.scale - 0.5
        begin = math.ceil(centre - axis.radius)
        first = min(max(begin - axis.shift, 0), axis.extent - axis.taps)
        total = 0.0
        for tap in range(axis.taps):
            row[tap] = 0
        for pixel in range(begin, begin + support):
            weight = _weight(axis.filter, abs(pixel - centre) / axis.radius)
            row[min(max(pixel - axis.shift, 0), last) - first] += weight  # Edge pixels repeat.
            total += weight
        firsts[axis.firsts + i] = first
        for tap in range(axis.taps):
            weights[axis.weights + i * axis.taps + tap] = row[tap] / total


@brief_jit
def _lay_out(axes: Any) -> tuple[int, int, int, int]:
    pixels = values = taps = longest = 0
    for index in range(len(axes)):
        axis = axes[index]
        axis.taps = min(max(math.ceil(2 * axis.radius), 1), axis.extent)
        axis.firsts, axis.weights = pixels, values
        pixels += (axis.count + 3) // 4 * 4
        values += (axis.count + 3) // 4 * 4 * axis.taps
        taps = max(taps, axis.taps)
        longest = max(longest, max(axis.count, axis.extent) if index % 2 else 0)
    return pixels, values, taps, longest


def empty_tables(*groups: Array) -> tuple[tuple[Array, Array, Array], int]:
    """Arguments for `fill_tables` that suit each group of axes, and the longest row of any."""
    pixels, values, taps, longest = map(max, zip(*map(_lay_out, groups), strict=True))
    return (np.empty(pixels, np.int32), np.empty(values, np.float32), np.empty(taps)), longest


@jit
def fill_tables(axes: Any, firsts: Any, weights: Any, row: Any) -> None:
    """For each output pixel of each axis, the first source pixel and the weights from there on.

    Each axis is padded with weightless pixels to a multiple of four.
    """
    for index in range(len(axes)):
        axis = axes[index]
        for pixel in range(axis.count, (axis.count + 3) // 4 * 4):
            firsts[axis.firsts + pixel] = 0
            for tap in range(axis.taps):
                weights[axis.weights + pixel * axis.taps + tap] = 0
        if axis.filter <= NEAREST_ROW:
            _nearest(axis, firsts, weights)
        else:
            _filtered(axis, firsts, weights, row)


def tap_tables(axes: Array) -> tuple[Array, Array]:
    tables, _ = empty_tables(axes)
    fill_tables(axes, *tables)
    return tables[:2]
