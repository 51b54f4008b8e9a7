"""The host's spectrogram for transforms whose length is a power of two.

Each lane of a vector is another frame. So the plain method needs no shuffles, its work
stays in the first-level cache, and results come out along time, as the layout "ft" wants them.
NumPy's FFT alone takes several times as long as all of this.
"""

import math
from typing import Any

import numpy as np

from ..common.jit import inner_jit, jit
from ..common.simd import (
    add_product,
    add_scaled,
    pointer_to,
    prefetch,
    store,
    transpose,
    vectors_of,
)

FRAMES = 8

_0, _1, _QUARTER = np.float32(0), np.float32(1), np.float32(0.25)
_zeros, _load = vectors_of(FRAMES)
_zeros4, _load4 = vectors_of(4)
_PAIR = 2 * FRAMES


@inner_jit
def _cut(job: Any, first: int, window: Any, work: int) -> None:
    """Write weighted value i of frame `first + lane` to `work` at `i * FRAMES + lane`."""
    source, length, step, width = job.source, job.length, job.step, job.width
    values, cells = pointer_to(source, _0), pointer_to(work, _0)
    start, done = job.start + first * step, 0
    if start >= 0 and start + (FRAMES - 1) * step + width <= length:
        done = width - width % 4
        for lane in range(0, FRAMES, 4):
            for i in range(0, done, 4):
                at, to = start + lane * step + i, i * FRAMES + lane
                a, b = _load4(source, at, _0), _load4(source, at + step, _0)
                c, d = _load4(source, at + 2 * step, _0), _load4(source, at + 3 * step, _0)
                a, b, c, d = transpose(a, b, c, d)
                store(work, to, add_scaled(_zeros4(), a, window[i]))
                store(work, to + FRAMES, add_scaled(_zeros4(), b, window[i + 1]))
                store(work, to + 2 * FRAMES, add_scaled(_zeros4(), c, window[i + 2]))
                store(work, to + 3 * FRAMES, add_scaled(_zeros4(), d, window[i + 3]))
    period = 2 * length - 2 if length > 1 else 1
    for i in range(done * FRAMES, width * FRAMES):
        at = start + i % FRAMES * step + i // FRAMES
        if job.reflects and not 0 <= at < length:
            at %= period
            at = at if at < length else period - at
        cells[i] = values[at] * window[i // FRAMES] if 0 <= at < length else _0
    for i in range(width * FRAMES, job.nfft * FRAMES):
        cells[i] = _0


@inner_jit
def _get(work: int, at: int) -> Any:
    return _load(work, at * _PAIR, _0), _load(work, at * _PAIR + FRAMES, _0)


@inner_jit
def _put(work: int, at: int, value: Any) -> None:
    store(work, at * _PAIR, value[0])
    store(work, at * _PAIR + FRAMES, value[1])


@inner_jit
def _butterfly(a: Any, b: Any, cos: Any, sin: Any) -> Any:
    """Return a + b, and a - b turned clockwise."""
    re, im = add_scaled(a[0], b[0], -_1), add_scaled(a[1], b[1], -_1)
    return (add_scaled(a[0], b[0], _1), add_scaled(a[1], b[1], _1)), (
        add_scaled(add_scaled(_zeros(), re, cos), im, sin),
        add_scaled(add_scaled(_zeros(), im, cos), re, -sin),
    )


@inner_jit
def _transform(work: int, size: int, turns: Any) -> None:
    """Transform `size` complex vectors in place, two stages to a pass, into bit-reversed order."""
    span, stride = size, 4
    while span >= 4:
        quarter = span // 4
        for k in range(quarter):
            cos, sin = turns[k * stride], turns[k * stride + 1]
            cos2, sin2 = turns[2 * k * stride], turns[2 * k * stride + 1]
            at = k
            while at < size:
                a, c = _butterfly(_get(work, at), _get(work, at + 2 * quarter), cos, sin)
                b, d = _butterfly(_get(work, at + quarter), _get(work, at + 3 * quarter), -sin, cos)
                (a, b), (c, d) = _butterfly(a, b, cos2, sin2), _butterfly(c, d, cos2, sin2)
                _put(work, at, a)
                _put(work, at + quarter, b)
                _put(work, at + 2 * quarter, c)
                _put(work, at + 3 * quarter, d)
                at += span
        span, stride = quarter, stride * 4
    for at in range(0, size if span == 2 else 0, 2):
        a, b = _butterfly(_get(work, at), _get(work, at + 1), _1, _0)
        _put(work, at, a)
        _put(work, at + 1, b)


@inner_jit
def _powers(work: int, size: int, turns: Any, indices: Any, into: int) -> None:
    """Untangle the spectrum of real values from the transform that took them in pairs."""
    for k in range(size + 1):
        cos, sin = turns[2 * k], turns[2 * k + 1]
        (a_re, a_im), (b_re, b_im) = _get(work, indices[k]), _get(work, indices[size - k])
        odd_re, odd_im = add_scaled(a_im, b_im, _1), add_scaled(b_re, a_re, -_1)
        re = add_scaled(add_scaled(add_scaled(a_re, b_re, _1), odd_re, cos), odd_im, sin)
        im = add_scaled(add_scaled(add_scaled(a_im, b_im, -_1), odd_im, cos), odd_re, -sin)
        squares = add_product(add_product(_zeros(), re, re), im, im)
        store(into, k * FRAMES, add_scaled(_zeros(), squares, _QUARTER))


@jit
def spectrograms(jobs: Any, weights: Any, circle: Any, order: Any, scratch: Any) -> None:
    """Run the jobs. `circle` has each bin's cosine and sine, and `order` its bit-reversed index.

    A job with `bands` gives their sums, added in the order of `speech_cpu.weigh`.
    """
    window, turns = pointer_to(weights.ctypes.data, _0), pointer_to(circle.ctypes.data, _0)
    indices, work = pointer_to(order.ctypes.data, 0), (np.int64(scratch.ctypes.data) + 63) & -64
    for n in range(len(jobs)):
        job = jobs[n]
        size, frames, rows, address = job.nfft // 2, job.count, job.bins, job.target
        row_step, frame_step, bands = job.bin_step, job.frame_step, pointer_to(job.bands, _0)
        spectra = work + 4 * size * _PAIR
        results = spectra + 4 * (size + 1) * FRAMES if job.bands else spectra
        powers, values = pointer_to(spectra, _0), pointer_to(results, _0)
        target = pointer_to(address, _0)
        for first in range(0, frames, FRAMES):
            _cut(job, first, window, work)
            _transform(work, size, turns)
            _powers(work, size, turns, indices, spectra)
            for i in range((size + 1) * FRAMES if job.power == 1 else 0):
                powers[i] = math.sqrt(powers[i])
            for row in range(rows if job.bands else 0):
                total, line = add_scaled(_zeros(), _zeros(), -_1), 2 * rows + row * (size + 1)
                for k in range(np.int64(bands[row]), np.int64(bands[rows + row])):
                    total = add_scaled(total, _load(spectra, k * FRAMES, _0), bands[line + k])
                store(results, row * FRAMES, total)
            if first + FRAMES <= frames and frame_step == 1:
                for row in range(rows):
                    prefetch(address + 4 * (row * row_step + first) + 64)
                    store(address, row * row_step + first, _load(results, row * FRAMES, _0))
                continue
            for lane in range(frames - first if frames - first < FRAMES else FRAMES):
                at = (first + lane) * frame_step
                for row in range(rows):
                    target[at + row * row_step] = values[row * FRAMES + lane]
