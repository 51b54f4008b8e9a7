"""The operator that shifts and scales by a mean and a deviation, given or found."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, DType, Sample, Shape
from batonpipe_executor.api.operators import Ints, PerSample, Varying

from ...data_node import DataNode
from ...frontend.operator import front_of, per_batch
from ...kernels.common.convert import LARGE
from ...kernels.copy.joined import Joined
from ...kernels.reduce.standardized import Standardized, Statistics
from .forms import chosen_axes, is_large, leading, one_by_one, stackable

_FLOAT32 = np.dtype(np.float32)
_OPTIONS: Any = {"name": "normalize", "exclusive": ["axes | axis_names"]}


@stackable(splits_large=True, **_OPTIONS)
def _each(
    data: Sample,
    *,
    axes: Ints | None = None,
    axis_names: str | None = None,
    batch: bool = False,
    mean: Varying[Any] = None,
    stddev: Varying[Any] = None,
    ddof: int = 0,
    epsilon: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
    dtype: DType = _FLOAT32,
) -> Sample:
    """Compute `scale * (value - mean) / stddev + shift`, rounded and clamped to `dtype`.

    `mean` and `stddev` are numbers, or arrays with the sample's axes and extent 1 along those that
    are reduced. One that is not given is found along `axes` or `axis_names`: by default the axes
    that the other one reduces, or all. With `batch`, it is found over all samples together.
    The variance is a sum divided by the count less `ddof`, and has `epsilon` added. Where the
    deviation is 0, the output is `shift`.
    """
    if batch:
        raise ValueError("batch=True needs a call through fn.normalize.")
    given = [None if each is None else np.asarray(each, _FLOAT32) for each in (mean, stddev)]
    shapes = [each.shape for each in given if each is not None and each.ndim]
    if axes is None and axis_names is None and shapes:
        axes = tuple(axis for axis, n in enumerate(shapes[0][: len(data.shape)]) if n == 1)
    reduced, outer = chosen_axes(data, axes, axis_names), leading(data)
    kept = tuple(1 if axis in reduced else extent for axis, extent in enumerate(data.shape))
    if any(shape != kept for shape in shapes):
        raise ValueError(
            f"mean and stddev must be numbers or have the shape {kept}, for a sample of shape "
            f"{data.shape} that is reduced along {list(reduced)}. They have {shapes}."
        )
    if given[1] is not None:
        given[1] = _factor(given[1], epsilon, scale)
    means, factors = (None if g is None else np.full(outer + kept, g, _FLOAT32) for g in given)
    along = tuple(axis + len(outer) for axis in reduced)
    found = Statistics(data.data, along, is_large(data), means, factors, ddof, epsilon, scale)
    return data.with_data(Standardized(data.data.shape, dtype, data.data, along, found, shift))


def _factor(stddev: Array, epsilon: float, scale: float) -> Array:
    with np.errstate(all="ignore"):
        stddev = stddev.astype(np.float64)
        stddev = np.sqrt(np.maximum(stddev**2 + epsilon, 0)) if epsilon else stddev
        return np.where(stddev == 0, 0, scale / stddev).astype(_FLOAT32)


@per_batch(**_OPTIONS)
def _together(
    data: Batch,
    *,
    axes: Ints | None = None,
    axis_names: str | None = None,
    batch: bool = False,
    mean: PerSample[Any] | None = None,
    stddev: PerSample[Any] | None = None,
    ddof: int = 0,
    epsilon: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
    dtype: DType = _FLOAT32,
) -> Batch:
    """`normalize` with `batch=True`, which alone makes a sample depend on the others."""
    arguments: Any = {"axes": axes, "axis_names": axis_names, "ddof": ddof, "epsilon": epsilon}
    arguments |= {"mean": mean and mean[0], "stddev": stddev and stddev[0]}
    alone = functools.partial(_each.operator.implementation, scale=scale, shift=shift, dtype=dtype)
    items = one_by_one(lambda sample: alone(sample, **arguments).data, data)
    reduced, kept = items[0].axes, items[0].kept_shape()
    if other := next((item for item in items if item.kept_shape() != kept), None):
        raise ValueError(
            f"with batch=True, the shapes {items[0].shape} and {other.shape} may differ along "
            f"the reduced axes {list(reduced)} only."
        )
    order: Shape = (*reduced, *(axis for axis in range(len(kept)) if axis not in reduced))
    count = sum(math.prod(item.shape[axis] for axis in reduced) for item in items)
    parts = [array.transpose(order) for array in data.arrays]
    population: Any = Joined((count, math.prod(kept)), data.dtype, parts)
    if data.dense is not None and order == tuple(range(len(order))):
        population = data.dense.reshape(population.shape)
    shared = dataclasses.replace(
        items[0].statistics,
        population=population,
        axes=(0,),
        is_large=math.prod(population.shape) >= LARGE * len(items),
    )
    for item in items:
        item.statistics = shared
    return data.with_data(items)


@front_of(_each)
def normalize(*inputs: Any, **arguments: Any) -> Any:
    mixes = bool(arguments.get("batch"))
    for name in ("mean", "stddev"):
        value = arguments.get(name)
        if isinstance(value, DataNode):
            if mixes:
                raise ValueError(f"normalize: with batch=True, {name} cannot vary by sample.")
        elif value is not None:
            arguments[name] = np.asarray(getattr(value, "value", value), _FLOAT32)
    return (_together if mixes else _each)(*inputs, **arguments)


normalize.__doc__ = _each.__doc__
vars(normalize)["__signature__"] = _each.__signature__
