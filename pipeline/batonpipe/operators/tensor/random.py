"""Random numbers and choices, drawn for a whole batch at once and alike on both devices."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, DType, Random, Shape
from batonpipe_executor.api.operators import Floats, Ints, PerSample
from batonpipe_executor.errors import SampleError

from ...frontend.operator import per_batch
from ...kernels.common.convert import saturate
from .forms import inspector, one_by_one

_WORTH_A_KERNEL = 1 << 16
# Each round has this many tries. Under 5% fail, so a batch of scalars rarely needs a second round.
_TRIES = 3


_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)


@per_batch(name="random.uniform", exclusive=["range | values"], independent=True)
def uniform(
    shape_like: Batch | None = None,
    *,
    range: PerSample[Floats] = (-1.0, 1.0),  # type: ignore[assignment]
    values: PerSample[Floats] | None = None,
    shape: PerSample[Ints] | None = None,
    dtype: DType = _FLOAT32,
    rng: Random,
) -> Batch:
    """Draw evenly from `range`, without its upper end, or from the list `values`.

    Each sample is a scalar, or has `shape` or the shape of the input. Integer types drop the
    fractions of `range` and then round each value, so they can reach its upper end.
    """

    def between(rng: Random, shape: Shape, ends: Floats) -> Array:
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise ValueError(f"range must be a lower and a higher number, not {list(ends)}.")
        if dtype.kind != "f":
            ends = (math.trunc(ends[0]), math.trunc(ends[1]))
        drawn = saturate(np.asarray(ends[0] + rng.uniform(shape) * (ends[1] - ends[0])), dtype)
        if dtype.kind == "f":  # Rounding to a shorter float can reach the end that is excluded.
            low, high = map(dtype.type, ends)
            return np.minimum(drawn, np.nextafter(high, low))
        return drawn

    def among(rng: Random, shape: Shape, choices: Floats) -> Array:
        if not choices:
            raise ValueError("values is empty. Give at least one.")
        picks = np.asarray(rng.uniform(shape) * len(choices)).astype(np.intp)
        return saturate(np.array(choices), dtype)[picks]

    if values is not None:
        return _draw(among, rng, shape_like, shape, values)
    return _draw(between, rng, shape_like, shape, range)


@per_batch(name="random.normal", independent=True)
def normal(
    shape_like: Batch | None = None,
    *,
    mean: PerSample[float] = 0.0,  # type: ignore[assignment]
    stddev: PerSample[float] = 1.0,  # type: ignore[assignment]
    shape: PerSample[Ints] | None = None,
    dtype: DType = _FLOAT32,
    rng: Random,
) -> Batch:
    """Draw from a normal distribution: a scalar, or an array of `shape` or like the input."""

    def draw(rng: Random, shape: Shape, mean: float, stddev: float) -> Array:
        if dtype == _FLOAT32 and math.prod(shape) >= _WORTH_A_KERNEL:
            from ...kernels.noise.noise_cpu import normal_floats

            return normal_floats(rng, shape, mean, stddev)
        return saturate(np.asarray(mean + stddev * rng.normal(shape)), dtype)

    return _draw(draw, rng, shape_like, shape, mean, stddev)


@per_batch(name="random.coin_flip", independent=True)
def coin_flip(
    shape_like: Batch | None = None,
    *,
    probability: PerSample[float] = 0.5,  # type: ignore[assignment]
    shape: PerSample[Ints] | None = None,
    dtype: DType = _INT32,
    rng: Random,
) -> Batch:
    """Draw 1 with this probability, else 0: a scalar, or of `shape` or like the input."""

    def draw(rng: Random, shape: Shape, probability: float) -> Array:
        return np.asarray(rng.uniform(shape) < probability).astype(dtype)

    return _draw(draw, rng, shape_like, shape, probability)


def _draw(
    draw: Callable[..., Array],
    rng: Random,
    like: Batch | None,
    shapes: Sequence[Shape] | None,
    *parameters: Sequence[Any],
) -> Batch:
    """Draw for all samples together if they agree in shape and parameters, or else one by one."""
    if like is not None and shapes is not None:
        raise ValueError("it takes its shape from the input or from shape, not from both.")
    size = len(parameters[0])
    columns = [like.shapes if like is not None else shapes or [()] * size, *parameters]
    is_uniform = all(column.count(column[0]) == size for column in columns)
    results = []
    for index, own in enumerate([rng] if is_uniform else rng.split()):
        shape, *values = (column[index] for column in columns)
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"shape {list(shape)} has a negative extent.")
            results.append(draw(own, shape, *values))
        except ValueError as error:
            raise SampleError(index) from error
    return Batch(results[0] if is_uniform else results)


@inspector(1, name="random.choice", devices=["cpu"])
def choice(
    a: Batch,
    shape_like: Batch | None = None,
    *,
    p: PerSample[Floats] | None = None,
    shape: PerSample[Ints] | None = None,
    rng: Random,
) -> Batch:
    """Draw entries along the first axis of `a` or, if that is an integer, numbers below it.

    `p` has the probability of each, which by default are equal. Each sample is one draw, or has
    draws in `shape` or in the shape of the second input.
    """
    shapes, size = _shapes(shape_like, shape, len(a)), len(a)
    if not a.shapes[0] and a.dtype.kind not in "iu":
        raise TypeError(f"a scalar counts the choices, so it is an integer, not {a.dtype}.")
    layout = {0: a.layout[1:], 1: a.layout}.get(len(shapes[0]), "")
    chances: Sequence[Floats | None] = p if p else [None] * size
    if a.dense is not None and shapes.count(shapes[0]) == chances.count(chances[0]) == size:
        return Batch(_choose(a.dense, rng.uniform(shapes[0]), chances[0]), layout)

    def alone(options: Array, own: Random, shape: Shape, chances: Floats | None) -> Array:
        return _choose(options[None], np.asarray(own.uniform(shape))[None], chances)[0]

    return Batch(one_by_one(alone, a.arrays, rng.split(), shapes, chances), layout)


def _choose(options: Array, drawn: Array, chances: Floats | None) -> Array:
    """Pick among the options by uniform draws. Both arrays have the samples along axis 0."""
    by_sample = (-1, *[1] * (drawn.ndim - 1))
    counts = options.reshape(by_sample) if options.ndim == 1 else np.array(options.shape[1])
    if counts.min() < 1:
        raise ValueError("there is nothing to choose from. Give a positive number, or a list.")
    if chances is None:
        picks = (drawn * counts).astype(np.uint64)
    elif (counts != len(chances)).any():
        wrong = counts[counts != len(chances)][0]
        raise ValueError(f"p has {len(chances)} values for {wrong} choices. Give one for each.")
    else:
        picks = np.searchsorted(_thresholds(chances), drawn, "right")
    if options.ndim == 1:
        return picks.astype(options.dtype)
    return options[np.arange(len(options)).reshape(by_sample), picks]


@functools.lru_cache(maxsize=16)
def _thresholds(chances: Floats) -> Array:
    if not (min(chances) >= 0 and abs(math.fsum(chances) - 1) <= 1e-3):
        raise ValueError(f"p must add up to 1, with none negative. Its sum is {sum(chances):g}.")
    sums = np.cumsum(chances)
    return sums / sums[-1]  # The last is exactly 1, which no draw reaches.


@inspector(name="random.beta", devices=["cpu"])
def beta(
    shape_like: Batch | None = None,
    *,
    alpha: PerSample[float] = 1.0,  # type: ignore[assignment]
    beta: PerSample[float] = 1.0,  # type: ignore[assignment]
    shape: PerSample[Ints] | None = None,
    dtype: DType = _FLOAT32,
    rng: Random,
) -> Batch:
    """Draw from [0, 1] with a density in proportion to `x**(alpha - 1) * (1 - x)**(beta - 1)`.

    Each sample is a scalar, or has `shape` or the shape of the input. `dtype` is a float type.
    """
    if dtype.kind != "f":
        raise TypeError(f"dtype must be a float type, not {dtype}.")
    shapes, pairs = _shapes(shape_like, shape, len(alpha)), np.array([alpha, beta]).T
    if not (is_good := (pairs > 0) & (pairs < np.inf)).all():
        index = int(np.argmin(is_good.all(1)))
        raise SampleError(index) from ValueError(
            f"alpha and beta must be positive and finite, not {alpha[index]} and {beta[index]}."
        )
    if shapes.count(shapes[0]) == len(shapes):
        pairs = pairs.reshape(-1, *[1] * len(shapes[0]), 2)
        return Batch(_beta(rng, shapes[0], pairs).astype(dtype))
    return Batch([each.astype(dtype) for each in one_by_one(_beta, rng.split(), shapes, pairs)])


def _beta(rng: Random, shape: Shape, pairs: Array) -> Array:
    """Draw one gamma variate's share in the sum of two, each by Marsaglia and Tsang's method.

    Each round draws for all values, and a value keeps its first success. So it does not matter to
    it how many rounds the others need. Logarithms keep tiny parameters from giving 0 / 0.
    """
    with np.errstate(all="ignore"):
        d = pairs + 2 / 3  # This is for the parameter plus one, which the first term below undoes.
        logs = np.log1p(-rng.uniform((*shape, 2))) / np.maximum(pairs, 1e-300) + np.log(d)
        d, found = d[..., None], np.full(logs.shape, np.nan)
        while np.isnan(found).any():
            drawn = rng.uniform((*shape, 2, _TRIES, 3))
            x = np.sqrt(-2 * np.log1p(-drawn[..., 0])) * np.cos(2 * np.pi * drawn[..., 1])
            log_v = 3 * np.log1p(x / np.sqrt(9 * d))
            is_kept = np.log(drawn[..., 2]) < x * x / 2 + d * (log_v - np.expm1(log_v))
            for attempt in range(_TRIES):
                np.copyto(found, log_v[..., attempt], where=is_kept[..., attempt] & np.isnan(found))
        logs += found
        return np.asarray(1 / (1 + np.exp(logs[..., 1] - logs[..., 0])))


def _shapes(like: Batch | None, shapes: Sequence[Shape] | None, size: int) -> Sequence[Shape]:
    if like is not None and shapes is not None:
        raise ValueError("it takes its shape from the input or from shape, not from both.")
    for index, shape in enumerate(shapes or ()):
        if shape and min(shape) < 0:
            raise SampleError(index) from ValueError(f"shape {list(shape)} has a negative extent.")
    return like.shapes if like is not None else shapes or [()] * size
