"""`fn.constant`, `types.Constant`, and any value that stands where a node is expected."""

import math
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Batch, DType
from batonpipe_executor.trace import Context

from ..data_node import DataNode
from ..kernels.convert import saturate
from ..operators import per_batch
from ..types import NO_TYPE, ScalarConstant
from .windows import Floats, Ints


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
