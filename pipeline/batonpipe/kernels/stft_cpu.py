"""The host's spectrogram for transforms whose length is a power of two.

Each lane of a vector is another frame. So the plain radix-2 method needs no shuffles, its work
stays in the first-level cache, and results come out along time, as the layout "ft" wants them.
NumPy's FFT alone takes over twice as long as all of this.
"""

import math
from typing import Any

import numpy as np

from .jit import inner_jit, jit
from .simd import add_product, add_scaled, pointer_to, store, transpose, vectors_of
from .speech import LANES

_0, _1, _HALF = np.float32(0), np.float32(1), np.float32(0.5)
_zeros, _load = vectors_of(LANES)
_zeros4, _load4 = vectors_of(4)
_PAIR = 2 * LANES


@inner_jit
def _cut(job: Any, first: int, window: Any, work: int) -> None:
    """Weighted value i of frame `first + lane` goes to `i * LANES + lane`."""
    source, length, step, width = job.source, job.length, job.step, job.width
    values, cells = pointer_to(source, _0), pointer_to(work, _0)
    start, done = job.start + first * step, 0
    if start >= 0 and start + (LANES - 1) * step + width <= length:
        done = width - width % 4
        for lane in range(0, LANES, 4):
            for i in range(0, done, 4):
                at, to = start + lane * step + i, i * LANES + lane
                a, b = _load4(source, at, _0), _load4(source, at + step, _0)
                c, d = _load4(source, at + 2 * step, _0), _load4(source, at + 3 * step, _0)
                a, b, c, d = transpose(a, b, c, d)
                store(work, to, add_scaled(_zeros4(), a, window[i]))
                store(work, to + LANES, add_scaled(_zeros4(), b, window[i + 1]))
                store(work, to + 2 * LANES, add_scaled(_zeros4(), c, window[i + 2]))
                store(work, to + 3 * LANES, add_scaled(_zeros4(), d, window[i + 3]))
    period = 2 * length - 2 if length > 1 else 1
    for i in range(done * LANES, width * LANES):
        at = start + i % LANES * step + i // LANES
        if job.reflects and not 0 <= at < length:
            at %= period
            at = at if at < length else period - at
        cells[i] = values[at] * window[i // LANES] if 0 <= at < length else _0
    for i in range(width * LANES, job.nfft * LANES):
        cells[i] = _0


@inner_jit
def _transform(work: int, size: int, turns: Any) -> None:
    """In place, on `size` pairs of real and imaginary vectors. It leaves them bit-reversed."""
    half, stride = size // 2, 4
    while half:
        for block in range(0, size, 2 * half):
            for k in range(half):
                a, b = (block + k) * _PAIR, (block + k + half) * _PAIR
                cos, sin = turns[k * stride], turns[k * stride + 1]
                a_re, a_im = _load(work, a, _0), _load(work, a + LANES, _0)
                b_re, b_im = _load(work, b, _0), _load(work, b + LANES, _0)
                re, im = add_scaled(a_re, b_re, -_1), add_scaled(a_im, b_im, -_1)
                store(work, a, add_scaled(a_re, b_re, _1))
                store(work, a + LANES, add_scaled(a_im, b_im, _1))
                store(work, b, add_scaled(add_scaled(_zeros(), re, cos), im, sin))
                store(work, b + LANES, add_scaled(add_scaled(_zeros(), im, cos), re, -sin))
        half, stride = half // 2, stride * 2


@jit
def spectrograms(jobs: Any, weights: Any, circle: Any, order: Any, scratch: Any) -> None:
    """A real frame is transformed as half as many complex values, and then untangled.

    `circle` has the cosine and sine for each bin, and `order` the place of each in the transform.
    """
    window, turns = pointer_to(weights.ctypes.data, _0), pointer_to(circle.ctypes.data, _0)
    places, work = pointer_to(order.ctypes.data, 0), (np.int64(scratch.ctypes.data) + 63) & -64
    for n in range(len(jobs)):
        job = jobs[n]
        size, frames, bin_step, frame_step = job.nfft // 2, job.count, job.bin_step, job.frame_step
        address, spare = job.target, work + 4 * size * _PAIR
        target, lanes = pointer_to(address, _0), pointer_to(spare, _0)
        for first in range(0, frames, LANES):
            _cut(job, first, window, work)
            _transform(work, size, turns)
            count = frames - first if frames - first < LANES else LANES
            is_direct = count == LANES and frame_step == 1
            into, step = (address + 4 * first, bin_step) if is_direct else (spare, LANES)
            for k in range(size + 1):
                a, b = places[k] * _PAIR, places[size - k] * _PAIR
                cos, sin = turns[2 * k], turns[2 * k + 1]
                a_re, a_im = _load(work, a, _0), _load(work, a + LANES, _0)
                b_re, b_im = _load(work, b, _0), _load(work, b + LANES, _0)
                odd_re, odd_im = add_scaled(a_im, b_im, _1), add_scaled(b_re, a_re, -_1)
                re = add_scaled(add_scaled(add_scaled(a_re, b_re, _1), odd_re, cos), odd_im, sin)
                im = add_scaled(add_scaled(add_scaled(a_im, b_im, -_1), odd_im, cos), odd_re, -sin)
                re, im = add_scaled(_zeros(), re, _HALF), add_scaled(_zeros(), im, _HALF)
                store(into, k * step, add_product(add_product(_zeros(), re, re), im, im))
            for lane in range(0 if is_direct else count):
                for k in range(size + 1):
                    target[k * bin_step + (first + lane) * frame_step] = lanes[k * LANES + lane]
        for i in range(frames * (size + 1) if job.power == 1 else 0):
            target[i] = math.sqrt(target[i])
