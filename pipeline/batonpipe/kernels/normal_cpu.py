"""`Random.normal` for large float32 arrays, in one pass without temporaries.

Its logarithm and cosine are series, which vectorise. Like NumPy's, they are good to the last bit or
two of a float64, which float32 does not keep.
"""

import math
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, Shape
from batonpipe_executor.data.rng import Random, reserve

from .jit import jit
from .noise_cpu import uniform_of, word_at
from .simd import pointer_to

_ROOT_OF_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_2 = math.log(2)
_QUARTER_TURN, _ITS_REST = 1.5707963267341256, 6.077100506506192e-11  # Thrice the first is exact.
_ATANH = tuple(1 / n for n in range(21, 0, -2))
_SINE = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(21, 0, -2))


def normal_floats(rng: Random, shape: Shape, mean: float, stddev: float) -> Array:
    """`mean + stddev * rng.normal(shape)`, for numbers from which nothing has been drawn."""
    keys, drawn = reserve(rng, 2 * math.prod(shape))
    assert not drawn
    values = np.empty(keys.shape + shape, np.float32)
    for key, row in zip(keys.ravel(), values.reshape(keys.size, -1), strict=True):
        _fill(row.ctypes.data, len(row), key, mean, stddev)
    return values


@jit
def _fill(target: int, count: int, key: Any, mean: float, stddev: float) -> None:
    values = pointer_to(target, np.float32(0))
    for i in range(count):
        bits = np.float64(1 - uniform_of(word_at(key, 2 * i))).view(np.int64)
        exponent = (bits - _ROOT_OF_HALF) >> 52
        rest = np.int64(bits - (exponent << 52)).view(np.float64)
        ratio, series = (rest - 1) / (rest + 1), 0.0
        for term in _ATANH:
            series = series * (ratio * ratio) + term
        radius = math.sqrt(-2 * (np.int32(exponent) * _LOG_2 + 2 * ratio * series))

        angle = 2 * math.pi * uniform_of(word_at(key, 2 * i + 1))
        quarters = 1.0 if angle < math.pi else 3.0
        angle, series = angle - quarters * _QUARTER_TURN - quarters * _ITS_REST, 0.0
        for term in _SINE:
            series = series * (angle * angle) + term
        values[i] = mean + stddev * (radius * ((quarters - 2) * angle * series))
