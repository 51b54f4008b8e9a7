"""The host's kernels for `color.py`. Their loops are written so that LLVM vectorises them."""

from typing import Any

import numpy as np

from ..common.jit import brief_jit, inner_jit, jit
from ..common.simd import narrow, pointer_to
from ..common.tables import LevelMapping

_STRETCH, _CONTRAST = int(LevelMapping.STRETCH), int(LevelMapping.CONTRAST)


@jit
def scale(jobs: Any, _: Any, source_like: Any, target_like: Any) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        source, target = pointer_to(job.source, source_like), pointer_to(job.target, target_like)
        gain, offset = job.gain, job.offset
        for i in range(job.count):
            target[i] = narrow(np.float32(source[i]) * gain + offset, target_like)


@jit
def mix(jobs: Any, _: Any, source_like: Any, target_like: Any) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        source, target = pointer_to(job.source, source_like), pointer_to(job.target, target_like)
        m0, m1, m2, m3, m4, m5, m6, m7, m8 = job.matrix
        centre0, centre1, centre2 = job.centre
        offset0, offset1, offset2 = job.offset
        for i in range(job.count):
            r = np.float32(source[3 * i]) - centre0
            g = np.float32(source[3 * i + 1]) - centre1
            b = np.float32(source[3 * i + 2]) - centre2
            target[3 * i] = narrow(r * m0 + g * m1 + b * m2 + offset0, target_like)
            target[3 * i + 1] = narrow(r * m3 + g * m4 + b * m5 + offset1, target_like)
            target[3 * i + 2] = narrow(r * m6 + g * m7 + b * m8 + offset2, target_like)


@jit
def weigh(jobs: Any, _: Any, source_like: Any, target_like: Any) -> None:
    for n in range(len(jobs)):
        job = jobs[n]
        source, target = pointer_to(job.source, source_like), pointer_to(job.target, target_like)
        m0, m1, m2, offset = job.matrix[0], job.matrix[1], job.matrix[2], job.offset[0]
        for i in range(job.count):
            r, g, b = source[3 * i], source[3 * i + 1], source[3 * i + 2]
            total = np.float32(r) * m0 + np.float32(g) * m1 + np.float32(b) * m2
            target[i] = narrow(total + offset, target_like)


@jit
def swap(jobs: Any, _: Any, like: Any, __: Any) -> None:
    for n in range(len(jobs)):
        source, target = pointer_to(jobs[n].source, like), pointer_to(jobs[n].target, like)
        for i in range(jobs[n].count):
            r, g, b = source[3 * i], source[3 * i + 1], source[3 * i + 2]
            target[3 * i], target[3 * i + 1], target[3 * i + 2] = b, g, r


@jit
def repeat(jobs: Any, _: Any, like: Any, __: Any) -> None:
    for n in range(len(jobs)):
        source, target = pointer_to(jobs[n].source, like), pointer_to(jobs[n].target, like)
        for i in range(jobs[n].count):
            target[3 * i] = target[3 * i + 1] = target[3 * i + 2] = source[i]


@jit
def look_up(jobs: Any, entries: Any, source_like: Any, target_like: Any) -> None:
    table = pointer_to(entries.ctypes.data, target_like)
    for n in range(len(jobs)):
        job = jobs[n]
        source, target = pointer_to(job.source, source_like), pointer_to(job.target, target_like)
        last = job.last
        for i in range(job.count):
            key = np.uint64(np.int64(source[i]))
            # The first test lets the compiler drop both for bytes.
            target[i] = table[key if key < np.uint64(256) else min(key, last)]


@inner_jit
def _spread(counts: Any, table: Any, pixels: int) -> None:
    """Fill the table that takes the darkest level to 0, and the others by their rank up to 255."""
    darkest = 0
    while not counts[darkest]:
        darkest += 1
    others, below = pixels - counts[darkest], 0
    table[darkest] = 0 if others else darkest
    gain = np.float32(255) / np.float32(max(others, 1))
    for level in range(darkest + 1, 256):
        below += counts[level]
        table[level] = narrow(np.rint(np.float32(below) * gain), np.uint8(0))


@inner_jit
def _stretch(counts: Any, table: Any) -> None:
    darkest, brightest = 0, 255
    while not counts[darkest]:
        darkest += 1
    while not counts[brightest]:
        brightest -= 1
    table[darkest] = 0 if brightest > darkest else darkest
    gain = np.float32(255) / np.float32(max(brightest - darkest, 1))
    for level in range(darkest + 1, brightest + 1):
        table[level] = narrow(np.float32(level - darkest) * gain, np.uint8(0))


@inner_jit
def _contrast(counts: Any, tables: Any, pixels: int, channels: int, gain: Any) -> None:
    grey = np.float32(0)
    for channel, weight in enumerate((0.299, 0.587, 0.114)):
        total = np.int64(0)
        for level in range(256):
            total += level * np.int64(counts[256 * (channel % channels) + level])
        grey += np.float32(total / pixels) * np.float32(weight)
    offset = grey - gain * grey
    for entry in range(256 * channels):
        tables[entry] = narrow(np.float32(entry % 256) * gain + offset, np.uint8(0))


@jit
def equalize(jobs: Any, all_counts: Any, all_tables: Any) -> None:
    byte, word = np.uint8(0), np.uint32(0)
    counts = pointer_to(all_counts.ctypes.data, word)
    tables = pointer_to(all_tables.ctypes.data, byte)
    for n in range(len(jobs)):
        job = jobs[n]
        source, target = pointer_to(job.source, byte), pointer_to(job.target, byte)
        pixels, channels = job.pixels, job.channels
        for i in range(256 * channels):
            counts[i] = 0
        if channels == 3:
            for i in range(pixels):
                r, g, b = source[3 * i], source[3 * i + 1], source[3 * i + 2]
                counts[r] += 1
                counts[256 + g] += 1
                counts[512 + b] += 1
        else:
            for channel in range(channels):
                for i in range(pixels):
                    counts[256 * channel + source[channels * i + channel]] += 1
        if job.rule == _CONTRAST:
            _contrast(counts, tables, pixels, channels, job.gain)
        for channel in range(0 if job.rule == _CONTRAST else channels):
            own = pointer_to(np.int64(all_counts.ctypes.data) + 1024 * channel, word)
            table = pointer_to(np.int64(all_tables.ctypes.data) + 256 * channel, byte)
            if job.rule == _STRETCH:
                _stretch(own, table)
            else:
                _spread(own, table, pixels)
        if channels == 3:
            for i in range(pixels):
                target[3 * i] = tables[source[3 * i]]
                target[3 * i + 1] = tables[256 + source[3 * i + 1]]
                target[3 * i + 2] = tables[512 + source[3 * i + 2]]
        else:
            for channel in range(channels):
                for i in range(pixels):
                    at = channels * i + channel
                    target[at] = tables[256 * channel + source[at]]


# The code below builds the matrix that changes hue and saturation by way of YIQ. It rounds to
# float32 at each step. Factors such as 1.5 put many pixels on a tie, and those roundings then
# decide whether the result is DALI's.


_Y, _I, _Q = (
    tuple(np.array(row, np.float32))
    for row in [(0.299, 0.587, 0.114), (0.596, -0.274, -0.321), (0.211, -0.523, 0.311)]
)
# This is the inverse, with the last bits that reproduce DALI's results.
_RED, _GREEN, _BLUE = (
    tuple(np.array(row, np.float32))
    for row in [
        (0.99966437, 0.9565412, 0.6208617),
        (0.99962485, -0.27227446, -0.6474513),
        (1.0028123, -1.106848, 1.7054056),
    ]
)


@inner_jit
def _row(channel: Any, cos: Any, sin: Any, saturation: Any, value: Any, gain: Any) -> Any:
    y, i, q = gain * channel[0], gain * channel[1], gain * channel[2]
    i, q = (i * cos - q * sin) * saturation * value, (i * sin + q * cos) * saturation * value
    y *= value
    return (
        y * _Y[0] + i * _I[0] + q * _Q[0],
        y * _Y[1] + i * _I[1] + q * _Q[1],
        y * _Y[2] + i * _I[2] + q * _Q[2],
    )


@brief_jit
def twist_matrix(cos: float, sin: float, saturation: float, value: float, gain: float) -> Any:
    """Return the matrix row by row. `value` and `gain` are factors applied at different steps."""
    single = np.float32
    rest = single(cos), single(sin), single(saturation), single(value), single(gain)
    return _row(_RED, *rest) + _row(_GREEN, *rest) + _row(_BLUE, *rest)
