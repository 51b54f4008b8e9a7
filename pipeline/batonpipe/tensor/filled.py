"""The operators that fill a shape with one value, or with a pattern."""

import math
from collections.abc import Sequence

import numpy as np

from batonpipe_executor.data.batch import Array, Batch, DType, Shape, read_only
from batonpipe_executor.data.buffers import Buffer
from batonpipe_executor.graph.arguments import PerSample
from batonpipe_executor.trace import Context

from ..kernels.convert import LARGE, saturate
from ..kernels.joined import gathered
from ..operators import per_batch
from .forms import inspector, one_by_one
from .windows import Ints

_INT32 = np.dtype(np.int32)


@per_batch(devices=["cpu"], independent=True)
def zeros(
    *,
    shape: PerSample[Ints] | None = None,
    dtype: DType = _INT32,
    layout: str = "",
    context: Context,
) -> Batch:
    """Zeros of `dtype`: a scalar, or an array with `shape` and `layout`."""
    return _fill(Batch(np.zeros(context.batch_size, dtype)), shape, layout)


@per_batch(devices=["cpu"], independent=True)
def ones(
    *,
    shape: PerSample[Ints] | None = None,
    dtype: DType = _INT32,
    layout: str = "",
    context: Context,
) -> Batch:
    """Ones of `dtype`: a scalar, or an array with `shape` and `layout`."""
    return _fill(Batch(np.ones(context.batch_size, dtype)), shape, layout)


@per_batch(devices=["cpu"], independent=True)
def full(fill_value: Batch, *, shape: PerSample[Ints] | None = None, layout: str = "") -> Batch:
    """The input, broadcast to `shape` or else to a scalar, with `layout`."""
    return _fill(fill_value, shape, layout)


@inspector(devices=["cpu"])
def zeros_like(data_like: Batch, *, dtype: DType | None = None) -> Batch:
    """Zeros with the input's shape and layout, and its type unless there is a `dtype`."""
    values = np.zeros(len(data_like), data_like.dtype if dtype is None else dtype)
    return _fill(Batch(values), data_like.shapes, data_like.layout)


@inspector(devices=["cpu"])
def ones_like(data_like: Batch, *, dtype: DType | None = None) -> Batch:
    """Ones with the input's shape and layout, and its type unless there is a `dtype`."""
    values = np.ones(len(data_like), data_like.dtype if dtype is None else dtype)
    return _fill(Batch(values), data_like.shapes, data_like.layout)


@inspector(devices=["cpu"])
def full_like(data_like: Batch, fill_value: Batch) -> Batch:
    """`fill_value`, broadcast to the first input's shape and cast to its type, with its layout."""
    dtype, dense = data_like.dtype, fill_value.dense
    values = (
        [saturate(a, dtype) for a in fill_value.arrays] if dense is None else saturate(dense, dtype)
    )
    return _fill(Batch(values), data_like.shapes, data_like.layout)


def _fill(values: Batch, shapes: Sequence[Shape] | None, layout: str) -> Batch:
    shapes = shapes or [()] * len(values)
    if values.dense is not None and shapes.count(shapes[0]) == len(shapes):
        return Batch(_broadcast(values.dense, shapes[0], 1), layout)
    if values.dense is not None and values.dense.ndim == 1 and _are_small(shapes):
        sizes = list(map(math.prod, shapes))
        return Batch(Buffer(read_only(values.dense.repeat(sizes)), shapes).arrays(), layout)
    return Batch(one_by_one(_broadcast, values.arrays, shapes), layout)


def _are_small(shapes: Sequence[Shape]) -> bool:
    return all(min(shape, default=0) >= 0 and math.prod(shape) < LARGE for shape in shapes)


def _broadcast(values: Array, shape: Shape, lead: int = 0) -> Array:
    """The first `lead` axes of `values` count samples. Surplus axes of extent 1 are dropped."""
    outer, own = values.shape[:lead], values.shape[lead:]
    aligned = (1,) * (len(shape) - len(own)) + own[max(len(own) - len(shape), 0) :]
    try:
        return gathered(np.broadcast_to(values.reshape(outer + aligned), outer + shape))
    except ValueError:
        raise ValueError(
            f"a value of shape {own} cannot fill the shape {shape}. No extent may be negative, "
            "and counted from the end, each of the value's must be 1 or equal to the output's."
        ) from None
