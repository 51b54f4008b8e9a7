"""Random numbers, drawn for a whole batch at once. They are the same on either device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array, Batch, DType, Shape
from batonpipe_executor.data.rng import Random
from batonpipe_executor.errors import SampleError
from batonpipe_executor.graph.arguments import PerSample

from ..kernels.convert import saturate
from ..operators import per_batch
from .windows import Floats, Ints

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_WORTH_A_KERNEL = 1 << 16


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
            from ..kernels.normal_cpu import normal_floats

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
