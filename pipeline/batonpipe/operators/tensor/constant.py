"""Constants wherever a node is expected, and the operators that fill a shape with values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from batonpipe_executor.api.data import Array, Batch, Buffer, DType, Shape, read_only
from batonpipe_executor.api.operators import Context, Floats, Ints, PerSample

from ... import hooks
from ...data_node import DataNode
from ...frontend.operator import per_batch
from ...kernels.common.convert import LARGE, saturate
from ...kernels.copy.joined import gathered
from ...types import NO_TYPE, ScalarConstant
from .forms import inspector, one_by_one

_INT32 = np.dtype(np.int32)


@per_batch(independent=True, exclusive=["fdata | idata | value"])
def constant(
    *,
    fdata: Floats | None = None,
    idata: Ints | None = None,
    value: Any = None,
    dtype: DType | None = None,
    shape: Ints | None = None,
    layout: str = "",
    context: Context,
) -> Batch:
    """Give every sample the same values: the floats `fdata`, the integers `idata`, or `value`.

    The two lists become float32 and int32, and the array `value` keeps its type, unless there is a
    `dtype`. The values are arranged in `shape`, which a single one fills, and get `layout`.
    """
    if value is not None:
        array = np.asarray(value)
    elif fdata is not None:
        array = saturate(np.array(fdata, np.float64), np.dtype(np.float32))
    elif idata is not None:
        array = np.array(idata, np.int64)
        array = narrowed(array) if dtype is None else array
    else:
        raise ValueError("it has no values. Pass fdata or idata.")
    array = array if dtype is None else saturate(array, dtype)
    array = array if shape is None else _shaped(array, shape)
    return Batch(np.broadcast_to(array, (context.batch_size, *array.shape)), layout)


def _shaped(array: Any, shape: Ints) -> Any:
    if array.size not in (1, math.prod(shape)) or min(shape, default=0) < 0:
        raise ValueError(f"A constant of {array.size} values cannot have the shape {shape}.")
    return np.full(shape, array.ravel()[0]) if array.size == 1 else array.reshape(shape)


@hooks.constant_node.implement
def constant_node(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    layout: str | None = None,
    device: str | None = None,
    **options: Any,
) -> DataNode:
    dtype = None if dtype is NO_TYPE else dtype
    if isinstance(value, ScalarConstant):
        value, dtype = value.value, value.dtype if dtype is None else dtype
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it got {value!r:.60}, which is neither a node nor made of numbers.")
    array = narrowed(array) if dtype is None else saturate(array, np.dtype(dtype))
    if shape is not None:
        array = _shaped(array, tuple(np.atleast_1d(shape).tolist()))
    node: DataNode = constant(value=np.asarray(array), layout=layout, device=device, **options)
    return node


def narrowed(array: Any) -> Any:
    if array.dtype.itemsize < 8:
        return array
    narrow = saturate(array, np.dtype(f"{array.dtype.kind}4"))
    if array.dtype.kind != "f" and not np.array_equal(narrow, array):
        raise ValueError("A constant's integers do not fit 32 bits. Pass dtype=types.INT64.")
    return narrow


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
    """Broadcast all but the first `lead` axes to `shape`, dropping surplus axes of extent 1."""
    outer, own = values.shape[:lead], values.shape[lead:]
    aligned = (1,) * (len(shape) - len(own)) + own[max(len(own) - len(shape), 0) :]
    try:
        return gathered(np.broadcast_to(values.reshape(outer + aligned), outer + shape))
    except ValueError:
        raise ValueError(
            f"a value of shape {own} cannot fill the shape {shape}. No extent may be negative, "
            "and counted from the end, each of the value's must be 1 or equal to the output's."
        ) from None
